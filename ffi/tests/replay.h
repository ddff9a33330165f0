/* Calls that are recorded once, and at each run must give the CPU's answers for new inputs. Include
 * it after check.h. */
#include <math.h>
#include <stddef.h>

enum { HEADS = 2, LENGTH = 5, FEATURES = 4, ELEMENTS = HEADS * LENGTH * FEATURES, KEYS = 12 };

typedef struct {
  float out[ELEMENTS], stats[HEADS * LENGTH * 2];
} Part;

typedef struct {
  struct {
    float q[ELEMENTS], k[2][ELEMENTS], v[2][ELEMENTS], bias[LENGTH * LENGTH], sinks[HEADS];
    float dout[ELEMENTS];
    Part parts[2], merged;
    float dq[ELEMENTS], dk[ELEMENTS], dv[ELEMENTS], dbias[LENGTH * LENGTH], dsinks[HEADS];
  } floats;
  struct {
    /* Keys of 10 bytes need packing. */
    uint8_t keys[KEYS][10], mask[16];
    int64_t offsets[4], rows[KEYS], left[3], right[3];
  } exact;
} Data;

/* A device's side of the comparison. */
typedef struct {
  hashaccel_buffer* data;
  hashaccel_matches* matches;
} Side;

#define PART_OF(field) \
  hashaccel_buffer_array(side.data, offsetof(Data, field), sizeof((Data*)0)->field)
#define FLOATS(field, axes, ...)                                                                   \
  (hashaccel_tensor) {                                                                             \
    .array = PART_OF(floats.field), .dtype = HASHACCEL_F32, .rank = axes, .shape = { __VA_ARGS__ } \
  }
#define LIKE_Q(field) FLOATS(field, 3, HEADS, LENGTH, FEATURES)
#define RESULT(part)                                                      \
  {                                                                       \
    .size = sizeof(hashaccel_attention_outputs), .out = LIKE_Q(part.out), \
    .stats = FLOATS(part.stats, 3, HEADS, LENGTH, 2)                      \
  }

static Side make_side(const hashaccel_stream* on) {
  Side side;
  uint32_t keys[] = {7, 7, 8};
  hashaccel_rows rows = {.size = sizeof rows, .keys = HOST(keys), .key_bytes = 4};
  OK(hashaccel_buffer_create(on, sizeof(Data), &side.data));
  OK(hashaccel_join(on, &rows, &rows, HASHACCEL_JOIN_INNER, &side.matches));
  return side;
}

/* Attention over two sets of keys, their merge, and the first set's share of the gradients. Then a
 * partition, and a piece of a join. */
static void make_calls(const hashaccel_stream* on, Side side) {
  hashaccel_mask mask = {.size = sizeof mask, .flags = HASHACCEL_MASK_CAUSAL};
  hashaccel_bias bias = {.size = sizeof bias, .dense = FLOATS(bias, 2, LENGTH, LENGTH)};
  hashaccel_attention_inputs in = {.size = sizeof in,
                                   .q = LIKE_Q(q),
                                   .k = LIKE_Q(k[1]),
                                   .v = LIKE_Q(v[1]),
                                   .mask = &mask,
                                   .bias = &bias};
  hashaccel_attention_outputs parts[] = {RESULT(parts[0]), RESULT(parts[1])};
  hashaccel_attention_outputs merged = RESULT(merged);
  hashaccel_attention_gradients gradients = {sizeof gradients,
                                             LIKE_Q(dout),
                                             LIKE_Q(dq),
                                             LIKE_Q(dk),
                                             LIKE_Q(dv),
                                             FLOATS(dbias, 2, LENGTH, LENGTH),
                                             FLOATS(dsinks, 1, HEADS)};
  OK(hashaccel_attention_forward(on, &in, NULL, &parts[1]));
  in.k = LIKE_Q(k[0]), in.v = LIKE_Q(v[0]), in.sinks = FLOATS(sinks, 1, HEADS);
  OK(hashaccel_attention_forward(on, &in, NULL, &parts[0]));
  OK(hashaccel_attention_merge(on, &parts[0], &parts[1], &merged));
  OK(hashaccel_attention_backward(on, &in, NULL, &merged, &gradients));

  hashaccel_rows rows = {.size = sizeof rows, .keys = PART_OF(exact.keys), .key_bytes = 10};
  rows.mask = PART_OF(exact.mask), rows.mask.bytes = KEYS;
  hashaccel_group_outputs shards = {
      .size = sizeof shards, .offsets = PART_OF(exact.offsets), .rows = PART_OF(exact.rows)};
  hashaccel_pair_outputs pairs = {
      .size = sizeof pairs, .left = PART_OF(exact.left), .right = PART_OF(exact.right)};
  OK(hashaccel_partition(on, &rows, 3, &shards));
  OK(hashaccel_matches_write(on, side.matches, 2, &pairs));
}

enum { CUT_ROWS = 3000, CUT_CALLS = 8 };

typedef struct {
  uint8_t keys[CUT_ROWS][7];
  float values[CUT_ROWS], sums[CUT_ROWS];
  int64_t offsets[4], rows[CUT_ROWS];
} Cut;

#define PART_OF_CUT(field) \
  hashaccel_buffer_array(data, offsetof(Cut, field), sizeof((Cut*)0)->field)

static hashaccel_table* make_sums(const hashaccel_stream* on) {
  hashaccel_table* map;
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = HASHACCEL_MAP,
                                     .flags = HASHACCEL_TABLE_FIXED,
                                     .key_bytes = 7,
                                     .value_bytes = 4,
                                     .value_dtype = HASHACCEL_F32,
                                     .capacity = CUT_ROWS};
  OK(hashaccel_table_create(on, &options, &map));
  return map;
}

static void make_cut_calls(const hashaccel_stream* on, hashaccel_table* map,
                           hashaccel_buffer* data) {
  hashaccel_rows rows = {.size = sizeof rows, .keys = PART_OF_CUT(keys), .key_bytes = 7};
  hashaccel_group_outputs shards = {
      .size = sizeof shards, .offsets = PART_OF_CUT(offsets), .rows = PART_OF_CUT(rows)};
  hashaccel_row_outputs sums = {.size = sizeof sums, .values = PART_OF_CUT(sums)};
  hashaccel_insert_options sum = {.size = sizeof sum, .on_duplicate = HASHACCEL_ON_DUPLICATE_SUM};
  OK(hashaccel_partition(on, &rows, 3, &shards));
  for (int call = 0; call < CUT_CALLS; ++call) OK(hashaccel_table_find(on, map, &rows, NULL, NULL));
  rows.values = PART_OF_CUT(values);
  OK(hashaccel_table_insert(on, map, &rows, &sum, NULL));
  rows.values = (hashaccel_array){0};
  OK(hashaccel_table_erase(on, map, &rows, &sums));
}

/* Any number of calls that a cap cuts into pieces can be recorded. `recorder` is new. */
static void cut_calls_give_the_cpus_answers(const hashaccel_stream* own,
                                            const hashaccel_stream* recorder, void (*start)(void),
                                            void (*finish)(void), void (*launch)(void)) {
  static Cut got, wanted;
  hashaccel_device* cpu;
  OK(hashaccel_device_open("cpu", &cpu));
  const hashaccel_stream* direct = hashaccel_device_stream(cpu);
  hashaccel_table *map = make_sums(own), *reference = make_sums(direct);
  hashaccel_buffer *data, *right;
  OK(hashaccel_buffer_create(own, sizeof got, &data));
  OK(hashaccel_buffer_create(direct, sizeof got, &right));
  OK(hashaccel_stream_wait(own));
  OK(hashaccel_stream_set_scratch_cap(recorder, 40000));
  start();
  make_cut_calls(recorder, map, data);
  finish();
  for (int round = 0; round < 2; ++round) {
    for (size_t at = 0; at < sizeof got; ++at) ((uint8_t*)&got)[at] = rand() % 2;
    for (int row = 0; row < CUT_ROWS; ++row) got.values[row] = rand() % 9;
    OK(hashaccel_buffer_write(own, data, 0, &got, sizeof got));
    OK(hashaccel_buffer_write(direct, right, 0, &got, sizeof got));
    OK(hashaccel_stream_wait(own));
    launch();
    make_cut_calls(direct, reference, right);
    OK(hashaccel_buffer_read(recorder, data, 0, &got, sizeof got));
    OK(hashaccel_buffer_read(direct, right, 0, &wanted, sizeof wanted));
    HOLDS(memcmp(&got, &wanted, sizeof got) == 0);
  }
  hashaccel_table_destroy(map), hashaccel_table_destroy(reference);
  hashaccel_buffer_destroy(data), hashaccel_buffer_destroy(right);
  hashaccel_device_destroy(cpu);
}

/* `recorder` records after `start` and until `finish`, and `launch` runs that. */
static void runs_give_the_cpus_answers(const hashaccel_stream* own,
                                       const hashaccel_stream* recorder, void (*start)(void),
                                       void (*finish)(void), void (*launch)(void)) {
  hashaccel_device* cpu;
  OK(hashaccel_device_open("cpu", &cpu));
  const hashaccel_stream* direct = hashaccel_device_stream(cpu);
  const Side side = make_side(own), reference = make_side(direct);
  hashaccel_buffer* unwanted;
  hashaccel_rows rows = {.size = sizeof rows, .keys = PART_OF(exact.keys), .key_bytes = 10};

  start();
  FAILS(hashaccel_group(recorder, &rows, NULL, NULL), HASHACCEL_UNSUPPORTED, "cannot be recorded");
  make_calls(recorder, side);
  /* Every run zeroes this, so the recorder must keep it. */
  OK(hashaccel_buffer_create(recorder, 64, &unwanted));
  hashaccel_buffer_destroy(unwanted);
  finish();

  for (int round = 0; round < 2; ++round) {
    /* The outputs too start as noise, which a run must not count on or add to. */
    static Data got, wanted;
    float *floats = (float*)&got.floats, *right = (float*)&wanted.floats;
    const size_t count = sizeof got.floats / sizeof(float);
    memset(&got, 0, sizeof got);
    for (size_t at = 0; at < count; ++at) floats[at] = rand() % 2001 / 1000.0f - 1;
    for (size_t at = 0; at < sizeof got.exact; ++at) ((uint8_t*)&got.exact)[at] = rand() % 5;
    OK(hashaccel_buffer_write(own, side.data, 0, &got, sizeof got));
    OK(hashaccel_buffer_write(direct, reference.data, 0, &got, sizeof got));
    launch();
    make_calls(direct, reference);
    OK(hashaccel_buffer_read(recorder, side.data, 0, &got, sizeof got));
    OK(hashaccel_buffer_read(direct, reference.data, 0, &wanted, sizeof wanted));
    for (size_t at = 0; at < count; ++at) HOLDS(fabsf(floats[at] - right[at]) < 1e-5f);
    HOLDS(memcmp(&got.exact, &wanted.exact, sizeof got.exact) == 0);
  }
  hashaccel_buffer_destroy(side.data), hashaccel_buffer_destroy(reference.data);
  hashaccel_matches_destroy(side.matches), hashaccel_matches_destroy(reference.matches);
  hashaccel_device_destroy(cpu);
}
