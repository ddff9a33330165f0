// The instructions of sm_80 and later that CUDA C++ has no name for without headers. It follows
// cuda.cuh. Any other compiler must bring its own, as the simulated driver does.

#ifdef __CUDA_ARCH__

// The memory that the launch asked for. It is aligned to 1024 bytes.
FN char* dynamic_shared() {
  extern __shared__ __align__(1024) char dynamic_bytes[];
  return dynamic_bytes;
}

// How instructions name a place in shared memory.
FN u32 shared_address(const void* place) { return u32(__cvta_generic_to_shared(place)); }

// Starts to copy 16 aligned bytes, or to write zeros in their place.
FN void cp_async_16(u32 to, u64 from, bool is_read) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(is_read ? 16u : 0u)
               : "memory");
}

// Makes a group of the copies that this thread has started since the last.
FN void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the last `PENDING`.
template <u32 PENDING>
FN void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Loads four matrices of 8 by 8 halves. Lane `8m + r` names row `r` of matrix `m`, and lane `l`
// gets columns `2 (l % 4)` and the next of row `l / 4`, of each matrix or of its transpose.
template <bool TRANSPOSED>
FN void ldmatrix_x4(u32* words, u32 row) {
#define LDMATRIX(form)                                                                 \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])        \
               : "r"(row)                                                              \
               : "memory")
  if constexpr (TRANSPOSED) {
    LDMATRIX(".trans");
  } else {
    LDMATRIX("");
  }
#undef LDMATRIX
}

// Likewise for two.
template <bool TRANSPOSED>
FN void ldmatrix_x2(u32* words, u32 row) {
#define LDMATRIX(form)                                                           \
  asm volatile("ldmatrix.sync.aligned.m8n8.x2" form ".shared.b16 {%0,%1}, [%2];" \
               : "=r"(words[0]), "=r"(words[1])                                  \
               : "r"(row)                                                        \
               : "memory")
  if constexpr (TRANSPOSED) {
    LDMATRIX(".trans");
  } else {
    LDMATRIX("");
  }
#undef LDMATRIX
}

// `d += a * b` for a warp, with `a` 16 by 16 and `b` 16 by 8. With `g = lane / 4` and
// `c = 2 (lane % 4)`, a lane holds these elements, and those one further along `c`:
//   a[i]: row g + 8 (i % 2), column c + 8 (i / 2)
//   b[i]: row c + 8i, column g
//   d[2i]: row g + 8i, column c
template <bool IS_BF16>
FN void mma_m16n8k16(f32* d, const u32* a, const u32* b) {
#define MMA(type)                                                           \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (IS_BF16) {
    MMA("bf16");
  } else {
    MMA("f16");
  }
#undef MMA
}

// Two numbers in one word, each rounded to nearest even.
template <bool IS_BF16>
FN u32 pack_pair(f32 low, f32 high) {
  u32 pair;
  if constexpr (IS_BF16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Within 2 units in the last place, and zero in place of a subnormal result.
FN f32 exp2_approx(f32 x) {
  f32 power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

#endif
