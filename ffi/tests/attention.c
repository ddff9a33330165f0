/* Attention through the C interface, with good and bad input. Q and K are zero unless they are set,
 * so that each row is the mean of the values that it keeps. */
#include <math.h>

#include "check.h"

#define COUNT(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define TENSOR(values, type, ...)                           \
  ((hashaccel_tensor){.array = HOST(values),                \
                      .dtype = HASHACCEL_##type,            \
                      .rank = COUNT(uint64_t, __VA_ARGS__), \
                      .shape = {__VA_ARGS__}})
#define NEAR(got, ...) HOLDS(near(got, (float[]){__VA_ARGS__}, COUNT(float, __VA_ARGS__)))
#define FORWARD(options) hashaccel_attention_forward(stream, &in, options, &out)

static const float zero[1] = {0}, counting[6] = {0, 1, 2, 3, 4, 5};

static int near(const float* got, const float* want, size_t count) {
  size_t at = 0;
  while (at < count && fabsf(got[at] - want[at]) < 2e-5f) ++at;
  return at == count;
}

static hashaccel_tensor zeros(uint64_t rows) {
  hashaccel_tensor tensor = TENSOR(zero, F32, rows, 1);
  tensor.flags = HASHACCEL_TENSOR_STRIDED;
  return tensor;
}

/* Two queries over the values 0 to 5. */
static hashaccel_attention_inputs inputs(const hashaccel_mask* mask) {
  return (hashaccel_attention_inputs){.size = sizeof(hashaccel_attention_inputs),
                                      .q = zeros(2),
                                      .k = zeros(6),
                                      .v = TENSOR(counting, F32, 6, 1),
                                      .mask = mask};
}

static void forward_takes_a_mask_a_plan_a_bias_and_strides(void) {
  float one[] = {1}, k[] = {0, 0, 0, 0, 0}, v[] = {4, 3, 2, 1, 0}, got[2] = {0};
  hashaccel_mask mask = {.size = sizeof mask, .flags = HASHACCEL_MASK_CAUSAL};
  hashaccel_attention_inputs in = {.size = sizeof in,
                                   .q = TENSOR(one, F32, 2, 1),
                                   .k = TENSOR(k, F32, 5, 1),
                                   .v = TENSOR(v, F32, 5, 1),
                                   .mask = &mask};
  hashaccel_attention_outputs out = {.size = sizeof out, .out = TENSOR(got, F32, 2, 1)};
  INVALID(FORWARD(NULL), "q has shape");
  in.q.flags = HASHACCEL_TENSOR_STRIDED;
  in.v.strides[0] = -1, in.v.start = 4;
  INVALID(FORWARD(NULL), "HASHACCEL_TENSOR_STRIDED");
  in.v.flags = HASHACCEL_TENSOR_STRIDED;
  INVALID(FORWARD(NULL), "needs an offset");
  mask.offset_kind = HASHACCEL_OFFSET_BOTTOM_RIGHT;
  in.k.dtype = HASHACCEL_BF16;
  INVALID(FORWARD(NULL), "f32, bf16 and f32");
  in.k.dtype = HASHACCEL_F32, in.v.rank = 0;
  INVALID(FORWARD(NULL), "past its rank of 0");
  in.v.rank = 2;
  hashaccel_attention_path path = {.size = sizeof path};
  hashaccel_attention_gradients no_dout = {.size = sizeof no_dout};
  OK(hashaccel_attention_get_path(stream, &in, NULL, NULL, &path));
  HOLDS(*path.name && *path.reason && strcmp(path.name, "unknown") != 0);
  INVALID(hashaccel_attention_get_path(stream, &in, NULL, &no_dout, &path), "dout");
  INVALID(hashaccel_attention_get_path(stream, &in, NULL, NULL, NULL), "path");
  NEAR(got, 0, 0);
  OK(FORWARD(NULL));
  NEAR(got, 1.5f, 2);

  int32_t length[] = {4};
  mask.flags |= HASHACCEL_MASK_WINDOW_LEFT, mask.window_left = 1;
  mask.kv_lengths = TENSOR(length, I32, 1, 1);
  hashaccel_plan* plan;
  hashaccel_plan_options sizes = {
      .size = sizeof sizes, .batch = 1, .heads = 1, .queries = 2, .keys = 5};
  hashaccel_plan_info info = {.size = sizeof info};
  OK(hashaccel_plan_create(stream, &mask, &sizes, &plan));
  OK(hashaccel_plan_get_info(stream, plan, &info));
  HOLDS(info.partial_tiles == 1 && info.full_tiles == 0 && info.bytes > 0);
  in.plan = plan;
  INVALID(FORWARD(NULL), "both a mask and a plan");
  in.mask = NULL;
  OK(FORWARD(NULL));
  NEAR(got, 1.5f, 2.5f);

  /* A scale of zero is given, not the default, so K has no effect. */
  float biases[] = {0, 0, -INFINITY, 0, 0};
  hashaccel_bias bias = {.size = sizeof bias, .dense = TENSOR(biases, F32, 1, 5)};
  in.bias = &bias;
  OK(FORWARD(NULL));
  NEAR(got, 1, 3);
  hashaccel_attention_options options = {.size = sizeof options,
                                         .flags = HASHACCEL_ATTENTION_SCALE};
  in.bias = NULL, k[2] = 50;
  OK(FORWARD(&options));
  NEAR(got, 1.5f, 2.5f);
  hashaccel_plan_destroy(plan);
}

static void each_part_of_a_mask_arrives(void) {
  const hashaccel_mask none = {.size = sizeof none};
  float got[2], ranks[] = {9, 1, 8, 2, 3, 4};
  hashaccel_mask mask = none;
  hashaccel_attention_inputs in = inputs(&mask);
  hashaccel_attention_outputs out = {.size = sizeof out, .out = TENSOR(got, F32, 2, 1)};

  int32_t starts[] = {0, 0, 1, 1, 1, 5}, ends[] = {1, 2, 2, 2, 0, 9};
  mask.span_starts = TENSOR(starts, I32, 6);
  INVALID(FORWARD(NULL), "span_starts and span_ends must be given together");
  mask.span_ends = TENSOR(ends, I32, 6);
  OK(FORWARD(NULL));
  NEAR(got, 0.5f, 2);

  uint8_t bits[] = {0x01, 0x05}, blocks[] = {0, 1, 1};
  int64_t key_start[] = {2};
  mask = none, mask.keep_bits = TENSOR(bits, U8, 2, 1), mask.key_starts = TENSOR(key_start, I64, 1);
  OK(FORWARD(NULL));
  NEAR(got, 1, 1.75f);

  mask = none, mask.block_queries = 2;
  INVALID(FORWARD(NULL), "blocks is not given");
  mask.blocks = TENSOR(blocks, BOOL, 1, 3);
  INVALID(FORWARD(NULL), "must be at least 1");
  mask.block_keys = 2;
  OK(FORWARD(NULL));
  NEAR(got, 3.5f, 3.5f);

  mask = none, mask.top_k = 2;
  INVALID(FORWARD(NULL), "top_k is set, but not the flag");
  mask.flags = HASHACCEL_MASK_TOP_K;
  INVALID(FORWARD(NULL), "top_k has nothing to choose by");
  mask.top_k_bias = TENSOR(ranks, F32, 6);
  OK(FORWARD(NULL));
  NEAR(got, 1, 1);
}

static void alibi_softcap_and_sinks_change_the_statistics(void) {
  const float two = logf(2);
  float logits[] = {two}, thirty[] = {30}, k[] = {0, 30}, v[] = {0, 7}, got[1], stats[2], lse[1];
  hashaccel_mask mask = {.size = sizeof mask};
  hashaccel_bias bias = {.size = sizeof bias, .alibi_slopes = TENSOR(logits, F32, 1)};
  hashaccel_attention_inputs in = {.size = sizeof in,
                                   .q = TENSOR(thirty, F32, 1),
                                   .k = TENSOR(k, F32, 2, 1),
                                   .v = TENSOR(v, F32, 2, 1),
                                   .mask = &mask,
                                   .bias = &bias,
                                   .sinks = TENSOR(logits, F32, 1)};
  hashaccel_attention_outputs out = {.size = sizeof out,
                                     .out = TENSOR(got, F32, 1),
                                     .stats = TENSOR(stats, F32, 2),
                                     .lse = TENSOR(lse, F32, 1)};
  hashaccel_attention_options options = {.size = sizeof options, .softcap = -1};
  INVALID(FORWARD(&options), "softcap is -1");
  options.softcap = 2 * two;
  INVALID(FORWARD(&options), "ALiBi over 1 queries and 2 keys needs an offset");

  /* The first key weighs 1/2, the second 4, and the sink 2. */
  mask.offset_kind = HASHACCEL_OFFSET_BOTTOM_RIGHT;
  OK(FORWARD(&options));
  NEAR(got, 28 / 6.5f);
  NEAR(stats, 2 * two, 6.5f / 4);
  NEAR(lse, logf(6.5f));
}

static void a_plan_is_updated_for_packed_queries_over_pages(void) {
  int32_t q_starts[] = {0, 2, 3}, lengths[] = {4, 1}, table[] = {2, 0, 1, -1};
  float got[] = {9, 9, 9, 9};
  hashaccel_plan* plan;
  hashaccel_plan_options sizes = {.size = sizeof sizes,
                                  .batch = 1,
                                  .heads = 1,
                                  .queries = 1,
                                  .keys = 1,
                                  .max_batch = 2,
                                  .max_queries = 2,
                                  .max_keys = 4};
  OK(hashaccel_plan_create(stream, NULL, &sizes, &plan));
  hashaccel_mask mask = {.size = sizeof mask,
                         .flags = HASHACCEL_MASK_CAUSAL,
                         .offset_kind = HASHACCEL_OFFSET_BOTTOM_RIGHT,
                         .q_starts = TENSOR(q_starts, I32, 3),
                         .longest_queries = 2,
                         .kv_lengths = TENSOR(lengths, I32, 2)};
  hashaccel_attention_inputs in = {.size = sizeof in,
                                   .q = zeros(4),
                                   .v = TENSOR(counting, F32, 3, 1, 2, 1),
                                   .plan = plan,
                                   .page_table = TENSOR(table, I32, 2, 2)};
  hashaccel_attention_outputs out = {.size = sizeof out, .out = TENSOR(got, F32, 4, 1)};
  in.k = TENSOR(zero, F32, 3, 1, 2, 1), in.k.flags = HASHACCEL_TENSOR_STRIDED;
  INVALID(FORWARD(NULL), "too small");

  sizes.queries = 4, sizes.keys = 5;
  INVALID(hashaccel_plan_update(stream, plan, &mask, &sizes), "one more than the batch of 1");
  sizes.batch = 2;
  INVALID(hashaccel_plan_update(stream, plan, &mask, &sizes), "the mask has 5 keys");
  sizes.keys = 4;
  OK(hashaccel_plan_update(stream, plan, &mask, &sizes));
  OK(FORWARD(NULL));
  NEAR(got, 3, 2.5f, 2, 9);

  table[1] = 3;
  INVALID(FORWARD(NULL), "page_table[0, 1] is 3");
  NEAR(got, 4.5f, 4.5f, 2, 9);
  in.paged_keys = 3;
  INVALID(FORWARD(NULL), "the plan is for");

  uint8_t tiles[1];
  OK(hashaccel_plan_get_tiles(stream, plan, 0, 0, tiles, 1));
  SAME(tiles, uint8_t, HASHACCEL_TILE_PARTIAL);
  OK(hashaccel_plan_get_tiles(stream, plan, 1, 0, tiles, 1));
  SAME(tiles, uint8_t, HASHACCEL_TILE_FULL);
  INVALID(hashaccel_plan_get_tiles(stream, plan, 2, 0, tiles, 1), "entry 2");
  INVALID(hashaccel_plan_get_tiles(stream, plan, 0, 0, tiles, 0), "count is 0");
  INVALID(hashaccel_plan_get_tiles(stream, plan, 0, 0, NULL, 1), "tiles is null");
  hashaccel_plan_destroy(plan);
}

static void backward_gives_every_gradient(void) {
  float q[] = {1}, k[] = {2, 4}, v[] = {4, 12}, biases[] = {-2, -4}, sinks[] = {logf(2)},
        one[] = {1};
  float got[1], stats[2], dq[1], dk[2], dv[2], dbias[2], dsinks[1];
  hashaccel_bias bias = {.size = sizeof bias, .dense = TENSOR(biases, F32, 2)};
  hashaccel_attention_inputs in = {.size = sizeof in,
                                   .q = TENSOR(q, F32, 1),
                                   .k = TENSOR(k, F32, 2, 1),
                                   .v = TENSOR(v, F32, 2, 1),
                                   .bias = &bias,
                                   .sinks = TENSOR(sinks, F32, 1)};
  hashaccel_attention_options options = {.size = sizeof options,
                                         .flags = HASHACCEL_ATTENTION_DETERMINISTIC};
  hashaccel_attention_outputs out = {.size = sizeof out, .out = TENSOR(got, F32, 1)};
  hashaccel_attention_gradients gradients = {.size = sizeof gradients,
                                             .dq = TENSOR(dq, F32, 1),
                                             .dk = TENSOR(dk, F32, 2, 1),
                                             .dv = TENSOR(dv, F32, 2, 1),
                                             .dbias = TENSOR(dbias, F32, 2),
                                             .dsinks = TENSOR(dsinks, F32, 1)};
#define BACKWARD() hashaccel_attention_backward(stream, &in, &options, &out, &gradients)
  INVALID(BACKWARD(), "attended.stats is not given");
  out.stats = TENSOR(stats, F32, 2);
  OK(FORWARD(&options));
  INVALID(BACKWARD(), "dout is not given");
  gradients.dout = TENSOR(one, F32, 1);
  OK(BACKWARD());

  /* Each key has a quarter of the weight, and the sink half. */
  NEAR(got, 4);
  NEAR(dq, 8);
  NEAR(dk, 0, 2);
  NEAR(dv, 0.25f, 0.25f);
  NEAR(dbias, 0, 2);
  NEAR(dsinks, -2);
  gradients.dv = gradients.dk;
  INVALID(BACKWARD(), "dv overlaps dk");
}

static void merge_joins_parts_apart_and_in_place(void) {
  float values[3][1] = {{1}, {4}, {0}}, stats[3][2] = {{5, 1}, {5, 2}, {0, 0}}, lse[1];
  hashaccel_attention_outputs parts[3];
  for (int at = 0; at < 3; ++at) {
    parts[at] = (hashaccel_attention_outputs){.size = sizeof *parts,
                                              .out = TENSOR(values[at], F32, 1),
                                              .stats = TENSOR(stats[at], F32, 2)};
  }
  parts[2].lse = TENSOR(lse, F32, 1);
  OK(hashaccel_attention_merge(stream, &parts[0], &parts[1], &parts[2]));
  NEAR(values[2], 3);
  NEAR(lse, 5 + logf(3));
  const hashaccel_attention_outputs totals = parts[2];
  OK(hashaccel_attention_merge(stream, &totals, &parts[0], &parts[2]));
  NEAR(values[2], 2.5f);
  NEAR(stats[2], 5, 4);
  INVALID(hashaccel_attention_merge(stream, &parts[0], &parts[1], &parts[1]), "out overlaps b.out");
  INVALID(hashaccel_attention_merge(stream, NULL, &parts[1], &parts[2]), "a is null");
}

static void run(const hashaccel_device* device) {
  (void)device;
  forward_takes_a_mask_a_plan_a_bias_and_strides();
  each_part_of_a_mask_arrives();
  alibi_softcap_and_sinks_change_the_statistics();
  a_plan_is_updated_for_packed_queries_over_pages();
  backward_gives_every_gradient();
  merge_joins_parts_apart_and_in_place();
}
