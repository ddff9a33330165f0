// Devices, and their primary contexts.

#include <unistd.h>

#include <utility>
#include <vector>

#include "simulator.hpp"

std::mutex the_lock;

namespace {

bool started;
int (*trap)(Step);
thread_local std::vector<Context*> context_stack;

// The second card takes the backend's other paths: NVRTC does not know it, and it has no pools.
struct Cards {
  Context contexts[2] = {{90, true}, {121, false}};
  pid_t process = getpid();

  ~Cards() {
    // A forked child must leave its parent's contexts alone.
    if (getpid() != process) return;
    for (Context& context : contexts)
      require(context.retains == 0, "contexts are released by exit");
  }
} cards;

Context& card(int device) {
  require(started, "cuInit comes first");
  require(device == 0 || device == 1, "the device exists");
  return cards.contexts[device];
}

Context& current() {
  require(!context_stack.empty(), "a context is current");
  require(context_stack.back()->retains > 0, "the current context is retained");
  return *context_stack.back();
}

template <typename T, typename U>
int answer(T* out, U value) {
  *out = value;
  return SUCCESS;
}

}  // namespace

Call::Call() : lock(the_lock), context(current()) {}

int Call::failure(Step step) {
  if (context.is_lost) return ILLEGAL_ADDRESS;
  int result = trap && step != Step::OTHER ? trap(step) : SUCCESS;
  if (result == ILLEGAL_ADDRESS) context.is_lost = true, drop_work(context);
  return result;
}

// For tests. From now on, each call but those of Step::OTHER first asks `result_of`, and has no
// effect unless that gives SUCCESS.
API simulator_set_trap(int (*result_of)(Step)) {
  std::lock_guard lock(the_lock);
  return answer(&trap, result_of);
}

API cuInit(unsigned flags) { return answer(&started, flags == 0); }
API cuDriverGetVersion(int* version) { return answer(version, 13990); }
API cuDeviceGetCount(int* count) { return card(0), answer(count, 2); }
API cuDeviceGet(int* device, int ordinal) { return card(ordinal), answer(device, ordinal); }
API cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return card(device), answer(bytes, MEMORY_BYTES);
}

API cuGetErrorName(int code, const char** name) {
  *name = code == OUT_OF_MEMORY     ? "CUDA_ERROR_OUT_OF_MEMORY"
          : code == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                    : nullptr;
  return *name ? SUCCESS : INVALID_VALUE;
}

API cuDeviceGetName(char* name, int room, int device) {
  card(device);
  std::snprintf(name, room, "simulated on the host's processor, not a GPU");
  return SUCCESS;
}

API cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum {
    MAX_GRID_DIM_X = 5,
    KERNEL_EXEC_TIMEOUT = 17,
    INTEGRATED = 18,
    MAJOR = 75,
    MINOR = 76,
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    MEMORY_POOLS_SUPPORTED = 115
  };
  const Context& context = card(device);
  switch (attribute) {
    case MAX_GRID_DIM_X:
      return answer(value, INT32_MAX);
    case KERNEL_EXEC_TIMEOUT:
    case INTEGRATED:
      return answer(value, !context.has_pools);
    case MAJOR:
      return answer(value, context.architecture / 10);
    case MINOR:
      return answer(value, context.architecture % 10);
    case MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return answer(value, most_shared_bytes(context.architecture));
    case MEMORY_POOLS_SUPPORTED:
      return answer(value, context.has_pools);
  }
  return INVALID_VALUE;
}

API cuDevicePrimaryCtxRetain(Context** context, int device) {
  std::lock_guard lock(the_lock);
  if (card(device).is_lost) return ILLEGAL_ADDRESS;
  ++card(device).retains;
  return answer(context, &card(device));
}

API cuDevicePrimaryCtxRelease_v2(int device) {
  std::lock_guard lock(the_lock);
  Context& context = card(device);
  require(context.retains > 0, "each release follows a retain");
  if (--context.retains == 0) {
    if (std::exchange(context.is_lost, false)) context.handles.clear(), drop_memory(context);
    require(context.unfinished_work == 0, "all work has been waited for when its context ends");
    require(context.handles.empty(), "no stream, event, pool or module is leaked");
    require(context.allocations == 0, "no memory is leaked");
  }
  return SUCCESS;
}

API cuCtxPushCurrent_v2(Context* context) {
  require(context == &card(0) || context == &card(1), "the context exists");
  context_stack.push_back(context);
  return SUCCESS;
}

API cuCtxPopCurrent_v2(Context** context) {
  require(!context_stack.empty(), "each pop follows a push");
  *context = context_stack.back();
  context_stack.pop_back();
  return SUCCESS;
}

API cuCtxGetCurrent(Context** context) {
  return answer(context, context_stack.empty() ? nullptr : context_stack.back());
}
