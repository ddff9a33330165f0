// What makes a portable kernel CUDA C++. vulkan.glsl defines the same names, and explains them.

#define FN __device__ __forceinline__
#define INOUT(T) T&
#define SHARED __shared__
#define SHARED_ALIGNED __shared__ __attribute__((aligned(16)))
#define UNROLLED(i, count) _Pragma("unroll") for (u32 i = 0u; i < (count); ++i)
#define ROLLED _Pragma("unroll 1")
#define SPECIALIZED(id, name, value) [[maybe_unused]] const u32 name = value;

using u32 = unsigned;
using i32 = int;
using f32 = float;
using u64 = unsigned long long;
using i64 = long long;

template <typename T, u32 N>
struct alignas(N * sizeof(T)) Vector {
  T lanes[N];

  Vector() = default;
  FN explicit Vector(T all) {
    UNROLLED(i, N) lanes[i] = all;
  }
  FN T& operator[](u32 i) { return lanes[i]; }
  FN T operator[](u32 i) const { return lanes[i]; }
};
using u32x2 = Vector<u32, 2>;
using u32x4 = Vector<u32, 4>;
using f32x4 = Vector<f32, 4>;

// The launch

#define INLINE_ARGUMENTS(T) \
  struct Launch {           \
    Header header;          \
    T arguments;            \
  };
#define INLINE_ARGS launch.arguments
#define POINTED_ARGUMENTS INLINE_ARGUMENTS
#define POINTED_ARGS INLINE_ARGS

#define thread_index u32(threadIdx.x)
#define group_index (launch.header.first_group + u32(blockIdx.x))
#define pass_index u32(launch.header.pass)
#define barrier __syncthreads
#define global_barrier __syncthreads

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS) entry(const Launch launch)

// Global memory

template <typename T>
FN T load(u64 at) {
  return *reinterpret_cast<const T*>(at);
}
template <typename T>
FN void store(u64 at, T value) {
  *reinterpret_cast<T*>(at) = value;
}

FN u32 load_u8(u64 at) { return load<unsigned char>(at); }
FN u32 load_u16(u64 at) { return load<unsigned short>(at); }
FN u32 load_u32(u64 at) { return load<u32>(at); }
FN u32 load_half_or_word(u64 at, bool is_word) { return is_word ? load_u32(at) : load_u16(at); }
FN u64 load_u64(u64 at) { return load<u64>(at); }
FN u32x2 load_u32x2(u64 at) { return load<u32x2>(at); }
FN u32x4 load_u32x4(u64 at) { return load<u32x4>(at); }
FN u32 load_fresh(u64 at) { return *reinterpret_cast<const volatile u32*>(at); }
FN u32x4 load_fresh_u32x4(u64 at) {
  u32x4 words;
#ifdef __CUDA_ARCH__
  asm volatile("ld.volatile.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(at)
               : "memory");
#else
  UNROLLED(i, 4u) words[i] = load_fresh(at + 4u * i);
#endif
  return words;
}
FN void store_u8(u64 at, u32 value) { store<unsigned char>(at, value); }
FN void store_u16(u64 at, u32 value) { store<unsigned short>(at, value); }
FN void store_u32(u64 at, u32 value) { store(at, value); }
FN void store_u64(u64 at, u64 value) { store(at, value); }
FN void store_u32x4(u64 at, u32x4 value) { store(at, value); }

FN void store_flags(u64 at, u32 count, bool flag) {
  if (thread_index < count) store<unsigned char>(at + thread_index, flag);
}

FN u32* word_at(u64 at) { return reinterpret_cast<u32*>(at); }
FN u32 atomic_add(u64 at, u32 value) { return atomicAdd(word_at(at), value); }
FN void atomic_or(u64 at, u32 value) { atomicOr(word_at(at), value); }
FN u32 atomic_max(u64 at, u32 value) { return atomicMax(word_at(at), value); }
FN u32 compare_swap(u64 at, u32 old, u32 value) { return atomicCAS(word_at(at), old, value); }
#define shared_add(place, value) atomicAdd(&(place), value)
#define shared_or(place, value) atomicOr(&(place), value)
#define shared_max(place, value) atomicMax(&(place), value)
#define shared_swap(place, old, value) atomicCAS(&(place), old, value)

// Arithmetic

// Both sides must have one type, since C++ and GLSL would convert a mix differently.
template <typename T>
FN T lesser(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
FN T greater(T a, T b) {
  return a < b ? b : a;
}
#define min lesser
#define max greater
#define clamp(x, low, high) min(max(x, low), high)
#define fma fmaf
#define exp2 exp2f
#define log2 log2f

FN u32 count_ones(u32 bits) { return __popc(bits); }
FN u32 lowest_one(u32 bits) { return __ffs(bits) - 1; }
FN u32 highest_one(u32 bits) { return 31 - __clz(bits); }
FN u32 multiply_high(u32 a, u32 b) { return u32((u64(a) * u64(b)) >> 32); }
FN u32 bits_of(f32 value) { return __float_as_uint(value); }
FN f32 f32_from_bits(u32 bits) { return __uint_as_float(bits); }

FN f32 f32_from_f16(u32 bits) {
  unsigned short narrow = bits;
#ifdef __CUDA_ARCH__
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(narrow));
  return value;
#else
  return __builtin_bit_cast(_Float16, narrow);
#endif
}
