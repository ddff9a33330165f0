// The loading warpgroup. In each step, loader `t` looks after key `t % 64` of piece `t / 64`, and
// after the mask of row `t % 64` of side `t / 64`.
//
// TMA brings a piece that is a whole tile. Any other is gathered row by row, with zeros in place of
// keys that do not exist, so nothing past a length is ever read.

#define own_half (thread_index / TILE)
#define own_place (thread_index % TILE)
#define has_own_key (thread_index < STEP_KEYS)

// A loader's key in one step.
struct Key {
  // Its page or entry, and its place there.
  u32 outer;
  u32 position;
  bool is_read;
  // Whether TMA brings its piece.
  bool is_boxed;
};

// Each warp copies the rows that its lanes name, or zeros where they name none.
template <u32 ROWS>
FN void gather(Operand<ROWS>& to, u64 own_row, u32 features, u32 mbarrier) {
  constexpr u32 CHUNKS = WIDTH / 8u;
  u32 lane = thread_index % 32u, chunk = lane % CHUNKS;
  u32 panel = shared_address(to.panels[chunk / 8u]);
#pragma unroll 4
  for (u32 source = lane / CHUNKS; source < 32u; source += 32u / CHUNKS) {
    u64 row = __shfl_sync(~0u, u32(own_row), source) |
              u64(__shfl_sync(~0u, u32(own_row >> 32), source)) << 32;
    cp_async_16(panel + swizzled(thread_index - lane + source, chunk % 8u), row + 16u * chunk,
                row != NONE && 8u * chunk < features);
  }
  cp_async_hold(mbarrier);
}

FN void load_queries(const Call& call, const Block& block) {
  Side side = block.side(own_half);
  u32 position = block.bounds.q_start + side.query_tile * TILE + own_place;
  u64 row = own_place < side.rows ? row_of(call.q, block.entry, side.head, position) : NONE;
  // They come with the first keys.
  gather(shared().q, row, call.head_size, shared_address(&shared().k_ring.filled[0]));
}

// Starts to fill a buffer of K or V, and arrives at its mbarrier.
FN void load_rows(Operand<STEP_KEYS>& to, const Tensor& tensor, const TensorMap& map, u32 features,
                  u32 head, Key key, u32 mbarrier) {
  if (key.is_boxed && own_place == 0u) {
    mbarrier_arrive_expecting(mbarrier, 2u * WIDTH * TILE);
    // An axis with no stride has one element in the map.
    u32 z = tensor.strides[1] == i64(0) ? 0u : head;
    u32 w = tensor.strides[0] == i64(0) ? 0u : key.outer;
    UNROLLED(panel, WIDTH / 64u) {
      u32 at = shared_address(to.panels[panel]) + 128u * TILE * own_half;
      tma_load(at, &map, 64u * panel, key.position, z, w, mbarrier);
    }
    return;
  }
  if (!key.is_boxed && has_own_key) {
    u64 row = key.is_read ? row_of(tensor, key.outer, head, key.position) : NONE;
    gather(to, row, features, mbarrier);
  }
  mbarrier_arrive(mbarrier);
}

// Sets a bit for each key of the step.
FN void note_keys(KeyBits& bits, bool is_set) {
  u32 word = __ballot_sync(~0u, is_set);
  if (has_own_key && thread_index % 32u == 0u) bits[thread_index / 32u] = word;
}

// Moves a key to its page. Keys whose page is out of range are masked, and a fault if any is kept.
FN void turn_to_page(const Call& call, const Block& block, Key& key, Notes& notes) {
  u64 page = 0u;
  if (key.is_read) page = load_integer(call.page_table, block.entry, key.position / call.page_size);
  note_keys(notes.lost, key.is_read && page >= call.pages);
  key = {u32(page), key.position % call.page_size, key.is_read && page < call.pages, false};

  __syncwarp();
  named_barrier_sync(AMONG_LOADERS, WARPGROUP);
  UNROLLED(word, 2u * PIECES) {
    if (notes.lost[word] == 0u) continue;
    u32& kept = notes.kept[thread_index][word];
    if ((kept & notes.lost[word]) != 0u) atomic_or(call.faults, PAGE_FAULT);
    kept &= ~notes.lost[word];
    if (own_place == 0u) notes.is_masked[own_half] = 1u;
  }
}

// Takes a step's pieces off the walk, and writes its notes. `is_gathered` is whether Q or V is,
// whatever the pieces.
FN Key note_step(const Parameter& parameter, const Block& block, Walk& walk, bool is_gathered,
                 Notes& notes) {
  const Call& call = parameter.own.call;
  Side side = block.side(own_half);
  Key key = {};
  u32 number = 0u;
  bool is_masked = side.rows < TILE;
#pragma unroll 1
  for (u32 i = 0u; i < PIECES; ++i) {
    Piece piece = walk.take(own_half);
    bool is_sure = piece.state == FULL || (piece.state == GATHERED && piece.sure_keys == TILE);
    bool is_boxed = parameter.has_maps != 0u && piece.keys == TILE && piece.list == NONE;
    is_masked |= !is_sure || piece.keys < TILE;
    is_gathered |= !is_boxed;
    bool has_keys = own_place < side.rows && piece.state != EMPTY;
#pragma unroll 1
    for (u32 word = 0u; word < 2u; ++word) {
      notes.kept[thread_index][2u * i + word] =
          has_keys ? kept_keys(call.plan, block.bounds, block.plan_entry, block.plan_head,
                               side.query_tile * TILE + own_place, piece, word)
                   : 0u;
    }
    if (i == own_half && own_place < piece.keys) {
      number = key_in(piece, own_place);
      key = {block.entry, block.bounds.kv_start + number, true, is_boxed};
    }
  }
  if (thread_index == 0u) notes.is_gathered = is_gathered;
  if (own_place == 0u) notes.is_masked[own_half] = is_masked;

  if (has_own_key) notes.keys[thread_index] = number;
  if (has_own_key && has_key_bias(call.scoring)) {
    UNROLLED(i, 2u) {
      QueryBias bias = bias_of(call.scoring, block.bounds, block.entry, block.side(i).head, 0u);
      notes.key_bias[i][thread_index] = dense_bias(call.scoring, bias, number, key.is_read);
    }
  }
  if (is_present(call.page_table)) turn_to_page(call, block, key, notes);
  return key;
}

FN bool is_finite_row(u64 row, u32 features) {
  constexpr u32 EXPONENTS = IS_BF16 ? 0x7f807f80u : 0x7c007c00u;
  constexpr u32 ONES = IS_BF16 ? 0x00800080u : 0x04000400u;
  // Only the largest exponent carries into the sign.
  u32 carries = 0u;
#pragma unroll 1
  for (u32 chunk = 0u; chunk < features / 8u; ++chunk) {
    u32x4 words = load_u32x4(row + 16u * chunk);
    UNROLLED(i, 4u) carries |= (words[i] & EXPONENTS) + ONES;
  }
  return (carries & 0x80008000u) == 0u;
}

// The key as a careful sweep loads it from V: zeros stand in for a row that is not finite.
FN Key without_taint(const Call& call, const Block& block, Key key, Notes& notes) {
  u64 row = row_of(call.v, key.outer, block.kv_head, key.position);
  bool is_tainted = key.is_read && !is_finite_row(row, call.value_size);
  note_keys(notes.tainted, is_tainted);
  return {key.outer, key.position, key.is_read && !is_tainted, false};
}

// K runs one step ahead of V, as the products do. A block with no work has one step with no keys.
FN void load_sweep(const Parameter& parameter, const Block& block, bool is_careful, u32& step) {
  const Call& call = parameter.own.call;
  Shared& memory = shared();
  Walk walk(call.plan, block);
  Key value = {};
  for (bool has_keys = true, has_values = false;; has_values = true, ++step) {
    Key previous = value;
    bool is_last = true;
    if (has_keys) {
      Notes& notes = notes_of(step);
      Key key = note_step(parameter, block, walk, is_careful || step == 0u, notes);
      is_last = walk.is_over();
      if (thread_index == 0u) notes.is_last = is_last;
      value = is_careful ? without_taint(call, block, key, notes) : key;
      load_rows(memory.k[step % 2u], call.k, parameter.k_map, call.head_size, block.kv_head, key,
                memory.k_ring.begin_filling(step));
    }
    if (has_values) {
      load_rows(memory.v[(step - 1u) % 2u], call.v, parameter.v_map, call.value_size, block.kv_head,
                previous, memory.v_ring.begin_filling(step - 1u));
    }
    if (!has_keys) return;
    has_keys = !is_last;
  }
}
