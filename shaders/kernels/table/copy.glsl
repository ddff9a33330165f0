KERNEL {
  u64 offset = 16u * (u64(group_index) * THREADS + thread_index);
  if (offset < args.bytes) store_u32x4(args.to + offset, load_u32x4(args.from + offset));
}
