KERNEL {
  Table table = args.table;
  u32 bucket = group_index * THREADS + thread_index;
  if (bucket > bucket_count(table)) return;
  u32 empty = read_bucket(table, bucket_at(table, bucket), u64(0), false).empty;
  store_u32(args.occupancy + 4u * u64(bucket), all_slots(table) & ~empty);
}
