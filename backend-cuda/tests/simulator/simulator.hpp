// A stand-in for NVIDIA's driver and NVRTC, for machines with no GPU. `with` builds and uses it.
//
// It has only the calls that the backend and its tests make, and is stricter than the real ones:
// any misuse ends the process with a message. It cannot show what depends on hardware: speed, races
// between blocks, the memory model, or faults in NVIDIA's compiler.

#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#define API extern "C" __attribute__((visibility("default"))) int

// The driver's results.
enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_READY = 600,
  // This one loses its context.
  ILLEGAL_ADDRESS = 700,
  CAPTURE_IMPLICIT = 906
};

// What a call does, by which a test chooses those that fail: see `simulator_set_trap`.
enum class Step { ALLOCATE, LOCK_HOST_MEMORY, LOAD, CREATE, QUEUE, WAIT, OTHER };

// Declares `call`, and returns if the call is to fail.
#define BEGIN(step) \
  Call call;        \
  if (int failure = call.failure(Step::step)) return failure

inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "simulated CUDA: broken rule: %s\n", rule);
  std::abort();
}

// What the stand-in NVRTC gives as a cubin or PTX: this, and then a shared library.
struct Image {
  uint64_t library_bytes;
  int architecture;
  bool is_ptx;
};

// The shared memory that a block has unless it asks for more, and the most that it may ask for.
constexpr unsigned PLAIN_SHARED_BYTES = 48 << 10;
inline unsigned most_shared_bytes(int architecture) {
  return (architecture == 90 ? 227 : 99) << 10;
}

struct Stream;

struct Context {
  int architecture;
  bool has_pools;
  int retains = 0;
  uint64_t used_bytes = 0;
  // Streams, events, pools and modules.
  std::set<const void*> handles = {};
  int allocations = 0;
  uint64_t unfinished_work = 0;
  // If so, every call fails, until its last release starts it afresh.
  bool is_lost = false;
};

constexpr uint64_t MEMORY_BYTES = 12ull << 30;

extern std::mutex the_lock;

// Held for the whole of each call that needs a current context.
struct Call {
  Call();

  // The result of a call that is not to go on, or SUCCESS.
  int failure(Step step);

  template <typename T>
  T* create(T* object) {
    context.handles.insert(object);
    return object;
  }
  template <typename T>
  T& use(T* handle) {
    require(context.handles.count(handle), "a handle is alive, and of the current context");
    return *handle;
  }
  // This also takes the names of the default streams.
  Stream& use(Stream* stream);
  template <typename T>
  int destroy(T* handle) {
    if (context.is_lost) return ILLEGAL_ADDRESS;
    context.handles.erase(&use(handle));
    delete handle;
    return SUCCESS;
  }

  std::lock_guard<std::mutex> lock;
  Context& context;
};

// Work runs as late as it may, when something waits for it, so that missing order shows. Frees run
// as early as they may, for the same reason.
struct Queue {
  struct Work {
    std::function<void()> run;
    // Set for work that needs no waiter: whether it can run now.
    std::function<bool()> is_ready = nullptr;
  };

  uint64_t end() const { return done + pending.size(); }
  void run_until(uint64_t point);

  Context& context;
  uint64_t done = 0;
  std::deque<Work> pending = {};
};

struct Graph {
  std::vector<std::function<void()>> nodes;
};

struct Stream {
  std::shared_ptr<Queue> queue;
  // Whether the legacy default stream would wait for it.
  bool is_blocking = true;
  // Where its work goes, while it is captured.
  Graph* capture = nullptr;

  void push(Queue::Work work);
};

// What a lost context no longer runs, and what it gives up at its last release.
void drop_work(const Context& context);
void drop_memory(Context& context);
// Runs the work of every stream, as a card would in time.
void finish_all_work();

// Comes first in each call that a capture forbids on any stream, unless the thread is exempt.
void require_no_capture();
// Whether the legacy default stream is unusable.
bool a_blocking_stream_is_captured();

// Runs `thread` for every thread of a grid. `kernel.hpp` is the other side of this.
struct Kernel;
void run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
              const std::string& parameter);
