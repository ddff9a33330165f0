// The instructions of sm_90a. Any other compiler must bring its own, as the simulated driver does.
// Places in shared memory are given by `shared_address`.

// What the driver makes for TMA: four axes, cut into boxes of 64 rows of 64 elements.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Describes a matrix to wgmma: rows of 128 bytes under the swizzle, in groups of 8 that follow one
// another. `panel_bytes` leads to the next 64 columns, and matters only to a transposed operand.
FN u64 descriptor(u32 at, u32 panel_bytes) {
  return (at & 0x3ffffu) >> 4 | u64(panel_bytes >> 4) << 16 | u64(1024u >> 4) << 32 | u64(1) << 62;
}

// That of the matrix which starts so many bytes on.
FN u64 advanced(u64 descriptor, u32 bytes) {
  return descriptor >> 32 << 32 | (u32(descriptor) + (bytes >> 4));
}

// Where the swizzle puts a row's `chunk`, of 8 that have 16 bytes each.
FN u32 swizzled(u32 row, u32 chunk) { return 128u * row + 16u * (chunk ^ row % 8u); }

#ifdef __CUDA_ARCH__

// Barriers

FN void named_barrier_sync(u32 name, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

FN void named_barrier_arrive(u32 name, u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

FN void mbarrier_init(u32 at, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(arrivals) : "memory");
}

FN void mbarrier_arrive(u32 at) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory");
}

// Also keeps the phase open until TMA has brought this many bytes.
FN void mbarrier_arrive_expecting(u32 at, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes)
               : "memory");
}

// Waits until the phase of this parity has ended. A new mbarrier counts as having ended an odd one.
FN void mbarrier_wait(u32 at, u32 parity) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "@!done bra AGAIN; }" ::"r"(at),
      "r"(parity)
      : "memory");
}

// Copies

// Keeps the phase open until this thread's earlier `cp_async_16` are done. It is not an arrival.
FN void cp_async_hold(u32 mbarrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(mbarrier) : "memory");
}

// Starts to copy a box. What lies outside the tensor is zeros.
FN void tma_load(u32 to, const TensorMap* map, u32 x, u32 y, u32 z, u32 w, u32 mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(mbarrier)
      : "memory");
}

// Lets TMA and wgmma see what threads have written to shared memory.
FN void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Registers, which a warpgroup may give to the others

template <u32 COUNT>
FN void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <u32 COUNT>
FN void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Keeps the compiler from moving their uses across this point, since products use them unseen.
template <u32 N>
FN void pin_registers(f32 (&all)[N]) {
  UNROLLED(i, N) asm volatile("" : "+f"(all[i])::"memory");
}

// Products of a warpgroup: 64 rows, 64 or 128 columns and 16 terms. Each warp has 16 rows, which
// its lanes hold as for `mma_m16n8k16`: `d + 4j` is columns `8j` to `8j + 7`.

FN void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FN void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all committed groups but the last `PENDING`.
template <u32 PENDING>
FN void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

#define SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_N64 SUMS_16(0), SUMS_16(16)
#define SUMS_N128 SUMS_N64, SUMS_16(32), SUMS_16(48)
#define PLACES_N64                                                         \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define PLACES_N128                                                                  \
  PLACES_N64                                                                         \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_OF(type, n, before, after, ...)                                             \
  asm volatile("{" before "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
               " {" PLACES_N##n "}, " after "; }"                                         \
               : SUMS_N##n                                                                \
               : __VA_ARGS__)
#define WGMMA(...)                 \
  if constexpr (IS_BF16) {         \
    WGMMA_OF("bf16", __VA_ARGS__); \
  } else {                         \
    WGMMA_OF("f16", __VA_ARGS__);  \
  }

// Starts `d = a * b`, or `d += a * b`. The terms lie along the rows of both `a` and `b`.
template <bool IS_BF16, u32 COLUMNS>
FN void wgmma_from_shared(f32* d, u64 a, u64 b, bool adds) {
  static_assert(COLUMNS == 64u || COLUMNS == 128u);
#define INPUTS "l"(a), "l"(b), "r"(u32(adds))
  if constexpr (COLUMNS == 64u) {
    WGMMA(64, ".reg .pred p; setp.ne.b32 p, %34, 0;", "%32, %33, p, 1, 1, 0, 0", INPUTS)
  } else {
    WGMMA(128, ".reg .pred p; setp.ne.b32 p, %66, 0;", "%64, %65, p, 1, 1, 0, 0", INPUTS)
  }
#undef INPUTS
}

// Starts `d += a * b`, where `b` has a row for each term.
template <bool IS_BF16, u32 COLUMNS>
FN void wgmma_from_registers(f32* d, const u32* a, u64 b) {
  static_assert(COLUMNS == 64u || COLUMNS == 128u);
#define INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
  if constexpr (COLUMNS == 64u) {
    WGMMA(64, "", "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", INPUTS)
  } else {
    WGMMA(128, "", "{%64, %65, %66, %67}, %68, 1, 1, 1, 1", INPUTS)
  }
#undef INPUTS
}

#endif
