// A list of rows is its length as a `u64`, and then a word for each row, in any order.

// An entry that holds nothing.
#define VACANT (~0u)

FN u64 list_length(u64 list) { return load_u64(list); }
FN u64 entry_at(u64 list, u64 index) { return list + 8u + 4u * index; }

// In place of a list there may be a bit for each row, set if it does not wait.
FN u64 word_of_bit(u64 bits, u32 row) { return bits + 4u * (row / 32u); }
FN void set_bit(u64 bits, u32 row) { atomic_or(word_of_bit(bits, row), 1u << (row % 32u)); }

// A cell stands for one slot: | its bucket + 1 | its slot + 1 | the best bid for it | unused |
FN u64 cell_at(u64 cells, u32 cell) { return cells + u64(cell) * CELL_BYTES; }
#define CELL_SLOT 4u
#define CELL_BID 8u

// A bid is the complement of a round, counted within the window, above a row. So the greater bid is
// the one that the rounds would serve first, and none is zero. The exception is a pair of *late*
// bids, whose rounds are too high to be told apart.
FN u32 late_round(u32 row_bits) { return min(255u, u32(u64(~0u) >> row_bits)); }
FN u32 bid_of(u32 round, u32 row, u32 row_bits) {
  return ~(u32(u64(min(round, late_round(row_bits))) << row_bits) | row);
}
FN bool is_late(u32 bid, u32 row_bits) {
  return u32(u64(~bid) >> row_bits) == late_round(row_bits);
}
FN u32 row_of(u32 bid, u32 row_bits) { return ~bid & (~0u >> (32u - row_bits)); }
