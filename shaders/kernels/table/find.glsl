KERNEL {
  u32 row = own_row;
  u64 payload = NONE;
  if (row < args.chunk.rows) {
    u64 result = args.masked;
    if (takes_part(args.mask, row)) {
      payload = find_key(args.table, load_key(args.chunk, row));
      result = args.missing;
    }
    if (payload != NONE && args.chunk.result_bytes != 0u) {
      result = load_words(payload, PAYLOAD_WORDS);
    }
    store_result(args.chunk, args.results, row, result);
  }
  report(args.chunk, group_index, args.found, payload != NONE);
}
