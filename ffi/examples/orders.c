/* Gives each line of some orders its order's id, then lets each line attend to its own order.
 *
 *     cc orders.c $(pkg-config --cflags --libs hashaccel) -o orders
 *     ./orders vulkan
 */
#include <hashaccel.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINES = 6 };

static void check(hashaccel_status status) {
  if (status != HASHACCEL_OK) {
    fprintf(stderr, "error: %s\n", hashaccel_last_error());
    exit(EXIT_FAILURE);
  }
}

/* A float per line, as [position, feature]. */
static hashaccel_tensor column(const float* values) {
  return (hashaccel_tensor){.array = hashaccel_host_array(values, LINES * sizeof *values),
                            .dtype = HASHACCEL_F32,
                            .rank = 2,
                            .shape = {LINES, 1}};
}

int main(int argc, char** argv) {
  const uint64_t orders[LINES] = {900, 17, 900, 0, 17, 900};
  const float prices[LINES] = {1, 10, 2, 7, 30, 6};

  hashaccel_device* device;
  hashaccel_device_info about = {.size = sizeof about};
  check(hashaccel_device_open(argc > 1 ? argv[1] : "auto", &device));
  check(hashaccel_device_get_info(device, &about));
  printf("hashaccel %s on %s: %s\n", hashaccel_version(), about.name, about.label);
  const hashaccel_stream* stream = hashaccel_device_stream(device);

  /* An index numbers the orders. The ids stay on the device, in a buffer. */
  hashaccel_table* index;
  hashaccel_table_options options = {
      .size = sizeof options, .kind = HASHACCEL_INDEX, .key_bytes = sizeof *orders};
  check(hashaccel_table_create(stream, &options, &index));

  int64_t ids[LINES];
  hashaccel_buffer* id_buffer;
  check(hashaccel_buffer_create(stream, sizeof ids, &id_buffer));
  hashaccel_rows rows = {.size = sizeof rows, .keys = hashaccel_host_array(orders, sizeof orders)};
  hashaccel_row_outputs results = {.size = sizeof results,
                                   .ids = hashaccel_buffer_array(id_buffer, 0, sizeof ids)};
  check(hashaccel_table_insert(stream, index, &rows, NULL, &results));

  /* The ids are the segments of a mask. With equal scores, a line gets its order's mean price. */
  hashaccel_tensor segments = {
      .array = results.ids, .dtype = HASHACCEL_I64, .rank = 1, .shape = {LINES}};
  hashaccel_mask mask = {.size = sizeof mask, .q_segments = segments, .kv_segments = segments};
  const float zeros[LINES] = {0};
  float means[LINES] = {0};
  hashaccel_attention_inputs inputs = {.size = sizeof inputs,
                                       .q = column(zeros),
                                       .k = column(zeros),
                                       .v = column(prices),
                                       .mask = &mask};
  hashaccel_attention_outputs outputs = {.size = sizeof outputs, .out = column(means)};
  check(hashaccel_attention_forward(stream, &inputs, NULL, &outputs));
  check(hashaccel_buffer_read(stream, id_buffer, 0, ids, sizeof ids));

  const int64_t right_ids[LINES] = {0, 1, 0, 2, 1, 0};
  const float right_means[LINES] = {3, 20, 3, 7, 20, 3};
  int wrong = 0;
  for (int line = 0; line < LINES; ++line) {
    printf("order %3" PRIu64 ": id %" PRId64 ", mean price %g\n", orders[line], ids[line],
           means[line]);
    float error = means[line] - right_means[line];
    wrong += ids[line] != right_ids[line] || !(error * error < 1e-8f);
  }

  hashaccel_buffer_destroy(id_buffer);
  hashaccel_table_destroy(index);
  hashaccel_device_destroy(device);
  puts(wrong ? "WRONG" : "all right");
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
