/* A program of the first release. It is built against the header beside it, and is never edited. */
#include <hashaccel.h>
#include <stdio.h>
#include <string.h>

#define HOST(array) hashaccel_host_array(array, sizeof array)
#define COLUMN(values)                                                                          \
  {                                                                                             \
    .array = HOST(values), .dtype = HASHACCEL_F32, .rank = 2, .shape = { sizeof values / 4, 1 } \
  }
#define EXPECT(condition) (failures += !(condition) && report(__LINE__))
#define OK(call) EXPECT((call) == HASHACCEL_OK)
#define SAME(array, type, ...) EXPECT(!memcmp(array, (type[]){__VA_ARGS__}, sizeof array))

static int failures;

static int report(int line) {
  return fprintf(stderr, "program.c:%d failed; last error: %s\n", line, hashaccel_last_error());
}

static void tables(const hashaccel_stream* stream) {
  uint32_t keys[] = {7, 0, 7}, values[] = {1, 2, 4};
  uint8_t is_new[3];
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = HASHACCEL_MAP,
                                     .key_bytes = 4,
                                     .value_bytes = 4,
                                     .value_dtype = HASHACCEL_U32};
  hashaccel_rows rows = {.size = sizeof rows, .keys = HOST(keys), .values = HOST(values)};
  hashaccel_insert_options sum = {.size = sizeof sum, .on_duplicate = HASHACCEL_ON_DUPLICATE_SUM};
  hashaccel_row_outputs out = {.size = sizeof out, .is_new = HOST(is_new)};
  hashaccel_table *map = NULL, *loaded = NULL;
  OK(hashaccel_table_create(stream, &options, &map));
  OK(hashaccel_table_insert(stream, map, &rows, &sum, &out));
  SAME(is_new, uint8_t, 1, 1, 0);
  OK(hashaccel_table_save(stream, map, "map.safetensors"));
  OK(hashaccel_table_load(stream, "map.safetensors", NULL, &loaded));

  rows = (hashaccel_rows){.size = sizeof rows, .keys = HOST(keys), .key_bytes = 4};
  out = (hashaccel_row_outputs){.size = sizeof out, .values = HOST(values)};
  OK(hashaccel_table_find(stream, loaded, &rows, NULL, &out));
  SAME(values, uint32_t, 5, 2, 5);
  /* A library whose struct has grown must stop at the end of ours. */
  struct {
    hashaccel_table_info info;
    uint64_t after;
  } known = {{.size = sizeof known.info}, 99};
  OK(hashaccel_table_get_info(stream, loaded, &known.info));
  EXPECT(known.info.length == 2 && known.info.value_dtype == HASHACCEL_U32 && known.after == 99);
  EXPECT(hashaccel_table_erase(stream, NULL, &rows, NULL) == HASHACCEL_INVALID_ARGUMENT);
  hashaccel_table_destroy(map);
  hashaccel_table_destroy(loaded);

  int64_t offsets[4] = {0}, members[3], left[5], right[5];
  hashaccel_group_outputs groups = {
      .size = sizeof groups, .offsets = HOST(offsets), .rows = HOST(members)};
  hashaccel_pair_outputs pairs = {.size = sizeof pairs, .left = HOST(left), .right = HOST(right)};
  hashaccel_matches* matches = NULL;
  OK(hashaccel_group(stream, &rows, &groups, NULL));
  SAME(offsets, int64_t, 0, 2, 3, 0);
  SAME(members, int64_t, 0, 2, 1);
  OK(hashaccel_join(stream, &rows, &rows, HASHACCEL_JOIN_INNER, &matches));
  OK(hashaccel_matches_write(stream, matches, 0, &pairs));
  SAME(left, int64_t, 0, 0, 1, 2, 2);
  SAME(right, int64_t, 0, 2, 1, 0, 2);
  hashaccel_matches_destroy(matches);
}

static int near(float got, float wanted) { return got - wanted < 1e-5f && wanted - got < 1e-5f; }

/* With equal scores, each output is the mean of the values up to its own. */
static void attention(const hashaccel_stream* stream) {
  float zeros[2] = {0}, ones[] = {1, 1}, v[] = {2, 6}, means[2], stats[4], dv[2];
  hashaccel_mask mask = {.size = sizeof mask, .flags = HASHACCEL_MASK_CAUSAL};
  hashaccel_plan_options sizes = {
      .size = sizeof sizes, .batch = 1, .heads = 1, .queries = 2, .keys = 2};
  hashaccel_plan* plan = NULL;
  OK(hashaccel_plan_create(stream, &mask, &sizes, &plan));
  hashaccel_attention_inputs in = {
      .size = sizeof in, .q = COLUMN(zeros), .k = COLUMN(zeros), .v = COLUMN(v), .plan = plan};
  hashaccel_attention_outputs out = {
      .size = sizeof out,
      .out = COLUMN(means),
      .stats = {.array = HOST(stats), .dtype = HASHACCEL_F32, .rank = 2, .shape = {2, 2}}};
  hashaccel_attention_gradients gradients = {
      .size = sizeof gradients, .dout = COLUMN(ones), .dv = COLUMN(dv)};
  OK(hashaccel_attention_forward(stream, &in, NULL, &out));
  OK(hashaccel_attention_backward(stream, &in, NULL, &out, &gradients));
  EXPECT(near(means[0], 2) && near(means[1], 4) && near(dv[0], 1.5f) && near(dv[1], 0.5f));
  hashaccel_plan_destroy(plan);
}

int main(void) {
  hashaccel_device* device = NULL;
  hashaccel_device_info info = {.size = sizeof info};
  OK(hashaccel_device_open("cpu", &device));
  OK(hashaccel_device_get_info(device, &info));
  EXPECT(info.kind == HASHACCEL_DEVICE_CPU);
  tables(hashaccel_device_stream(device));
  attention(hashaccel_device_stream(device));
  hashaccel_device_destroy(device);
  return failures != 0;
}
