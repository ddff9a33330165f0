// The pieces that a block visits: first the list of each side that has one, and then the tiles in
// which either of the other sides has work. Every loader takes the same walk.

class Walk {
 public:
  FN Walk(const Plan& plan, const Block& block) : plan(plan), block(block) {
    u32 first = ~0u, end = 0u;
    UNROLLED(side, 2u) {
      Row row = {};
      if (is_walked(side)) row = load_row(plan, plan_row(side));
      listed[side] = row.listed;
      if (row.listed == 0u && row.first < row.end) {
        tiled_sides |= 1u << side;
        first = min(first, row.first);
        end = max(end, row.end);
      }
    }
    next_word = first / TILES_PER_WORD;
    end_word = (end + TILES_PER_WORD - 1u) / TILES_PER_WORD;
  }

  FN bool is_over() {
    if (listed[0] + listed[1] != 0u) return false;
    for (; (states[0] | states[1]) == 0u && next_word < end_word; ++next_word) {
      UNROLLED(side, 2u) {
        if (tiled_sides >> side & 1u)
          states[side] = load_u32(states_of(plan, plan_row(side)) + 4u * next_word);
      }
    }
    return (states[0] | states[1]) == 0u;
  }

  // Its state is that for the side whose rows this loader masks. It has no keys if the walk is
  // over.
  FN Piece take(u32 own_side) {
    if (is_over()) return {};
    if (block.pairs_heads) own_side = 0u;
    return listed[0] + listed[1] != 0u ? take_listed(own_side) : take_tile(own_side);
  }

 private:
  // Paired heads have one row of the plan, which the first side stands for.
  FN bool is_walked(u32 side) const {
    return block.side(side).rows != 0u && (side == 0u || !block.pairs_heads);
  }

  FN u64 plan_row(u32 side) const {
    return row_index(plan, block.plan_entry, block.plan_head, block.first_tile + side);
  }

  FN Piece take_listed(u32 own_side) {
    u32 side = listed[0] != 0u ? 0u : 1u;
    Row row = load_row(plan, plan_row(side));
    u32 step = (row.listed - (side == 0u ? listed[0] : listed[1])) / TILE;
    Piece piece = {};
    piece.keys = tile_length(step, row.listed);
    piece.state = side == own_side ? GATHERED : EMPTY;
    piece.list = list_place(plan, plan_row(side), step * TILE);
    piece.sure_keys = tile_length(step, row.kept_by_all);
    UNROLLED(each, 2u) listed[each] -= each == side ? piece.keys : 0u;
    return piece;
  }

  FN Piece take_tile(u32 own_side) {
    u32 shift = lowest_one(states[0] | states[1]) & ~1u;
    Piece piece = {};
    piece.key_tile = (next_word - 1u) * TILES_PER_WORD + shift / 2u;
    piece.keys = tile_length(piece.key_tile, block.bounds.keys);
    piece.state = (own_side == 0u ? states[0] : states[1]) >> shift & 3u;
    UNROLLED(side, 2u) states[side] &= ~(3u << shift);
    return piece;
  }

  const Plan& plan;
  const Block& block;
  // What is left of each side: keys of its list, and tiles in the word before `next_word`.
  u32 listed[2];
  u32 states[2] = {};
  // A bit for each side that goes by its tiles.
  u32 tiled_sides = 0u;
  u32 next_word;
  u32 end_word;
};

FN u32 key_in(const Piece& piece, u32 place) {
  return piece.list != NONE ? load_u32(piece.list + 4u * place) : piece.key_tile * TILE + place;
}
