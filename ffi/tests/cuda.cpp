// The C++ wrappers of a program's own CUDA stream, memory and allocator.
#include <dlfcn.h>

#include "check.hpp"

static void* driver;
static int held;

template <class... Arguments>
static void cu(const char* name, Arguments... arguments) {
  HOLDS(reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name))(arguments...) == 0);
}

static uint64_t allocate(void*, uint64_t bytes) {
  uint64_t address = 0;
  cu("cuMemAlloc_v2", &address, bytes);
  return ++held, address;
}

static void deallocate(void*, uint64_t address, uint64_t) { --held, cu("cuMemFree_v2", address); }

static void use(const char* name) {
  const Device device(
      name, hashaccel_allocator{sizeof(hashaccel_allocator), nullptr, allocate, deallocate});
  const Stream stream = Stream::wrap_cuda(device, nullptr);
  const int before = held;
  const Buffer<uint64_t> owner(stream, vector<uint64_t>{9, 4, 9, 5});
  HOLDS(held == before + 1);
  const auto keys =
      Buffer<uint64_t>::wrap(stream, reinterpret_cast<uint64_t*>(owner.address()) + 1, 3);
  HOLDS(Index<uint64_t>(stream).insert(keys).first == Longs{0, 1, 2});
}

int main(int, char** argv) {
  HOLDS((driver = dlopen("libcuda.so", RTLD_NOW)) || (driver = dlopen("libcuda.so.1", RTLD_NOW)));
  use(argv[1]);
  HOLDS(held == 0);
  std::puts("all right");
}
