// Rows that were near each other went to the same few lines, so these reads are mostly from cache.

KERNEL {
  u32 row = own_row, bytes = args.chunk.result_bytes;
  bool found = false;
  if (row < args.chunk.rows) {
    u64 result = blank_result(args.table);
    if (keeps_row(args.mask, u64(row))) {
      u32 place = load_u32(args.places + 4u * row);
      result = load_words(args.moved_results + bytes * place, bytes / 4u);
      found = args.found != NONE && load_u8(args.moved_found + place) != 0u;
    }
    store_words(args.results + bytes * row, bytes / 4u, result);
  }
  report(args.chunk.rows, group_index, args.found, found);
}
