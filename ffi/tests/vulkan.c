/* What examples/vulkan.c does not show: refusals, faults, copies on the caller's buffer, and
 * the other calls that can be recorded. */
#include "../examples/vulkan_setup.h"
// clang-format off
#include "check.h"
#include "boundary.h"
#include "replay.h"
// clang-format on

#define UNSUPPORTED(call, text) FAILS(call, HASHACCEL_UNSUPPORTED, text)

static Program program;

static hashaccel_device* wrap_after_refusals(void) {
  program = start_instance();
  hashaccel_vulkan_device vulkan = {
      .size = sizeof vulkan,
      .get_instance_proc_addr = (hashaccel_vulkan_function)vkGetInstanceProcAddr,
      .instance = program.instance};
  VkPhysicalDeviceTimelineSemaphoreFeatures timelines = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES};
  VkPhysicalDeviceScalarBlockLayoutFeatures scalars = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SCALAR_BLOCK_LAYOUT_FEATURES};
  VkPhysicalDeviceBufferDeviceAddressFeatures addresses = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES, .pNext = &scalars};
  VkPhysicalDeviceFeatures2 features = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                        .pNext = &addresses};
  hashaccel_vulkan_requirements needs = {.size = sizeof needs};
  INVALID(hashaccel_vulkan_get_requirements(&vulkan, NULL, &needs), "physical_device is null");
  vulkan.physical_device = program.physical;
  OK(hashaccel_vulkan_get_requirements(&vulkan, NULL, &needs));
  HOLDS(needs.api_version == VK_API_VERSION_1_2 && needs.feature_count == 4 &&
        strcmp(needs.features[0], "shaderInt64") == 0);
  INVALID(hashaccel_vulkan_get_requirements(&vulkan, &features, &needs), "for timelineSemaphore;");
  HOLDS(!features.features.shaderInt64);
  INVALID(hashaccel_vulkan_get_requirements(&vulkan, &features.features, &needs), "is not a Vk");
  INVALID(hashaccel_vulkan_get_requirements(&vulkan, (char*)&features + 1, &needs), "misaligned");
  scalars.pNext = &timelines;
  CASE(hashaccel_vulkan_get_requirements,
       "get_instance_proc_addr features queue_family queue_index", &vulkan, &features,
       sized_room(sizeof needs));
  OK(hashaccel_vulkan_get_requirements(&vulkan, &features, &needs));

  VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = needs.queue_family,
                                   .queueCount = 1,
                                   .pQueuePriorities = (float[]){1}};
  VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &addresses,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = needs.extension_count,
                             .ppEnabledExtensionNames = needs.extensions,
                             .pEnabledFeatures = &features.features};
  start_device(&program, &info, 256);
  hashaccel_device* device;
  vulkan.device = program.device, vulkan.queue_family = needs.queue_family;
  INVALID(hashaccel_device_wrap_vulkan(&vulkan, &device), "create_info is null");
  vulkan.create_info = &info, scalars.scalarBlockLayout = VK_FALSE;
  INVALID(hashaccel_device_wrap_vulkan(&vulkan, &device), "without scalarBlockLayout;");
  scalars.scalarBlockLayout = VK_TRUE, vulkan.queue_index = 1;
  INVALID(hashaccel_device_wrap_vulkan(&vulkan, &device), "no queue 1");
  vulkan.queue_index = 0, info.pQueueCreateInfos = NULL;
  INVALID(hashaccel_device_wrap_vulkan(&vulkan, &device), "no queues");
  info.pQueueCreateInfos = &queue, vulkan.create_info = (char*)&info + 1;
  INVALID(hashaccel_device_wrap_vulkan(&vulkan, &device), "misaligned");
  vulkan.create_info = &info;
  CASE(hashaccel_device_wrap_vulkan, "get_instance_proc_addr", &vulkan, room());
  OK(hashaccel_device_wrap_vulkan(&vulkan, &device));
  return device;
}

static void record_anew(void) {
  VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VK(vkResetCommandPool(program.device, program.pool, 0));
  VK(vkBeginCommandBuffer(program.commands, &begin));
}
static void end_recording(void) { end_commands(&program); }
static void run_recording(void) { run_commands(&program); }

static uint64_t scratch_held(const hashaccel_stream* stream) {
  hashaccel_scratch_usage usage = {.size = sizeof usage};
  OK(hashaccel_stream_get_scratch_usage(stream, &usage));
  return usage.held;
}

static void run(const hashaccel_device* separate) {
  hashaccel_device* device = wrap_after_refusals();
  const hashaccel_stream* own = hashaccel_device_stream(device);
  hashaccel_stream* recorder;
  hashaccel_buffer *buffer, *twin;
  INVALID(hashaccel_stream_wrap_vulkan(device, NULL, &recorder), "null");
  INVALID(hashaccel_stream_wrap_vulkan(separate, program.commands, &recorder), "wrap the device");
  OK(hashaccel_stream_wrap_vulkan(device, program.commands, &recorder));
  INVALID(hashaccel_buffer_wrap_vulkan(own, program.buffer, 64, 1 << 30, &buffer), "not within");
  OK(hashaccel_buffer_wrap_vulkan(own, program.buffer, 64, 64, &buffer));
  OK(hashaccel_buffer_wrap_vulkan(own, program.buffer, 64, 64, &twin));
  hashaccel_buffer_destroy(twin);
  CASE(hashaccel_stream_wrap_vulkan, "", device, program.commands, room());
  CASE(hashaccel_buffer_wrap_vulkan, "", own, program.buffer, 64, 64, room());

  hashaccel_table* set;
  hashaccel_table_info info = {.size = sizeof info};
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = HASHACCEL_SET,
                                     .flags = HASHACCEL_TABLE_FIXED,
                                     .key_bytes = 8,
                                     .capacity = 3};
  UNSUPPORTED(hashaccel_table_create(recorder, &options, &set), "cannot be recorded");
  OK(hashaccel_table_create(own, &options, &set));
  uint64_t keys[] = {4, 5};
  uint8_t refused[2];
  hashaccel_rows rows = {.size = sizeof rows, .keys = HOST(keys)};
  hashaccel_row_outputs out = {.size = sizeof out,
                               .refused = hashaccel_buffer_array(buffer, 17, 2)};
  UNSUPPORTED(hashaccel_table_insert(recorder, set, &rows, NULL, &out), "keys is host memory");
  UNSUPPORTED(hashaccel_table_get_info(recorder, set, &info), "cannot be recorded");
  UNSUPPORTED(hashaccel_buffer_write(recorder, buffer, 0, keys, 16), "cannot be recorded");
  rows.keys = hashaccel_buffer_array(buffer, 0, 16);
  INVALID(hashaccel_table_insert(hashaccel_device_stream(separate), set, &rows, NULL, &out),
          "vulkan:borrowed");

  OK(hashaccel_table_reserve_scratch(recorder, set, 128, HASHACCEL_SCRATCH_COLUMNS, NULL));
  OK(hashaccel_table_insert(recorder, set, &rows, NULL, &out));

  /* A cap frees the unused room for columns. What the recording uses still serves later calls. */
  const uint64_t used = scratch_held(recorder) - 128 * 8;
  OK(hashaccel_stream_set_scratch_cap(recorder, 1));
  HOLDS(used > 0 && scratch_held(recorder) == used);
  OK(hashaccel_stream_set_scratch_cap(recorder, used));
  OK(hashaccel_table_reserve_scratch(recorder, set, 128, 0, NULL));
  OK(hashaccel_stream_set_scratch_cap(recorder, HASHACCEL_NO_SCRATCH_CAP));
  end_commands(&program);
  OK(hashaccel_table_get_info(own, set, &info));
  HOLDS(info.length == 0);

  OK(hashaccel_buffer_write(own, buffer, 0, keys, 16));
  run_commands(&program);
  OK(hashaccel_table_get_info(own, set, &info));
  HOLDS(info.length == 2 && ((uint64_t*)program.mapped)[9] == 5);
  INVALID(hashaccel_table_reserve(own, set, 1000), "recorded work uses it");

  /* The recorder keeps the table's memory. */
  hashaccel_table_destroy(set);
  OK(hashaccel_buffer_write(own, buffer, 0, (uint64_t[]){6, 7}, 16));
  run_commands(&program);
  FAILS(hashaccel_buffer_read(recorder, buffer, 17, refused, 2), HASHACCEL_TABLE_FULL, "full");
  SAME(refused, uint8_t, 0, 1);
  OK(hashaccel_stream_wait(recorder));
  runs_give_the_cpus_answers(own, recorder, record_anew, end_recording, run_recording);
  hashaccel_stream_destroy(recorder);
  OK(hashaccel_stream_wrap_vulkan(device, program.commands, &recorder));
  cut_calls_give_the_cpus_answers(own, recorder, record_anew, end_recording, run_recording);

  hashaccel_device_destroy(device);
  hashaccel_buffer_destroy(buffer);
  hashaccel_stream_destroy(recorder);
  stop(&program);
}
