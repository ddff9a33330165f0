// Modules and launches.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "kernel.hpp"
#include "simulator.hpp"

// Its one function has the same handle.
struct Module {
  const Kernel* kernel;
  unsigned most_dynamic_bytes;
  std::shared_ptr<int> life = std::make_shared<int>();
};

namespace {

// Each library is loaded once and for good, since the loader knows it by its descriptor's path.
const Kernel* load(const std::string& library) {
  static std::map<std::string, const Kernel*> loaded;
  const Kernel*& kernel = loaded[library];
  if (kernel) return kernel;
  int file = memfd_create("kernel", MFD_CLOEXEC);
  require(write(file, library.data(), library.size()) == ssize_t(library.size()),
          "the host has room for a kernel");
  void* handle = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (!handle) require(false, dlerror());
  return kernel = static_cast<const Kernel*>(dlsym(handle, "kernel"));
}

unsigned static_bytes(const Kernel* kernel) { return kernel->shared_end - kernel->shared_begin; }

}  // namespace

API cuModuleLoadData(Module** module, const Image* image) {
  BEGIN(LOAD);
  require_no_capture();
  int card = call.context.architecture;
  require(image->is_ptx ? image->architecture <= card : image->architecture == card,
          "an image suits its card");
  const Kernel* kernel = load({reinterpret_cast<const char*>(image + 1), image->library_bytes});
  require(static_bytes(kernel) <= PLAIN_SHARED_BYTES, "static shared memory is at most 48 KiB");
  require(kernel->parameter_bytes <= 4096, "a parameter is at most 4 KiB");
  *module = call.create(new Module{kernel, PLAIN_SHARED_BYTES - static_bytes(kernel)});
  return SUCCESS;
}

API cuModuleUnload(Module* module) { return Call().destroy(module); }

API cuModuleGetFunction(Module** function, Module* module, const char* name) {
  require(name == std::string("entry"), "the function exists");
  BEGIN(LOAD);
  *function = &call.use(module);
  return SUCCESS;
}

API cuFuncSetAttribute(Module* function, int attribute, unsigned bytes) {
  enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
  BEGIN(OTHER);
  require(attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES, "a function's attribute is known");
  if (bytes >
      most_shared_bytes(call.context.architecture) - static_bytes(call.use(function).kernel))
    return INVALID_VALUE;
  function->most_dynamic_bytes = bytes;
  return SUCCESS;
}

API cuLaunchKernel(Module* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   Stream* stream, const char** parameters, void** extra) {
  BEGIN(QUEUE);
  const Kernel* kernel = call.use(function).kernel;
  require(blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1 && !extra,
          "a launch is along x, with nothing extra");
  require(shared_bytes <= function->most_dynamic_bytes, "a function is allowed its shared memory");
  require(blocks >= 1 && blocks <= INT32_MAX, "a grid has from 1 to 2^31 - 1 blocks");
  require(threads >= 1 && threads <= kernel->max_threads && threads <= 1024,
          "a block is within its kernel's bounds");
  std::string parameter(parameters[0], kernel->parameter_bytes);
  call.use(stream).push({[=, life = std::weak_ptr(function->life)] {
    require(!life.expired(), "a module stays loaded until its launches have run");
    run_grid(*kernel, blocks, threads, shared_bytes, parameter);
  }});
  return SUCCESS;
}
