// What a block works on, and what its warpgroups share.
//
// A block has two sides. Each is one of the plan's tiles of queries, in one head, and has a
// warpgroup to compute it. A third warpgroup loads the keys of both, a step at a time. A step has
// one or two pieces, and a piece is a tile of keys or 64 keys of a list.
//
// TYPE is that of Q, K and V. WIDTH is at least the features of each, and the rest are zeros.
// IS_RICH adds the code for a softcap, ALiBi and a bias per pair, which takes long to compile.

static_assert(TILE == 64u && THREADS == 384u && WIDTH % 64u == 0u);

constexpr u32 WARPGROUP = 128u;
constexpr bool IS_BF16 = TYPE != F16;
// The sums of the widest heads leave registers for the scores of one piece only.
constexpr u32 PIECES = WIDTH <= 128u ? 2u : 1u;
constexpr u32 STEP_KEYS = PIECES * TILE;

// As in src/hopper.rs.
struct Parameter {
  TensorMap k_map;
  TensorMap v_map;
  OwnForward own;
  // Whether the two maps are set.
  u32 has_maps;
  // Whether the sides are two heads with one mask, or else two tiles of one head.
  u32 pairs_heads;
};

// Rows of WIDTH elements, in swizzled panels of 64.
template <u32 ROWS>
struct alignas(1024) Operand {
  static constexpr u32 PANEL_BYTES = 128u * ROWS;
  char panels[WIDTH / 64u][PANEL_BYTES];
};

// A bit for each key of a step.
using KeyBits = Vector<u32, 2u * PIECES>;

// What the loaders say about a step.
struct Notes {
  // For the rows of both sides.
  KeyBits kept[2u * TILE];
  // The keys whose page is out of range.
  KeyBits lost;
  // The keys whose row of V is not finite. Only a careful sweep sets this.
  KeyBits tainted;
  // Each key's number in its sequence, and its bias in each side if all queries have the same.
  alignas(8) u32 keys[STEP_KEYS];
  alignas(8) f32 key_bias[2][STEP_KEYS];
  // Whether a side has any pair that is not kept.
  u32 is_masked[2];
  // Whether threads bring any of its operands, and not TMA alone.
  u32 is_gathered;
  u32 is_last;
};

// The mbarriers of two buffers, which steps take in turn.
struct Ring {
  u64 filled[2];
  u64 freed[2];

  FN void init() {
    UNROLLED(i, 2u) {
      mbarrier_init(shared_address(&filled[i]), WARPGROUP);
      mbarrier_init(shared_address(&freed[i]), 2u * WARPGROUP / 32u);
    }
  }

  // Waits for the step's buffer to be free, and gives the mbarrier at which every loader arrives.
  FN u32 begin_filling(u32 step) {
    mbarrier_wait(shared_address(&freed[step % 2u]), (step / 2u + 1u) % 2u);
    return shared_address(&filled[step % 2u]);
  }

  FN void wait_until_filled(u32 step) {
    mbarrier_wait(shared_address(&filled[step % 2u]), step / 2u % 2u);
  }

  FN void release(u32 step) {
    if (thread_index % 32u == 0u) mbarrier_arrive(shared_address(&freed[step % 2u]));
  }
};

struct Shared {
  Operand<2u * TILE> q;
  Operand<STEP_KEYS> k[2];
  Operand<STEP_KEYS> v[2];
  // A step's notes come with its K. They are written once the V of four steps before is free, and
  // so when that step's have been read.
  Notes notes[4];
  Ring k_ring;
  Ring v_ring;
  // Whether any output is not finite.
  u32 is_spoiled;
};

// What src/hopper.rs asks for.
static_assert(sizeof(Shared) <= 2u * WIDTH * (2u * TILE + 4u * STEP_KEYS) + 16384u);

FN Shared& shared() { return *reinterpret_cast<Shared*>(dynamic_shared()); }

FN Notes& notes_of(u32 step) { return shared().notes[step % 4u]; }

// The named barriers. `TURN + side` lets that side start its products.
enum : u32 { TURN = 1u, AMONG_LOADERS = 3u, SWEEP_END = 4u };

struct Side {
  u32 head;
  u32 query_tile;
  // The queries that lie within the length.
  u32 rows;
};

struct Block {
  Bounds bounds;
  u32 entry;
  u32 kv_head;
  u32 plan_entry;
  u32 plan_head;
  u32 first_head;
  u32 first_tile;
  bool pairs_heads;

  FN Side side(u32 number) const {
    u32 tile = first_tile + (pairs_heads ? 0u : number);
    return {first_head + (pairs_heads ? number : 0u), tile, tile_length(tile, bounds.queries)};
  }
};

// Blocks that read the same keys are adjacent, so that they find them in the cache. The last
// queries go first, since under a causal mask they take longest.
FN Block find_block(const Parameter& parameter) {
  const OwnForward& own = parameter.own;
  const Plan& plan = own.call.plan;
  Block block;
  block.pairs_heads = parameter.pairs_heads != 0u;
  u32 own_heads = block.pairs_heads ? 2u : 1u, own_tiles = 2u / own_heads;
  u32 across = own.call.heads_per_kv / own_heads, kv_heads = own.heads / own.call.heads_per_kv;
  u32 down = (plan.query_tiles + own_tiles - 1u) / own_tiles, plane = blockIdx.x / across / down;

  block.entry = plane / kv_heads;
  block.kv_head = plane % kv_heads;
  block.first_head = block.kv_head * own.call.heads_per_kv + blockIdx.x % across * own_heads;
  block.first_tile = (down - 1u - blockIdx.x / across % down) * own_tiles;
  block.plan_entry = plan.shape.batch == u64(1) ? 0u : block.entry;
  block.plan_head = block.first_head / (own.heads / u32(plan.shape.heads));
  block.bounds = load_bounds(plan, block.plan_entry);
  return block;
}

FN bool has_key_bias(const Scoring& scoring) {
  return is_present(scoring.bias) && scoring.bias.strides[2] == i64(0);
}

// Called by all threads after a sweep. Tells whether a careful one must follow.
FN bool needs_care(bool was_careful) {
  __syncwarp();
  named_barrier_sync(SWEEP_END, THREADS);
  return !was_careful && shared().is_spoiled != 0u;
}
