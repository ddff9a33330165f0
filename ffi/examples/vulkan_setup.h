/* The plain Vulkan that a program has before it meets hashaccel. With HASHACCEL_VULKAN_VALIDATE=1
 * it runs under the validation layer, and any message ends it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define VK(call) vk_check(call, #call)

static void vk_check(VkResult result, const char* call) {
  if (result < 0) {
    fprintf(stderr, "%s failed with %d\n", call, result);
    exit(EXIT_FAILURE);
  }
}

static VKAPI_ATTR VkBool32 VKAPI_CALL complain(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                                               VkDebugUtilsMessageTypeFlagsEXT type,
                                               const VkDebugUtilsMessengerCallbackDataEXT* data,
                                               void* context) {
  (void)severity, (void)type, (void)context;
  fprintf(stderr, "Vulkan validation: %s\n", data->pMessage);
  _Exit(EXIT_FAILURE);
}

typedef struct {
  VkInstance instance;
  VkDebugUtilsMessengerEXT messenger;
  VkPhysicalDevice physical;
  VkDevice device;
  VkQueue queue;
  VkCommandPool pool;
  VkCommandBuffer commands;
  VkBuffer buffer;
  VkDeviceMemory memory;
  void* mapped;
} Program;

static Program start_instance(void) {
  const char* setting = getenv("HASHACCEL_VULKAN_VALIDATE");
  const uint32_t validates = setting && *setting && strcmp(setting, "0") != 0;
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const char* extensions[] = {"VK_EXT_debug_utils", "VK_EXT_validation_features"};
  VkValidationFeatureEnableEXT barriers =
      VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
  VkValidationFeaturesEXT checks = {.sType = VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT,
                                    .enabledValidationFeatureCount = 1,
                                    .pEnabledValidationFeatures = &barriers};
  VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                   .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                               .pNext = validates ? &checks : NULL,
                               .pApplicationInfo = &application,
                               .enabledLayerCount = validates,
                               .ppEnabledLayerNames = &layer,
                               .enabledExtensionCount = 2 * validates,
                               .ppEnabledExtensionNames = extensions};
  Program program = {0};
  VK(vkCreateInstance(&info, NULL, &program.instance));
  if (validates) {
    VkDebugUtilsMessengerCreateInfoEXT listener = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                           VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = complain};
    PFN_vkVoidFunction listen =
        vkGetInstanceProcAddr(program.instance, "vkCreateDebugUtilsMessengerEXT");
    VK(((PFN_vkCreateDebugUtilsMessengerEXT)listen)(program.instance, &listener, NULL,
                                                    &program.messenger));
  }
  uint32_t one = 1;
  VK(vkEnumeratePhysicalDevices(program.instance, &one, &program.physical));
  return program;
}

/* Makes the device, a command buffer that is recording, and a mapped buffer. */
static void start_device(Program* program, const VkDeviceCreateInfo* info, VkDeviceSize bytes) {
  VK(vkCreateDevice(program->physical, info, NULL, &program->device));
  const VkDevice device = program->device;
  const uint32_t family = info->pQueueCreateInfos->queueFamilyIndex;
  vkGetDeviceQueue(device, family, 0, &program->queue);

  VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                  .queueFamilyIndex = family};
  VK(vkCreateCommandPool(device, &pool, NULL, &program->pool));
  VkCommandBufferAllocateInfo commands = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = program->pool,
                                          .commandBufferCount = 1};
  VK(vkAllocateCommandBuffers(device, &commands, &program->commands));
  VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VK(vkBeginCommandBuffer(program->commands, &begin));

  VkBufferCreateInfo buffer = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = bytes,
      .usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
               VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VK(vkCreateBuffer(device, &buffer, NULL, &program->buffer));
  VkMemoryRequirements needs;
  VkPhysicalDeviceMemoryProperties offered;
  vkGetBufferMemoryRequirements(device, program->buffer, &needs);
  vkGetPhysicalDeviceMemoryProperties(program->physical, &offered);
  uint32_t type = 0;
  while (!(needs.memoryTypeBits >> type & 1) ||
         !(offered.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
    ++type;
  VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, type};
  VK(vkAllocateMemory(device, &memory, NULL, &program->memory));
  VK(vkBindBufferMemory(device, program->buffer, program->memory, 0));
  VK(vkMapMemory(device, program->memory, 0, bytes, 0, &program->mapped));
}

/* Shows the host what kernels and copies have written, and ends the command buffer. */
static void end_commands(const Program* program) {
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                             VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
                             VK_ACCESS_HOST_READ_BIT};
  vkCmdPipelineBarrier(program->commands,
                       VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                       VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0, NULL);
  VK(vkEndCommandBuffer(program->commands));
}

static void run_commands(const Program* program) {
  VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                         .commandBufferCount = 1,
                         .pCommandBuffers = &program->commands};
  VK(vkQueueSubmit(program->queue, 1, &submit, VK_NULL_HANDLE));
  VK(vkQueueWaitIdle(program->queue));
}

static void stop(const Program* program) {
  vkDestroyCommandPool(program->device, program->pool, NULL);
  vkDestroyBuffer(program->device, program->buffer, NULL);
  vkFreeMemory(program->device, program->memory, NULL);
  vkDestroyDevice(program->device, NULL);
  if (program->messenger) {
    PFN_vkVoidFunction destroy =
        vkGetInstanceProcAddr(program->instance, "vkDestroyDebugUtilsMessengerEXT");
    ((PFN_vkDestroyDebugUtilsMessengerEXT)destroy)(program->instance, program->messenger, NULL);
  }
  vkDestroyInstance(program->instance, NULL);
}
