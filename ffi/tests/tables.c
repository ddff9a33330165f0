/* Tables through the C interface, with good and bad input. It writes a file in the working folder.
 */
#include "check.h"

static hashaccel_table* table_of(uint32_t kind, uint32_t flags, uint64_t capacity) {
  hashaccel_table* table;
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = kind,
                                     .flags = flags,
                                     .key_bytes = 4,
                                     .value_bytes = kind == HASHACCEL_MAP ? 8 : 0,
                                     .capacity = capacity};
  OK(hashaccel_table_create(stream, &options, &table));
  return table;
}

static uint64_t length_of(const hashaccel_table* table) {
  hashaccel_table_info info = {.size = sizeof info};
  OK(hashaccel_table_get_info(stream, table, &info));
  return info.length;
}

static void a_map_takes_masks_and_a_missing_value(void) {
  hashaccel_table* map = table_of(HASHACCEL_MAP, HASHACCEL_TABLE_SEEDED, 0);
  uint32_t keys[] = {0, UINT32_MAX, 0, 5};
  uint64_t values[] = {10, 11, 12, 13}, got[4], missing = 99;
  uint8_t bitmap[] = {0x0e}, flags[4];
  hashaccel_rows rows = {.size = sizeof rows,
                         .keys = HOST(keys),
                         .values = HOST(values),
                         .mask = HOST(bitmap),
                         .mask_first_bit = 1,
                         .flags = HASHACCEL_ROWS_BITMAP};
  hashaccel_row_outputs out = {.size = sizeof out, .is_new = HOST(flags)};
  OK(hashaccel_table_insert(stream, map, &rows, NULL, &out));
  SAME(flags, uint8_t, 1, 1, 0, 0);

  rows = (hashaccel_rows){.size = sizeof rows, .keys = HOST(keys)};
  out = (hashaccel_row_outputs){.size = sizeof out, .found = HOST(flags), .values = HOST(got)};
  hashaccel_find_options options = {.size = sizeof options, .missing_value = &missing};
  OK(hashaccel_table_find(stream, map, &rows, &options, &out));
  SAME(flags, uint8_t, 1, 1, 1, 0);
  SAME(got, uint64_t, 10, 11, 10, 99);

  OK(hashaccel_table_clear(stream, map));
  HOLDS(length_of(map) == 0);
  hashaccel_table_destroy(map);
}

static void a_full_table_is_reported_by_the_next_wait(const hashaccel_device* device) {
  hashaccel_table* index = table_of(HASHACCEL_INDEX, HASHACCEL_TABLE_FIXED, 0);
  hashaccel_stream* own;
  hashaccel_buffer* buffer;
  uint32_t keys[] = {7, 8, 7};
  int32_t ids[3] = {0};
  OK(hashaccel_stream_create(device, &own));
  OK(hashaccel_buffer_create(own, 24, &buffer));
  OK(hashaccel_buffer_write(own, buffer, 0, keys, sizeof keys));
  hashaccel_rows rows = {.size = sizeof rows, .keys = hashaccel_buffer_array(buffer, 0, 12)};
  hashaccel_row_outputs out = {
      .size = sizeof out, .ids = hashaccel_buffer_array(buffer, 12, 12), .id_dtype = HASHACCEL_I32};
  OK(hashaccel_table_insert(own, index, &rows, NULL, &out));
  FAILS(hashaccel_stream_wait(own), HASHACCEL_TABLE_FULL, "reserve");

  /* A read that reports the fault still reads. */
  hashaccel_table_info info = {.size = sizeof info, .length = 9};
  OK(hashaccel_table_insert(own, index, &rows, NULL, &out));
  FAILS(hashaccel_buffer_read(own, buffer, 12, ids, sizeof ids), HASHACCEL_TABLE_FULL, "reserve");
  SAME(ids, int32_t, -1, -1, -1);
  OK(hashaccel_table_insert(own, index, &rows, NULL, &out));
  FAILS(hashaccel_table_get_info(own, index, &info), HASHACCEL_TABLE_FULL, "reserve");
  HOLDS(info.length == 0);

  OK(hashaccel_table_reserve(own, index, 2));
  OK(hashaccel_table_insert(own, index, &rows, NULL, &out));
  hashaccel_table_destroy(index);
  OK(hashaccel_buffer_read(own, buffer, 12, ids, sizeof ids));
  SAME(ids, int32_t, 0, 1, 0);
  INVALID(hashaccel_buffer_read(own, buffer, 13, ids, sizeof ids), "which has 24");
  INVALID(hashaccel_buffer_read(own, buffer, UINT64_MAX, ids, 2), "which has 24");
  INVALID(hashaccel_buffer_write(own, buffer, 0, NULL, 1), "host is null");
  hashaccel_stream_destroy(own);
  hashaccel_buffer_destroy(buffer);
}

static void bad_rows_are_named_and_change_nothing(void) {
  hashaccel_table* set = table_of(HASHACCEL_SET, 0, 4);
  hashaccel_buffer* buffer;
  OK(hashaccel_buffer_create(stream, 16, &buffer));
  uint32_t keys[] = {1, 2};
  uint8_t flags[] = {9, 9};
  const hashaccel_rows good = {.size = sizeof good, .keys = HOST(keys)};
  hashaccel_rows rows = good;
  hashaccel_row_outputs out = {.size = sizeof out, .is_new = HOST(flags)};
#define REFUSED(change, status, text) \
  rows = good, change;                \
  FAILS(hashaccel_table_insert(stream, set, &rows, NULL, &out), HASHACCEL_##status, text)
  REFUSED(rows.size = 0, INVALID_ARGUMENT, "rows.size is 0");
  REFUSED(rows.size = sizeof(&rows), INVALID_ARGUMENT, "at least 144");
  REFUSED(rows.flags = 64, UNSUPPORTED, "rows.flags");
  REFUSED(rows.keys.bytes = 7, INVALID_ARGUMENT, "whole number");
  REFUSED(rows.keys.bytes = 4, INVALID_ARGUMENT, "is_new has 2 rows, but keys has 1");
  REFUSED(rows.keys.host = NULL, INVALID_ARGUMENT, "keys must have");
  REFUSED(rows.keys.offset = UINT64_MAX, INVALID_ARGUMENT, "impossible");
  REFUSED(rows.keys = hashaccel_buffer_array(buffer, 2, 8), INVALID_ARGUMENT, "misaligned");
  REFUSED(rows.keys = hashaccel_buffer_array(buffer, 12, 8), INVALID_ARGUMENT, "which has 16");
  REFUSED(rows.values = HOST(keys), INVALID_ARGUMENT, "only a map");
  REFUSED(rows.mask = HOST(flags), INVALID_ARGUMENT, "is_new overlaps mask");
  REFUSED(rows.mask_first_bit = 3, INVALID_ARGUMENT, "not the flag");
  hashaccel_insert_options options = {.size = sizeof options, .on_duplicate = 77};
  INVALID(hashaccel_table_insert(stream, set, &good, &options, &out), "on_duplicate is 77");
  INVALID(hashaccel_table_insert(NULL, set, &good, NULL, &out), "stream is null");
  INVALID(hashaccel_table_insert(stream, NULL, &good, NULL, &out), "table is null");
  INVALID(hashaccel_table_insert(stream, set, NULL, NULL, &out), "rows is null");
  INVALID(hashaccel_table_find(stream, set, &good, NULL, &out), "does not use it");
  SAME(flags, uint8_t, 9, 9);
  HOLDS(length_of(set) == 0);

  /* A program built against a newer header. */
  struct {
    hashaccel_rows rows;
    uint64_t newer;
  } longer = {good, 1};
  longer.rows.size = sizeof longer;
  FAILS(hashaccel_table_insert(stream, set, &longer.rows, NULL, NULL), HASHACCEL_UNSUPPORTED,
        "does not know");
  longer.newer = 0;
  OK(hashaccel_table_insert(stream, set, &longer.rows, NULL, NULL));
  OK(hashaccel_table_insert(stream, set, &good, NULL, &out));
  SAME(flags, uint8_t, 0, 0);
  hashaccel_buffer_destroy(buffer);
  hashaccel_table_destroy(set);
}

static void a_map_reduces_erases_and_exports(void) {
  hashaccel_table* map;
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = HASHACCEL_MAP,
                                     .key_bytes = 1,
                                     .value_bytes = 8,
                                     .value_dtype = HASHACCEL_I64};
  OK(hashaccel_table_create(stream, &options, &map));
  uint8_t keys[] = {5, 5, 5, 6}, flags[4];
  int64_t values[] = {4, -2, -2, 1}, got[4];
  hashaccel_rows rows = {.size = sizeof rows, .keys = HOST(keys)}, valued = rows;
  valued.values = HOST(values);
  hashaccel_insert_options rule = {.size = sizeof rule,
                                   .on_duplicate = HASHACCEL_ON_DUPLICATE_COUNT};
  hashaccel_row_outputs won = {.size = sizeof won, .won = HOST(flags)};
  hashaccel_row_outputs found = {.size = sizeof found, .values = HOST(got)};
  INVALID(hashaccel_table_insert(stream, map, &valued, &rule, NULL), "takes none");
  INVALID(hashaccel_table_insert(stream, map, &rows, &rule, &won), "only Min and Max");
  OK(hashaccel_table_insert(stream, map, &rows, &rule, NULL));
  OK(hashaccel_table_find(stream, map, &rows, NULL, &found));
  SAME(got, int64_t, 3, 3, 3, 1);
  rule.on_duplicate = HASHACCEL_ON_DUPLICATE_MIN;
  OK(hashaccel_table_insert(stream, map, &valued, &rule, &won));
  SAME(flags, uint8_t, 0, 1, 0, 0);
  rule.on_duplicate = HASHACCEL_ON_DUPLICATE_MAX;
  OK(hashaccel_table_insert(stream, map, &valued, &rule, &won));
  SAME(flags, uint8_t, 1, 0, 0, 0);
  rule.on_duplicate = HASHACCEL_ON_DUPLICATE_LAST;
  OK(hashaccel_table_insert(stream, map, &valued, &rule, NULL));
  rule.on_duplicate = HASHACCEL_ON_DUPLICATE_SUM;
  OK(hashaccel_table_insert(stream, map, &valued, &rule, NULL));

  uint8_t mask[] = {0, 1, 1, 0};
  rows.mask = HOST(mask);
  hashaccel_row_outputs erased = {
      .size = sizeof erased, .erased = HOST(flags), .values = HOST(got)};
  INVALID(hashaccel_table_erase(stream, map, &valued, &erased), "does not read it");
  INVALID(hashaccel_table_erase(stream, map, &rows, &won), "outputs.won is given");
  OK(hashaccel_table_erase(stream, map, &rows, &erased));
  SAME(flags, uint8_t, 0, 1, 0, 0);
  SAME(got, int64_t, 0, -2, 0, 0);

  uint64_t count = 0;
  hashaccel_export_outputs items = {
      .size = sizeof items, .keys = HOST(keys), .values = HOST(values)};
  OK(hashaccel_table_export(stream, map, NULL, &count));
  HOLDS(count == 1);
  OK(hashaccel_table_export(stream, map, &items, NULL));
  SAME(keys, uint8_t, 6, 5, 5, 6);
  SAME(values, int64_t, 2, -2, -2, 1);
  items.values.bytes = 7;
  INVALID(hashaccel_table_export(stream, map, &items, NULL), "values needs bytes 0..8");
  items.flags = HASHACCEL_EXPORT_IF_ROOM, keys[0] = 9, count = 0;
  OK(hashaccel_table_export(stream, map, &items, &count));
  HOLDS(count == 1 && keys[0] == 9);

  hashaccel_probe_lengths lengths = {.size = sizeof lengths};
  OK(hashaccel_table_get_probe_lengths(stream, map, &lengths));
  HOLDS(lengths.mean == 1 && lengths.max == 1 && lengths.mean_miss >= 1);

  /* These keys are padded to 4 bytes, in scratch. */
  uint64_t sized = 0, reserved = 0;
  OK(hashaccel_table_reserve_scratch(stream, map, 1000, HASHACCEL_SCRATCH_SIZE_ONLY, &sized));
  OK(hashaccel_table_reserve_scratch(stream, map, 1000, HASHACCEL_SCRATCH_COLUMNS, &reserved));
  HOLDS(sized >= 4000 && reserved == sized);
  FAILS(hashaccel_table_reserve_scratch(stream, map, 1, 64, NULL), HASHACCEL_UNSUPPORTED, "flags");

  hashaccel_scratch_usage usage = {.size = sizeof usage};
  OK(hashaccel_stream_get_scratch_usage(stream, &usage));
  HOLDS(usage.cap == HASHACCEL_NO_SCRATCH_CAP && usage.peak >= usage.held && usage.held >= 4000);
  OK(hashaccel_stream_set_scratch_cap(stream, 100));
  OK(hashaccel_stream_get_scratch_usage(stream, &usage));
  HOLDS(usage.cap == 100 && usage.held == 0 && usage.peak == 0);
  FAILS(hashaccel_table_reserve_scratch(stream, map, 1000, 0, NULL), HASHACCEL_OUT_OF_MEMORY,
        "cap is 100");
  OK(hashaccel_stream_set_scratch_cap(stream, HASHACCEL_NO_SCRATCH_CAP));
  hashaccel_table_destroy(map);
}

static void an_index_takes_columns_with_nulls_and_is_saved_with_its_ids(void) {
  hashaccel_table *index, *loaded = NULL;
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = HASHACCEL_INDEX,
                                     .flags = HASHACCEL_TABLE_FIXED,
                                     .key_bytes = 8 + 2 + 1,
                                     .capacity = 5};
  OK(hashaccel_table_create(stream, &options, &index));
  int64_t orders[] = {1, 2, 3, 0}, ids[4];
  uint16_t lines[] = {7, 7, 7, 7};
  uint8_t validity[] = {0x12};
  hashaccel_column columns[] = {
      {.data = HOST(orders), .field_bytes = 8, .validity = HOST(validity), .validity_first_bit = 1},
      {.data = HOST(lines), .field_bytes = 2}};
  hashaccel_rows rows = {.size = sizeof rows, .columns = columns, .column_count = 2}, bad = rows;
  hashaccel_row_outputs out = {.size = sizeof out, .ids = HOST(ids)};
  OK(hashaccel_table_insert(stream, index, &rows, NULL, &out));
  SAME(ids, int64_t, 0, 1, 1, 2);

  bad.column_count = 1;
  INVALID(hashaccel_table_find(stream, index, &bad, NULL, &out), "pack to 9 bytes");
  bad.column_count = UINT64_MAX;
  INVALID(hashaccel_table_find(stream, index, &bad, NULL, &out), "at most 32");
  bad = rows, bad.columns = NULL;
  INVALID(hashaccel_table_find(stream, index, &bad, NULL, &out), "columns is null");
  bad = rows, bad.keys = HOST(orders);
  INVALID(hashaccel_table_find(stream, index, &bad, NULL, &out), "and so is keys");

  uint8_t first[] = {1, 0, 0, 0}, keys[3][11], live[3];
  hashaccel_rows one = rows;
  one.mask = HOST(first);
  OK(hashaccel_table_erase(stream, index, &one, &out));
  SAME(ids, int64_t, 0, -1, -1, -1);
  OK(hashaccel_table_save(stream, index, "index.safetensors"));
  OK(hashaccel_table_load(stream, "index.safetensors", NULL, &loaded));
  hashaccel_table_info info = {.size = sizeof info};
  OK(hashaccel_table_get_info(stream, loaded, &info));
  HOLDS(info.kind == HASHACCEL_INDEX && info.flags == HASHACCEL_TABLE_FIXED && info.length == 2);
  HOLDS(info.capacity == 5 && info.key_bytes == 11 && info.key_dtype == HASHACCEL_U8);
  hashaccel_export_outputs by_id = {.size = sizeof by_id, .keys = HOST(keys), .live = HOST(live)};
  OK(hashaccel_table_export(stream, loaded, &by_id, NULL));
  SAME(live, uint8_t, 0, 1, 1);
  SAME(keys[1], uint8_t, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 1);
  OK(hashaccel_table_insert(stream, loaded, &rows, NULL, &out));
  SAME(ids, int64_t, 0, 1, 1, 2);
  hashaccel_table_destroy(loaded);

  loaded = NULL, options.key_bytes = 8;
  INVALID(hashaccel_table_load(stream, "index.safetensors", &options, &loaded), "Index<[u8; 11]>");
  FAILS(hashaccel_table_load(stream, "absent", NULL, &loaded), HASHACCEL_IO, "absent");
  FAILS(hashaccel_table_save(stream, index, "absent/index"), HASHACCEL_IO, "could not save");
  INVALID(hashaccel_table_save(stream, index, NULL), "path is null");
  FILE* file = fopen("index.safetensors", "a");
  HOLDS(file && fputc(0, file) == 0 && fclose(file) == 0);
  FAILS(hashaccel_table_load(stream, "index.safetensors", NULL, &loaded), HASHACCEL_DAMAGED,
        "too long");
  HOLDS(loaded == NULL && remove("index.safetensors") == 0);
  hashaccel_table_destroy(index);
}

static void rows_are_grouped_and_partitioned(void) {
  uint8_t keys[] = {'a', 'b', 'a', 'c', 'b'}, mask[] = {1, 1, 1, 0, 1};
  int32_t offsets[] = {9, 9, 9, 9, 9, 9}, members[5], ids[] = {9, 9, 9, 9, 9};
  uint64_t groups = 0;
  hashaccel_rows rows = {.size = sizeof rows, .keys = HOST(keys), .mask = HOST(mask)};
  hashaccel_group_outputs out = {.size = sizeof out,
                                 .offsets = HOST(offsets),
                                 .rows = HOST(members),
                                 .ids = HOST(ids),
                                 .id_dtype = HASHACCEL_I32},
                          bad = out;
  INVALID(hashaccel_group(stream, &rows, &out, &groups), "key_bytes is 0");
  rows.key_bytes = 1, bad.offsets.bytes -= 4;
  INVALID(hashaccel_group(stream, &rows, &bad, &groups), "offsets needs bytes 0..24");
  INVALID(hashaccel_partition(stream, &rows, 0, &out), "shards is 0");
  SAME(ids, int32_t, 9, 9, 9, 9, 9);
  OK(hashaccel_group(stream, &rows, &out, &groups));
  HOLDS(groups == 2);
  SAME(offsets, int32_t, 0, 2, 4, 9, 9, 9);
  SAME(members, int32_t, 0, 2, 1, 4, -1);
  SAME(ids, int32_t, 0, 1, 0, -1, 1);

  /* The XXH64 of "a" is 0xd24ec4f1a98c6e5b, and of "b" 0x78452aa11af39f9b. */
  OK(hashaccel_partition(stream, &rows, 4, &out));
  SAME(ids, int32_t, 3, 1, 3, -1, 1);
  SAME(offsets, int32_t, 0, 0, 2, 2, 4, 9);
  SAME(members, int32_t, 1, 4, 0, 2, -1);
}

static uint64_t count_of(hashaccel_matches* matches) {
  uint64_t pairs = UINT64_MAX;
  OK(hashaccel_matches_get_count(matches, &pairs));
  hashaccel_matches_destroy(matches);
  return pairs;
}

static void a_join_is_counted_and_taken_in_pieces(void) {
  uint32_t left_keys[] = {5, 6, 7}, right_keys[] = {7, 5, 5};
  uint8_t left_valid[] = {1, 0, 1}, right_valid[] = {0, 1, 1};
  int64_t left_rows[3], right_rows[3];
  hashaccel_rows left = {.size = sizeof left, .keys = HOST(left_keys), .key_bytes = 4},
                 right = left;
  right.keys = HOST(right_keys);
  hashaccel_matches* matches;
  hashaccel_pair_outputs out = {
      .size = sizeof out, .left = HOST(left_rows), .right = HOST(right_rows)};
  INVALID(hashaccel_join(stream, &left, &right, 4, &matches), "kind is 4");
  OK(hashaccel_join(stream, &left, &right, HASHACCEL_JOIN_LEFT, &matches));
  OK(hashaccel_matches_write(stream, matches, 1, &out));
  SAME(left_rows, int64_t, 0, 1, 2);
  SAME(right_rows, int64_t, 2, -1, 0);
  INVALID(hashaccel_matches_write(stream, matches, 2, &out), "the join has 4");
  INVALID(hashaccel_matches_get_count(matches, NULL), "pairs is null");
  HOLDS(count_of(matches) == 4);

  hashaccel_column columns[] = {{.data = HOST(left_keys),
                                 .field_bytes = 4,
                                 .validity = HOST(left_valid),
                                 .flags = HASHACCEL_COLUMN_VALIDITY_BYTES},
                                {.data = HOST(right_keys),
                                 .field_bytes = 4,
                                 .validity = HOST(right_valid),
                                 .flags = HASHACCEL_COLUMN_VALIDITY_BYTES}};
  left = right = (hashaccel_rows){.size = sizeof left, .columns = columns, .column_count = 1};
  right.columns += 1;
  for (uint32_t equal = 0; equal < 2; ++equal) {
    hashaccel_join_table* table;
    hashaccel_join_options options = {.size = sizeof options,
                                      .flags = equal * HASHACCEL_JOIN_NULLS_EQUAL};
    OK(hashaccel_join_table_create(stream, &right, &options, &table));
    OK(hashaccel_join_table_probe(stream, table, &left, HASHACCEL_JOIN_INNER, &matches));
    HOLDS(count_of(matches) == 2 + equal);
    OK(hashaccel_join_table_probe(stream, table, &left, HASHACCEL_JOIN_SEMI, &matches));
    HOLDS(count_of(matches) == 1 + equal);
    OK(hashaccel_join_table_probe(stream, table, &left, HASHACCEL_JOIN_ANTI, &matches));
    hashaccel_join_table_destroy(table);
    HOLDS(count_of(matches) == 2 - equal);
  }
}

static void slots_are_reserved_in_the_callers_buckets(void) {
  uint32_t fill[] = {1, 0}, occupancy[] = {1, 0}, start[] = {0, 0, 0, 1}, step[] = {1, 1, 1, 1};
  uint32_t active[] = {256, 0, 1, 1}, bucket[4], slot[4];
  uint8_t placed[4];
  hashaccel_buckets buckets = {
      .size = sizeof buckets, .fill = HOST(fill), .occupancy = HOST(occupancy), .bucket_size = 2};
  hashaccel_slot_requests requests = {.size = sizeof requests,
                                      .start = HOST(start),
                                      .step = HOST(step),
                                      .active = HOST(active),
                                      .max_probes = 3};
  hashaccel_slot_outputs out = {.size = sizeof out,
                                .bucket = HOST(bucket),
                                .slot = HOST(slot),
                                .placed = HOST(placed),
                                .flags = HASHACCEL_SLOTS_BYTE_FLAGS};
  INVALID(hashaccel_reserve_slots(stream, &buckets, &requests, &out), "max_probes is 3");
  requests.max_probes = 0;
  OK(hashaccel_reserve_slots(stream, &buckets, &requests, &out));
  SAME(fill, uint32_t, 2, 2);
  SAME(occupancy, uint32_t, 3, 3);
  SAME(bucket, uint32_t, 0, 0, 1, 1);
  SAME(slot, uint32_t, 1, 0, 1, 0);
  SAME(placed, uint8_t, 1, 0, 1, 1);
  start[3] = 2;
  INVALID(hashaccel_reserve_slots(stream, &buckets, &requests, &out), "start bucket");
  SAME(bucket, uint32_t, 0, 0, 0, 2);
  SAME(placed, uint8_t, 0, 0, 0, 0);
}

static void run(const hashaccel_device* device) {
  a_map_takes_masks_and_a_missing_value();
  a_full_table_is_reported_by_the_next_wait(device);
  bad_rows_are_named_and_change_nothing();
  a_map_reduces_erases_and_exports();
  an_index_takes_columns_with_nulls_and_is_saved_with_its_ids();
  rows_are_grouped_and_partitioned();
  a_join_is_counted_and_taken_in_pieces();
  slots_are_reserved_in_the_callers_buckets();
  hashaccel_table_destroy(NULL);
}
