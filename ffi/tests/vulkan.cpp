// The C++ wrappers of a program's own Vulkan device, buffer and command buffer.
#include <vulkan_setup.h>

#include "check.hpp"

static Device wrap(Program& program) {
  auto vulkan = detail::sized<hashaccel_vulkan_device>();
  vulkan.instance = program.instance, vulkan.physical_device = program.physical;
  VkPhysicalDeviceVulkan12Features newer{};
  VkPhysicalDeviceFeatures2 features{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, nullptr, {}};
  THROWS(HASHACCEL_INVALID_ARGUMENT, "no place", vulkan_requirements(vulkan, &features));
  newer.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES, features.pNext = &newer;
  const auto needs = vulkan_requirements(vulkan, &features);
  HOLDS(newer.bufferDeviceAddress && needs.api_version == vulkan_requirements(vulkan).api_version);

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue{
      VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, needs.queue_family, 1, &priority};
  VkDeviceCreateInfo info{};
  info.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, info.pNext = &features;
  info.queueCreateInfoCount = 1, info.pQueueCreateInfos = &queue;
  info.enabledExtensionCount = needs.extension_count;
  info.ppEnabledExtensionNames = needs.extensions;
  start_device(&program, &info, 256);
  THROWS(HASHACCEL_INVALID_ARGUMENT, "device is null", Device::wrap_vulkan(vulkan));
  vulkan.device = program.device, vulkan.create_info = &info;
  vulkan.queue_family = needs.queue_family;
  return Device::wrap_vulkan(vulkan);
}

static void record_and_run(Program& program) {
  const Device device = wrap(program);
  const Stream recorder = Stream::wrap_vulkan(device, program.commands);
  auto keys = Buffer<uint64_t>::wrap_vulkan(device, program.buffer, 0, 3);
  auto ids = Buffer<int64_t>::wrap_vulkan(device, program.buffer, 64, 3);
  HOLDS(device.info().name == "vulkan:borrowed" && ids.address() == keys.address() + 64);
  THROWS(HASHACCEL_INVALID_ARGUMENT, "not within",
         Buffer<int64_t>::wrap_vulkan(device, program.buffer, 0, SIZE_MAX));

  Index<uint64_t> index(device, TableOptions().capacity(8).fixed());
  index.reserve_scratch(recorder, keys.size());
  index.clear(recorder);
  index.insert(keys, RowOutputs<>().ids(ids).on(recorder));
  THROWS(HASHACCEL_UNSUPPORTED, "cannot be recorded", Set<uint64_t>{recorder});
  end_commands(&program);
  HOLDS(index.size() == 0);

  const uint64_t batches[2][3] = {{9, 4, 9}, {5, 4, 6}};
  const Longs wanted[2] = {{0, 1, 0}, {0, 1, 2}};
  for (int round = 0; round < 2; ++round) {
    keys.write(0, batches[round], 3);
    run_commands(&program);
    recorder.wait();
    const int64_t* mapped = static_cast<const int64_t*>(program.mapped) + 8;
    HOLDS(ids.to_vector() == wanted[round] && Longs(mapped, mapped + 3) == wanted[round]);
  }
}

int main() {
  Program program = start_instance();
  record_and_run(program);
  stop(&program);
  std::puts("all right");
}
