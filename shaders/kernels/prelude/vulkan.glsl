// What makes a portable kernel GLSL. cuda.cuh defines the same names.

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

#define u32 uint
#define i32 int
#define f32 float
#define u64 uint64_t
#define i64 int64_t
#define u32x2 uvec2
#define u32x4 uvec4
#define f32x4 vec4

#define FN
#define INOUT(T) inout T
#define SHARED shared
#define SHARED_ALIGNED shared
#define UNROLLED(i, count) [[unroll]] for (u32 i = 0u; i < (count); ++i)
#define ROLLED [[dont_unroll]]
#define SPECIALIZED(id, name, value) layout(constant_id = id) const u32 name = value;

// The launch

#define INLINE_ARGUMENTS(T)                      \
  layout(push_constant, scalar) uniform Launch { \
    Header header;                               \
    T arguments;                                 \
  }                                              \
  launch;
#define INLINE_ARGS launch.arguments

#define POINTED_ARGUMENTS(T)                                                                      \
  layout(buffer_reference, scalar, buffer_reference_align = 8) restrict readonly buffer Pointed { \
    T value;                                                                                      \
  };                                                                                              \
  INLINE_ARGUMENTS(Pointed)
#define POINTED_ARGS launch.arguments.value

#define thread_index gl_LocalInvocationID.x
#define group_index (launch.header.first_group + gl_WorkGroupID.x)
#define pass_index u32(launch.header.pass)

#define KERNEL                                                   \
  layout(local_size_x = THREADS) in;                             \
  void body();                                                   \
  void main() {                                                  \
    body();                                                      \
    report_cut_loops(launch.header.alarm, launch.header.rounds); \
  }                                                              \
  void body()

// Global memory. An address is aligned for what it points to.

#define POINTER(Name, T, bytes) \
  layout(buffer_reference, scalar, buffer_reference_align = bytes) buffer Name { T value; }
POINTER(ToU32, u32, 4);
POINTER(ToU64, u64, 8);
POINTER(ToU32x2, u32x2, 8);
POINTER(ToU32x4, u32x4, 16);
layout(buffer_reference, scalar, buffer_reference_align = 4) coherent buffer ToFresh { u32 value; };
layout(buffer_reference, scalar, buffer_reference_align = 16) coherent volatile buffer ToFreshX4 {
  u32x4 value;
};

// Newer lavapipes run a short branch that no invocation takes, and load from its address if all
// share that, though it be null. For them the backend sets this. It adds zero, as every launch is
// along x, but the compiler must then take each invocation's address for its own.
SPECIALIZED(100, LOADS_PER_LANE, 0u)
u64 per_lane(u64 at) { return at + LOADS_PER_LANE * thread_index * gl_WorkGroupID.y; }

u32 load_u32(u64 at) { return ToU32(per_lane(at)).value; }
u64 load_u64(u64 at) { return ToU64(per_lane(at)).value; }
u32x2 load_u32x2(u64 at) { return ToU32x2(per_lane(at)).value; }
u32x4 load_u32x4(u64 at) { return ToU32x4(per_lane(at)).value; }
void store_u32(u64 at, u32 value) { ToU32(at).value = value; }
void store_u64(u64 at, u64 value) { ToU64(at).value = value; }
void store_u32x4(u64 at, u32x4 value) { ToU32x4(at).value = value; }

// Reads past the caches that other workgroups' atomics do not reach.
u32 load_fresh(u64 at) { return ToFresh(per_lane(at)).value; }
// Likewise, and exactly once: a compiler may repeat a plain load for each use of its result.
u32x4 load_fresh_u32x4(u64 at) { return ToFreshX4(per_lane(at)).value; }

u32 atomic_add(u64 at, u32 value) { return atomicAdd(ToU32(at).value, value); }
void atomic_or(u64 at, u32 value) { atomicOr(ToU32(at).value, value); }
u32 atomic_max(u64 at, u32 value) { return atomicMax(ToU32(at).value, value); }
u32 compare_swap(u64 at, u32 old, u32 value) { return atomicCompSwap(ToU32(at).value, old, value); }
#define shared_add(place, value) atomicAdd(place, value)
#define shared_or(place, value) atomicOr(place, value)
#define shared_max(place, value) atomicMax(place, value)
#define shared_swap(place, old, value) atomicCompSwap(place, old, value)

// Bytes and halves go through the word that holds them, which lies within their allocation.

u64 word_holding(u64 at) { return at & ~u64(3); }
u32 shift_in_word(u64 at) { return 8u * (u32(at) & 3u); }
u32 load_u8(u64 at) { return (load_u32(word_holding(at)) >> shift_in_word(at)) & 0xffu; }
u32 load_u16(u64 at) { return (load_u32(word_holding(at)) >> shift_in_word(at)) & 0xffffu; }
u32 load_half_or_word(u64 at, bool is_word) {
  return (load_u32(word_holding(at)) >> shift_in_word(at)) & (is_word ? ~0u : 0xffffu);
}

// Changes only the bits in `mine`, whoever is writing the others.
void store_bits(u64 word, u32 mine, u32 value) {
  atomicAnd(ToU32(word).value, ~mine);
  atomicOr(ToU32(word).value, value);
}

void store_u8(u64 at, u32 value) {
  store_bits(word_holding(at), 0xffu << shift_in_word(at), value << shift_in_word(at));
}

void store_u16(u64 at, u32 value) {
  store_bits(word_holding(at), 0xffffu << shift_in_word(at), value << shift_in_word(at));
}

// A barrier that also orders the workgroup's use of global memory.
void global_barrier() {
  groupMemoryBarrier();
  barrier();
}

shared u32 staged_flags[THREADS];

// Thread `t` of the first `count` stores its flag at byte `at + t`. The whole workgroup calls this.
void store_flags(u64 at, u32 count, bool flag) {
  barrier();
  staged_flags[thread_index] = u32(flag);
  barrier();
  u32 skew = u32(at) & 3u;
  if (4u * thread_index >= skew + count) return;
  u32 mine = 0u, value = 0u;
  UNROLLED(byte, 4u) {
    u32 from = 4u * thread_index + byte - skew;
    if (from < count) {
      mine |= 0xffu << (8u * byte);
      value |= staged_flags[from] << (8u * byte);
    }
  }
  u64 word = word_holding(at) + 4u * thread_index;
  if (mine == ~0u) {
    store_u32(word, value);
  } else {
    store_bits(word, mine, value);
  }
}

// Some releases of lavapipe give an invocation 65,535 iterations in all, and then leave each loop
// after its first. This last loop finds that out.
void report_cut_loops(u64 alarm, u32 rounds) {
  if (alarm == u64(0)) return;
  // A compiler would fold a test of the loop's own counter.
  u32 trail = 0u;
  for (u32 left = rounds; left != 0u; --left) trail = 2u * trail + 1u;
  if (trail != (1u << rounds) - 1u) store_u32(alarm, 1u);
}

// Arithmetic

u32 count_ones(u32 bits) { return u32(bitCount(bits)); }
u32 lowest_one(u32 bits) { return u32(findLSB(bits)); }
u32 highest_one(u32 bits) { return u32(findMSB(bits)); }
u32 multiply_high(u32 a, u32 b) { return u32((u64(a) * u64(b)) >> 32); }
#define bits_of floatBitsToUint
#define f32_from_bits uintBitsToFloat
f32 f32_from_f16(u32 bits) { return unpackHalf2x16(bits).x; }
