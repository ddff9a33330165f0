// Runs a grid: one block at a time, with its threads as fibers, both in a shuffled order.

// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "block.hpp"
#include "kernel.hpp"

namespace {

// Where a thread has stopped, if not at a barrier's line.
constexpr int YIELDED = 0, RETURNED = -1, ASLEEP = -2;

// A fiber runs one thread of every block. It is entered once with ucontext, and after that with
// longjmp, which makes no system call.
struct Fiber {
  bool started;
  int stop;
  jmp_buf place;
  alignas(64) char stack[64 << 10];
};

Fiber fibers[MOST_THREADS];
Fiber* running;
jmp_buf scheduler;
const Kernel* kernel;
const void* parameter;
std::minstd_rand shuffler;
std::vector<unsigned> ready;
std::vector<std::function<void()>> put_off;

struct Meeting {
  void* lanes[WARP];
  void (*act)(void* const*);
  Sleepers early;
} meetings[MOST_THREADS / WARP];

struct NamedBarrier {
  unsigned threads, arrived;
  Sleepers waiting;
} named_barriers[16];

// Static shared memory has the addresses under this one, and dynamic those from it on.
constexpr unsigned DYNAMIC_ADDRESS = 64 << 10;
char* dynamic_begin;
unsigned dynamic_bytes;

void pause_thread(int stop) {
  running->stop = stop;
  if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

void run_threads() {
  for (;;) {
    kernel->thread(parameter);
    pause_thread(RETURNED);
  }
}

void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_flags = 0, .ss_size = sizeof fiber.stack};
  makecontext(&context, run_threads, 0);
  fiber.started = true;
  setcontext(&context);
}

// Runs a thread until it stops, and tells where.
int resume(unsigned thread) {
  kernel->thread_place->x = thread;
  running = &fibers[thread];
  if (_setjmp(scheduler)) return running->stop;
  if (!running->started) start(*running);
  _longjmp(running->place, 1);
}

template <typename T>
T take_any(std::vector<T>& all) {
  std::swap(all[shuffler() % all.size()], all.back());
  T taken = std::move(all.back());
  all.pop_back();
  return taken;
}

// Until every thread has returned, or stands at a barrier of the whole block.
void run_to_barrier(unsigned threads) {
  ready.resize(threads);
  std::iota(ready.begin(), ready.end(), 0);
  auto any_sleeps = [=] {
    return std::any_of(fibers, fibers + threads, [](Fiber& f) { return f.stop == ASLEEP; });
  };
  while (!ready.empty() || any_sleeps()) {
    if (ready.empty() || (!put_off.empty() && shuffler() % 1024 == 0)) {
      require(!put_off.empty(), "no thread waits for what never comes");
      take_any(put_off)();
    } else if (unsigned thread = take_any(ready); resume(thread) == YIELDED) {
      ready.push_back(thread);
    }
  }
}

void run_block(unsigned threads) {
  std::memset(kernel->shared_begin, 0xcd, kernel->shared_end - kernel->shared_begin);
  std::memset(dynamic_begin, 0xcd, dynamic_bytes);
  do {
    run_to_barrier(threads);
    require(
        std::all_of(fibers, fibers + threads, [](Fiber& f) { return f.stop == fibers[0].stop; }),
        "all threads of a block reach the same barriers");
  } while (fibers[0].stop != RETURNED);
  require(put_off.empty(), "a block waits for its copies");
  for (NamedBarrier& barrier : named_barriers)
    require(barrier.arrived == 0, "a block leaves no named barrier half full");
  end_copies();
  end_products();
}

// It ends within its alignment of a page that cannot be touched.
void place_dynamic_memory(unsigned bytes) {
  constexpr size_t ROOM = 256 << 10;
  static void* const all = mmap(nullptr, 2 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  static const bool is_mapped = mprotect(all, ROOM, PROT_READ | PROT_WRITE) == 0;
  require(is_mapped, "the host has room to simulate shared memory");
  dynamic_begin = static_cast<char*>(all) + (ROOM - bytes) / 1024 * 1024;
  dynamic_bytes = bytes;
}

// Whether this thread was the last.
bool arrive_at(unsigned name, unsigned threads) {
  require(name >= 1 && name < 16 && threads % WARP == 0, "a named barrier is for whole warps");
  NamedBarrier& barrier = named_barriers[name];
  require(barrier.arrived == 0 || barrier.threads == threads, "threads agree on a barrier's size");
  barrier.threads = threads;
  barrier.arrived = (barrier.arrived + 1) % threads;
  if (barrier.arrived == 0) barrier.waiting.wake();
  return barrier.arrived == 0;
}

}  // namespace

unsigned this_thread() { return running - fibers; }

void Sleepers::join() {
  threads.push_back(this_thread());
  pause_thread(ASLEEP);
}

void Sleepers::wake() {
  ready.insert(ready.end(), threads.begin(), threads.end());
  threads.clear();
}

void later(std::function<void()> work) { put_off.push_back(std::move(work)); }

void meet_warp(void* own, void (*act)(void* const*)) {
  Meeting& meeting = meetings[this_thread() / WARP];
  require(meeting.early.threads.empty() || meeting.act == act,
          "all lanes of a warp reach the same collective instruction");
  meeting.act = act;
  meeting.lanes[this_thread() % WARP] = own;
  if (meeting.early.threads.size() < WARP - 1) return meeting.early.join();
  act(meeting.lanes);
  meeting.early.wake();
}

void named_barrier_arrive(unsigned name, unsigned threads) {
  __syncwarp();
  arrive_at(name, threads);
}

void named_barrier_sync(unsigned name, unsigned threads) {
  __syncwarp();
  if (!arrive_at(name, threads)) named_barriers[name].waiting.join();
}

char* dynamic_shared() { return dynamic_begin; }

unsigned shared_address(const void* place) {
  const char* byte = static_cast<const char*>(place);
  if (byte >= kernel->shared_begin && byte < kernel->shared_end) return byte - kernel->shared_begin;
  require(byte >= dynamic_begin && byte <= dynamic_begin + dynamic_bytes, "a place is shared");
  return DYNAMIC_ADDRESS + (byte - dynamic_begin);
}

char* shared_bytes(unsigned address, unsigned bytes) {
  bool is_static = address < DYNAMIC_ADDRESS;
  size_t offset = is_static ? address : address - DYNAMIC_ADDRESS;
  size_t size = is_static ? kernel->shared_end - kernel->shared_begin : dynamic_bytes;
  require(address % bytes == 0 && offset + bytes <= size,
          "an instruction's shared memory is aligned, and in bounds");
  return (is_static ? kernel->shared_begin : dynamic_begin) + offset;
}

void run_grid(const Kernel& launched, unsigned blocks, unsigned threads, unsigned shared_bytes,
              const std::string& its_parameter) {
  alignas(128) static char aligned[4096];
  its_parameter.copy(aligned, sizeof aligned);
  kernel = &launched;
  parameter = aligned;
  *kernel->pause = pause_thread;
  place_dynamic_memory(shared_bytes);
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), shuffler);
  for (unsigned block : order) {
    kernel->block_place->x = block;
    run_block(threads);
  }
}
