// The rows of a chunk, when each thread has one.

#define own_row (group_index * THREADS + thread_index)
#define NO_ID (~u64(0))

// A row's part of a map's values.
FN u64 row_value_at(Table table, u64 values, u32 row) {
  return values + 4u * value_words(table) * row;
}

// The result of a row that has none.
FN u64 blank_result(Table table) { return has_flag(table, IS_INDEX) ? NO_ID : u64(0); }

// Writes out an id or a value. A wide map's value is given by its address, or NONE for zeros.
FN void store_result(Table table, Chunk chunk, u64 results, u32 row, u64 result) {
  u64 at = results + chunk.result_bytes * row;
  if (is_wide(table) && value_words(table) != 0u) {
    copy_words(at, result, chunk.result_bytes / 4u);
  } else {
    store_words(at, chunk.result_bytes / 4u, result);
  }
}

// Writes out the id or value at a site, or `otherwise` if that is NONE.
FN void store_found(Table table, Chunk chunk, u64 results, u32 row, u64 site, u64 otherwise) {
  if (chunk.result_bytes == 0u) return;
  u64 result = otherwise;
  if (site != NONE) {
    bool in_record = is_wide(table) && value_words(table) != 0u;
    result = in_record ? value_at(table, site) : load_payload(table, site);
  }
  store_result(table, chunk, results, row, result);
}

// Writes a flag for each row of the workgroup, if they are wanted. All of its threads call this.
FN void report(u32 rows, u32 group, u64 flags, bool flag) {
  u32 first = group * THREADS;
  if (flags != NONE) store_flags(flags + first, min(rows - first, THREADS), flag);
}
