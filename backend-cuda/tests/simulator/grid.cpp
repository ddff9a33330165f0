// Runs a grid: one block at a time, with its threads as fibers, both in a shuffled order.

// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "kernel.hpp"
#include "simulator.hpp"

namespace {

// Where a thread has stopped, if not at a barrier's line.
constexpr int YIELDED = 0, RETURNED = -1;

// A fiber runs one thread of every block. It is entered once with ucontext, and after that with
// longjmp, which makes no system call.
struct Fiber {
  bool started;
  int stop;
  jmp_buf place;
  alignas(64) char stack[64 << 10];
};

Fiber fibers[1024];
Fiber* running;
jmp_buf scheduler;
const Kernel* kernel;
const void* parameter;
std::minstd_rand shuffler;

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

void run_block(unsigned threads) {
  std::memset(kernel->shared_begin, 0xcd, kernel->shared_end - kernel->shared_begin);
  std::vector<unsigned> ready;
  do {
    ready.resize(threads);
    std::iota(ready.begin(), ready.end(), 0);
    while (!ready.empty()) {
      std::swap(ready[shuffler() % ready.size()], ready.back());
      if (resume(ready.back()) != YIELDED) ready.pop_back();
    }
    require(
        std::all_of(fibers, fibers + threads, [](Fiber& f) { return f.stop == fibers[0].stop; }),
        "all threads of a block reach the same barriers");
  } while (fibers[0].stop != RETURNED);
}

}  // namespace

void run_grid(const Kernel& launched, unsigned blocks, unsigned threads,
              const void* its_parameter) {
  kernel = &launched;
  parameter = its_parameter;
  *kernel->pause = pause_thread;
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), shuffler);
  for (unsigned block : order) {
    kernel->block_place->x = block;
    run_block(threads);
  }
}
