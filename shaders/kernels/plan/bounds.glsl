// Core's `Bounds::new`.

FN i64 resolve_length(Tensor lengths, u32 entry, u64 most, u64 faults, u32 fault) {
  if (!is_present(lengths)) return i64(most);
  i64 given = load_integer(lengths, entry, 0u);
  if (u64(given) <= most) return given;
  atomic_or(faults, fault);
  return i64(0);
}

KERNEL {
  u32 entry = group_index * THREADS + thread_index;
  if (entry >= u32(args.plan.shape.batch)) return;
  i64 queries = resolve_length(args.mask.q_lengths, entry, args.plan.shape.queries, args.faults,
                               Q_LENGTH_FAULT);
  i64 keys = resolve_length(args.mask.kv_lengths, entry, args.plan.shape.keys, args.faults,
                            KV_LENGTH_FAULT);

  i64 offset = args.mask.offset;
  if (is_present(args.mask.offsets)) offset = load_integer(args.mask.offsets, entry, 0u);
  offset = clamp(offset, -LARGEST_OFFSET, LARGEST_OFFSET);
  if ((args.mask.flags & BOTTOM_RIGHT) != u64(0)) offset = keys - queries;
  i64 low = (args.mask.flags & HAS_LEFT) != u64(0) ? offset - i64(args.mask.left) : -queries;
  i64 high = (args.mask.flags & HAS_RIGHT) != u64(0) ? offset + i64(args.mask.right) : keys;

  u32x4 words;
  words[0] = u32(queries);
  words[1] = u32(keys);
  words[2] = u32(clamp(low, -queries, keys));
  words[3] = u32(clamp(high, -queries, keys));
  store_u32x4(args.plan.bounds + u64(entry) * BOUNDS_BYTES, words);
  store_u64(args.plan.bounds + u64(entry) * BOUNDS_BYTES + 24u, u64(offset));
}
