/* A program with its own Vulkan device records one command buffer, and runs it for each frame. It
 * gives each point the id of its cell, and then the mean height of the frame's points in that cell.
 *
 *     cc vulkan.c $(pkg-config --cflags --libs hashaccel vulkan) -lm -o vulkan
 */
#include <hashaccel.h>
#include <math.h>
#include <stddef.h>

#include "vulkan_setup.h"

enum { POINTS = 4, FRAMES = 2 };

/* The contents of the program's buffer. */
typedef struct {
  uint64_t cells[POINTS];
  float heights[POINTS];
  int64_t ids[POINTS];
  float means[POINTS], zeros[POINTS];
} Frame;

#define FIELD(name) hashaccel_buffer_array(buffer, offsetof(Frame, name), sizeof((Frame*)0)->name)
#define COLUMN(name)                                                                \
  {                                                                                 \
    .array = FIELD(name), .dtype = HASHACCEL_F32, .rank = 2, .shape = { POINTS, 1 } \
  }

static void check(hashaccel_status status) {
  if (status != HASHACCEL_OK) {
    fprintf(stderr, "error: %s\n", hashaccel_last_error());
    exit(EXIT_FAILURE);
  }
}

static void record(const hashaccel_stream* stream, hashaccel_table* index,
                   const hashaccel_buffer* buffer) {
  hashaccel_rows rows = {.size = sizeof rows, .keys = FIELD(cells)};
  hashaccel_row_outputs results = {.size = sizeof results, .ids = FIELD(ids)};
  check(hashaccel_table_insert(stream, index, &rows, NULL, &results));

  hashaccel_tensor ids = {
      .array = results.ids, .dtype = HASHACCEL_I64, .rank = 1, .shape = {POINTS}};
  hashaccel_mask mask = {.size = sizeof mask, .q_segments = ids, .kv_segments = ids};
  hashaccel_attention_inputs inputs = {.size = sizeof inputs,
                                       .q = COLUMN(zeros),
                                       .k = COLUMN(zeros),
                                       .v = COLUMN(heights),
                                       .mask = &mask};
  hashaccel_attention_outputs outputs = {.size = sizeof outputs, .out = COLUMN(means)};
  check(hashaccel_attention_forward(stream, &inputs, NULL, &outputs));
}

int main(void) {
  Program program = start_instance();

  /* hashaccel adds its features to the program's own, and the program makes the device. */
  VkPhysicalDeviceVulkan12Features newer = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceFeatures2 features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                        .pNext = &newer};
  hashaccel_vulkan_device vulkan = {
      .size = sizeof vulkan, .instance = program.instance, .physical_device = program.physical};
  hashaccel_vulkan_requirements needs = {.size = sizeof needs};
  check(hashaccel_vulkan_get_requirements(&vulkan, &features, &needs));
  VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = needs.queue_family,
                                   .queueCount = 1,
                                   .pQueuePriorities = (float[]){1}};
  VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &features,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = needs.extension_count,
                             .ppEnabledExtensionNames = needs.extensions};
  start_device(&program, &info, sizeof(Frame));

  hashaccel_device* device;
  vulkan.device = program.device;
  vulkan.create_info = &info;
  vulkan.queue_family = needs.queue_family;
  check(hashaccel_device_wrap_vulkan(&vulkan, &device));

  /* The table is made on the device's own stream. Only a fixed one's inserts can be recorded. */
  hashaccel_table* index;
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = HASHACCEL_INDEX,
                                     .flags = HASHACCEL_TABLE_FIXED,
                                     .key_bytes = sizeof(uint64_t),
                                     .capacity = 100};
  check(hashaccel_table_create(hashaccel_device_stream(device), &options, &index));

  hashaccel_stream* stream;
  hashaccel_buffer* buffer;
  check(hashaccel_stream_wrap_vulkan(device, program.commands, &stream));
  check(hashaccel_buffer_wrap_vulkan(stream, program.buffer, 0, sizeof(Frame), &buffer));
  /* The program's own copies and kernels need no barrier before hashaccel's. */
  vkCmdFillBuffer(program.commands, program.buffer, offsetof(Frame, zeros), 4 * POINTS, 0);
  record(stream, index, buffer);
  end_commands(&program);

  static const Frame expected[FRAMES] = {
      {.cells = {70, 9, 70, 9},
       .heights = {1, 10, 3, 20},
       .ids = {0, 1, 0, 1},
       .means = {2, 15, 2, 15}},
      {.cells = {5, 5, 9, 5}, .heights = {3, 4, 7, 8}, .ids = {2, 2, 1, 2}, .means = {5, 5, 7, 5}}};
  Frame* frame = program.mapped;
  int right = 1;
  for (const Frame* want = expected; want < expected + FRAMES; ++want) {
    memset(frame, 0xff, sizeof *frame);
    memcpy(frame, want, offsetof(Frame, ids));
    run_commands(&program);
    /* This would report a full table. */
    check(hashaccel_stream_wait(stream));
    for (int point = 0; point < POINTS; ++point) {
      printf("cell %2d has id %d and a mean height of %g\n", (int)frame->cells[point],
             (int)frame->ids[point], frame->means[point]);
      right &= frame->ids[point] == want->ids[point] &&
               fabsf(frame->means[point] - want->means[point]) < 1e-4f;
    }
  }

  hashaccel_buffer_destroy(buffer);
  hashaccel_stream_destroy(stream);
  hashaccel_table_destroy(index);
  hashaccel_device_destroy(device);
  stop(&program);
  puts(right ? "all right" : "wrong");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
