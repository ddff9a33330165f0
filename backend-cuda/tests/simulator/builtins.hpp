// The parts of CUDA C++ that the kernels use, for the host's compiler. It goes before their text.

#include "instructions.hpp"
#include "kernel.hpp"

static Index threadIdx, blockIdx;
static void (*pause_thread)(int line);

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("shared_memory")))
#define __syncthreads() pause_thread(__LINE__)

// Threads change places only where they pause, so an atomic pauses to let others get in first.
template <typename Change>
unsigned atomic(unsigned* word, Change change) {
  pause_thread(0);
  unsigned old = *word;
  *word = change(old);
  return old;
}
#define ATOMIC(name, result)                                   \
  inline unsigned name(unsigned* word, unsigned value) {       \
    return atomic(word, [=](unsigned old) { return result; }); \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
inline unsigned atomicCAS(unsigned* word, unsigned expected, unsigned value) {
  return atomic(word, [=](unsigned old) { return old == expected ? value : old; });
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
extern "C" float fmaf(float, float, float) noexcept;
extern "C" float fmaxf(float, float) noexcept;
extern "C" float exp2f(float) noexcept;
extern "C" float log2f(float) noexcept;

// The linker defines these around the section, which this byte keeps from being empty.
__shared__ __attribute__((used)) char no_shared_memory;
extern "C" char __start_shared_memory[], __stop_shared_memory[];

template <auto entry, typename Parameter>
Kernel describe(void (*)(Parameter), unsigned max_threads) {
  auto thread = [](const void* parameter) { entry(*static_cast<const Parameter*>(parameter)); };
  return {thread,     sizeof(Parameter), max_threads,  __start_shared_memory, __stop_shared_memory,
          &threadIdx, &blockIdx,         &pause_thread};
}

// Goes after the kernel's text.
#define EXPORT_KERNEL \
  __attribute__((visibility("default"))) Kernel kernel = describe<entry>(entry, THREADS);
