// Allocations and copies.
//
// An allocation ends within 64 bytes of a page that cannot be touched, and its addresses are never
// used again. So a kernel that overruns it, or uses it after it is freed, faults.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "simulator.hpp"

struct Pool {};

struct PoolProperties {
  int allocation_type, handle_types, location_type, device;
  char rest[72];
};

namespace {

enum class Kind { PLAIN, POOLED, LOCKED_HOST };

struct Allocation {
  size_t bytes;
  Kind kind;
  Context* context;
  // Pooled memory is not to be used until its stream has reached the allocation.
  bool is_ready;
};

std::map<char*, Allocation> allocations;
const size_t PAGE = sysconf(_SC_PAGESIZE);

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

int allocate(char** address, size_t bytes, Kind kind, Context& context) {
  constexpr size_t ADDRESSES = 16ull << 40, MOST_POISON = 4 << 20, MOST_BEFORE_WORK = 2000;
  constexpr int FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  static char* const first = static_cast<char*>(mmap(nullptr, ADDRESSES, PROT_NONE, FLAGS, -1, 0));
  static size_t taken = 0;

  require_no_capture();
  require(bytes > 0, "an allocation is not empty");
  // Frees pile up behind work that nothing waits for, and a process may have only so many mappings.
  if (allocations.size() >= MOST_BEFORE_WORK) finish_all_work();
  if (bytes > MEMORY_BYTES - context.used_bytes) return OUT_OF_MEMORY;
  size_t mapped = round_up(bytes, PAGE);
  require(first != MAP_FAILED && taken + mapped < ADDRESSES &&
              mprotect(first + taken, mapped, PROT_READ | PROT_WRITE) == 0,
          "the host has room to simulate memory");
  *address = first + taken + mapped - round_up(bytes, 64);
  taken += mapped + PAGE;
  std::memset(*address, 0xcd, std::min(bytes, MOST_POISON));
  allocations[*address] = {bytes, kind, &context, kind != Kind::POOLED};
  context.used_bytes += bytes;
  ++context.allocations;
  return SUCCESS;
}

int release(char* address, Kind kind, Context& context) {
  auto found = allocations.find(address);
  require(
      found != allocations.end() && found->second.kind == kind && found->second.context == &context,
      "memory is freed once, in its own context, by the call that matches its allocation");
  size_t bytes = found->second.bytes, mapped = round_up(bytes, PAGE);
  char* start = address + round_up(bytes, 64) - mapped;
  mprotect(start, mapped, PROT_NONE);
  madvise(start, mapped, MADV_DONTNEED);
  allocations.erase(found);
  context.used_bytes -= bytes;
  --context.allocations;
  return SUCCESS;
}

void require_inside(char* address, size_t bytes, bool on_host, const Context* context) {
  auto after = allocations.upper_bound(address);
  require(after != allocations.begin(), "a copy's memory is allocated when it runs");
  const auto& [start, allocation] = *std::prev(after);
  require(address + bytes <= start + allocation.bytes, "a copy lies in one live allocation");
  require((allocation.kind == Kind::LOCKED_HOST) == on_host && allocation.context == context,
          "a copy's memory is on the right side, and of the right context");
  require(allocation.is_ready, "pooled memory is used only after its stream has allocated it");
}

// Queues work on device memory, which must be there when the work runs.
int queue(Stream* stream, char* device, size_t bytes, std::function<void(Context*)> work) {
  BEGIN(QUEUE);
  call.use(stream).push({[=, context = &call.context] {
    require_inside(device, bytes, false, context);
    work(context);
  }});
  return SUCCESS;
}

}  // namespace

void drop_memory(Context& context) {
  for (auto next = allocations.begin(); next != allocations.end();) {
    auto [address, allocation] = *next++;
    if (allocation.context == &context) release(address, allocation.kind, context);
  }
}

// For tests: how many allocations the devices have, once all work is done.
API simulator_allocations() {
  std::lock_guard lock(the_lock);
  finish_all_work();
  return std::count_if(allocations.begin(), allocations.end(),
                       [](const auto& each) { return each.second.kind != Kind::LOCKED_HOST; });
}

API cuMemAlloc_v2(char** address, size_t bytes) {
  BEGIN(ALLOCATE);
  return allocate(address, bytes, Kind::PLAIN, call.context);
}

// It also takes pooled memory, whose work it does not wait for.
API cuMemFree_v2(char* address) {
  require_no_capture();
  BEGIN(OTHER);
  auto found = allocations.find(address);
  bool is_pooled = found != allocations.end() && found->second.kind == Kind::POOLED;
  require(!is_pooled || found->second.is_ready, "pooled memory is freed after it is allocated");
  return release(address, is_pooled ? Kind::POOLED : Kind::PLAIN, call.context);
}

API cuMemHostAlloc(char** address, size_t bytes, unsigned) {
  BEGIN(LOCK_HOST_MEMORY);
  return allocate(address, bytes, Kind::LOCKED_HOST, call.context);
}

API cuMemFreeHost(char* address) {
  require_no_capture();
  BEGIN(OTHER);
  return release(address, Kind::LOCKED_HOST, call.context);
}

API cuMemPoolCreate(Pool** pool, const PoolProperties* properties) {
  BEGIN(CREATE);
  require(call.context.has_pools, "only a device that has pools is asked for one");
  const auto& [allocation_type, handle_types, location_type, device, rest] = *properties;
  require(allocation_type == 1 && handle_types == 0 && location_type == 1 && device == 0 &&
              std::count(std::begin(rest), std::end(rest), 0) == sizeof rest,
          "a pool is of pinned memory on its device, and its other properties are zero");
  *pool = call.create(new Pool);
  return SUCCESS;
}

API cuMemPoolDestroy(Pool* pool) { return Call().destroy(pool); }

API cuMemPoolTrimTo(Pool* pool, size_t) {
  BEGIN(OTHER);
  return call.use(pool), SUCCESS;
}

API cuMemPoolSetAttribute(Pool* pool, int attribute, void* value) {
  enum { REUSE_ALLOW_INTERNAL_DEPENDENCIES = 3, RELEASE_THRESHOLD = 4 };
  BEGIN(OTHER);
  call.use(pool);
  require(
      value && (attribute == REUSE_ALLOW_INTERNAL_DEPENDENCIES || attribute == RELEASE_THRESHOLD),
      "a pool's attribute is known");
  return SUCCESS;
}

API cuMemAllocFromPoolAsync(char** address, size_t bytes, Pool* pool, Stream* stream) {
  BEGIN(ALLOCATE);
  call.use(pool);
  require(!call.use(stream).capture, "a graph owns no memory");
  if (int failure = allocate(address, bytes, Kind::POOLED, call.context)) return failure;
  call.use(stream).push({[address = *address] { allocations.at(address).is_ready = true; }});
  return SUCCESS;
}

API cuMemFreeAsync(char* address, Stream* stream) {
  BEGIN(QUEUE);
  auto free = [address, context = &call.context] { release(address, Kind::POOLED, *context); };
  call.use(stream).push({free, [] { return true; }});
  return SUCCESS;
}

API cuMemcpyHtoDAsync_v2(char* device, char* host, size_t bytes, Stream* stream) {
  return queue(stream, device, bytes, [=](Context* context) {
    require_inside(host, bytes, true, context);
    std::memcpy(device, host, bytes);
  });
}

// Any host memory is written as late as page-locked memory may be.
API cuMemcpyDtoHAsync_v2(char* host, char* device, size_t bytes, Stream* stream) {
  return queue(stream, device, bytes, [=](Context*) { std::memcpy(host, device, bytes); });
}

API cuMemsetD32Async(uint32_t* device, uint32_t value, size_t words, Stream* stream) {
  require(reinterpret_cast<uintptr_t>(device) % 4 == 0, "words are aligned");
  return queue(stream, reinterpret_cast<char*>(device), 4 * words,
               [=](Context*) { std::fill_n(device, words, value); });
}
