/* Devices and attention through the C interface, with good and bad input. */
#include <math.h>

#include "check.h"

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

static hashaccel_tensor matrix(hashaccel_array array, uint32_t dtype, uint64_t rows,
                               uint64_t columns) {
  return (hashaccel_tensor){.array = array, .dtype = dtype, .rank = 2, .shape = {rows, columns}};
}

static int near(const float* got, float first, float second) {
  return fabsf(got[0] - first) < 1e-5f && fabsf(got[1] - second) < 1e-5f;
}

static void attention_takes_a_mask_a_plan_a_bias_and_strides(void) {
  float one[] = {1}, k[] = {0, 0, 0, 0, 0}, v[] = {4, 3, 2, 1, 0}, got[2] = {0};
  hashaccel_mask mask = {.size = sizeof mask, .flags = HASHACCEL_MASK_CAUSAL};
  hashaccel_attention_inputs in = {.size = sizeof in,
                                   .q = matrix(HOST(one), HASHACCEL_F32, 2, 1),
                                   .k = matrix(HOST(k), HASHACCEL_F32, 5, 1),
                                   .v = matrix(HOST(v), HASHACCEL_F32, 5, 1),
                                   .mask = &mask};
  hashaccel_attention_outputs out = {.size = sizeof out,
                                     .out = matrix(HOST(got), HASHACCEL_F32, 2, 1)};
#define FORWARD(options) hashaccel_attention_forward(stream, &in, options, &out)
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
  HOLDS(near(got, 0, 0));
  OK(FORWARD(NULL));
  HOLDS(near(got, 1.5f, 2));

  int32_t length[] = {4};
  mask.flags |= HASHACCEL_MASK_WINDOW_LEFT, mask.window_left = 1;
  mask.kv_lengths = matrix(HOST(length), HASHACCEL_I32, 1, 1);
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
  HOLDS(near(got, 1.5f, 2.5f));

  /* A scale of zero is given, not the default, so K has no effect. */
  float biases[] = {0, 0, -INFINITY, 0, 0};
  hashaccel_bias bias = {.size = sizeof bias, .dense = matrix(HOST(biases), HASHACCEL_F32, 1, 5)};
  in.bias = &bias;
  OK(FORWARD(NULL));
  HOLDS(near(got, 1, 3));
  hashaccel_attention_options options = {.size = sizeof options,
                                         .flags = HASHACCEL_ATTENTION_SCALE};
  in.bias = NULL, k[2] = 50;
  OK(FORWARD(&options));
  HOLDS(near(got, 1.5f, 2.5f));
  hashaccel_plan_destroy(plan);
}

static void run(const hashaccel_device* device) {
  the_device_is_listed_with_its_plugin(device);
  attention_takes_a_mask_a_plan_a_bias_and_strides();
}
