// Core's `Bounds::new`.

// An entry's queries, or its keys.
struct Sequence {
  i64 start;
  i64 size;
};

// `rows` counts the packed positions of all entries.
FN Sequence resolve_sequence(Tensor lengths, Tensor starts, u32 entry, u64 rows, u64 longest,
                             u64 faults, u32 length_fault, u32 start_fault) {
  Sequence found;
  found.start = found.size = i64(0);
  i64 most = i64(longest);
  if (is_present(starts)) {
    i64 start = load_integer(starts, entry, 0u), end = load_integer(starts, entry + 1u, 0u);
    bool is_inside = u64(start) <= u64(end) && u64(end) <= rows;
    if (!is_inside || (!is_present(lengths) && end - start > most)) {
      atomic_or(faults, start_fault);
      return found;
    }
    found.start = start;
    most = min(most, end - start);
  }
  found.size = most;
  if (is_present(lengths)) found.size = load_integer(lengths, entry, 0u);
  if (u64(found.size) > u64(most)) {
    atomic_or(faults, length_fault);
    found.size = i64(0);
  }
  return found;
}

KERNEL {
  u32 entry = group_index * THREADS + thread_index;
  if (entry >= u32(args.shape.batch)) return;
  Sequence q = resolve_sequence(args.mask.q_lengths, args.mask.q_starts, entry, args.mask.q_rows,
                                args.shape.queries, args.faults, Q_LENGTH_FAULT, Q_START_FAULT);
  Sequence kv =
      resolve_sequence(args.mask.kv_lengths, args.mask.kv_starts, entry, args.mask.kv_rows,
                       args.shape.keys, args.faults, KV_LENGTH_FAULT, KV_START_FAULT);
  i64 queries = q.size, keys = kv.size, key_start = i64(0);
  if (is_present(args.mask.key_starts)) key_start = load_integer(args.mask.key_starts, entry, 0u);
  if (u64(key_start) > args.shape.keys) {
    atomic_or(args.faults, KEY_START_FAULT);
    keys = key_start = i64(0);
  }
  store_u32(args.key_starts + 4u * u64(entry), u32(key_start));

  i64 offset = args.mask.offset;
  if (is_present(args.mask.offsets)) offset = load_integer(args.mask.offsets, entry, 0u);
  offset = clamp(offset, -LARGEST_OFFSET, LARGEST_OFFSET);
  if ((args.mask.flags & BOTTOM_RIGHT) != u64(0)) offset = keys - queries;
  i64 low = (args.mask.flags & HAS_LEFT) != u64(0) ? offset - i64(args.mask.left) : -queries;
  i64 high = (args.mask.flags & HAS_RIGHT) != u64(0) ? offset + i64(args.mask.right) : keys;

  u64 at = args.bounds + u64(entry) * BOUNDS_BYTES;
  u32x4 words;
  words[0] = u32(queries);
  words[1] = u32(keys);
  words[2] = u32(clamp(low, -queries, keys));
  words[3] = u32(clamp(high, -queries, keys));
  store_u32x4(at, words);
  words[0] = u32(q.start);
  words[1] = u32(kv.start);
  words[2] = u32(offset);
  words[3] = u32(u64(offset) >> 32);
  store_u32x4(at + 16u, words);
}
