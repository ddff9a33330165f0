/* Every function of the C interface, with good and bad input, on the device named by argv[1]. */
#include <hashaccel.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST(array) hashaccel_host_array(array, sizeof array)
#define HOLDS(condition) holds(condition, #condition, __LINE__)
#define OK(call) HOLDS((call) == HASHACCEL_OK)
#define FAILS(call, status, text) HOLDS((call) == (status) && strstr(hashaccel_last_error(), text))
#define INVALID(call, text) FAILS(call, HASHACCEL_INVALID_ARGUMENT, text)
#define SAME(array, type, ...) HOLDS(memcmp(array, (type[]){__VA_ARGS__}, sizeof array) == 0)

static const hashaccel_stream* stream;

static void holds(int condition, const char* text, int line) {
  if (!condition) {
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, hashaccel_last_error());
    exit(EXIT_FAILURE);
  }
}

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

static void the_device_is_listed_with_its_plugin(const hashaccel_device* device) {
  hashaccel_device_info own = {.size = sizeof own}, info = own;
  OK(hashaccel_device_get_info(device, &own));
  HOLDS(own.kind != 0 && !own.reason && strstr(own.plugin, "libhashaccel_"));

  hashaccel_device_list* list;
  OK(hashaccel_device_list_create(&list));
  uint64_t length = hashaccel_device_list_length(list), matches = 0;
  for (uint64_t at = 0; at < length; ++at) {
    OK(hashaccel_device_list_get(list, at, &info));
    HOLDS(!info.label != !info.reason);
    matches += strcmp(info.name, own.name) == 0;
  }
  HOLDS(matches == 1);
  INVALID(hashaccel_device_list_get(list, length, &info), "entries");
  hashaccel_device_list_destroy(list);

  hashaccel_device* other = NULL;
  FAILS(hashaccel_device_open("tpu", &other), HASHACCEL_UNAVAILABLE, "`tpu`");
  INVALID(hashaccel_device_open("../cpu", &other), "not a device's name");
  INVALID(hashaccel_add_plugin_folder(""), "not a folder");
  HOLDS(other == NULL);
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
  REFUSED(rows.size = sizeof(&rows), INVALID_ARGUMENT, "at least 120");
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

int main(int argc, char** argv) {
  hashaccel_device* device;
  HOLDS(argc == 2 && strlen(hashaccel_version()) >= 5 && *hashaccel_last_error() == 0);
  OK(hashaccel_device_open(argv[1], &device));
  stream = hashaccel_device_stream(device);

  the_device_is_listed_with_its_plugin(device);
  a_map_takes_masks_and_a_missing_value();
  a_full_table_is_reported_by_the_next_wait(device);
  bad_rows_are_named_and_change_nothing();

  hashaccel_device_destroy(device);
  hashaccel_table_destroy(NULL);
  puts("all right");
  return EXIT_SUCCESS;
}
