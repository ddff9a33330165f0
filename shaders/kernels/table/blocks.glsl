// What the passes over a chunk hand to each other. See `Block`.

// The fate of a row that does not stand in the election.
#define SETTLED (~0u)

// A seat of the election is zero, or holds a tag from a key's hash above the complement of one of
// that key's rows. Its greatest value is therefore the first row's.
#define ROW_BITS ((1u << CHUNK_BITS) - 1u)
FN u32 candidate(u32 tag, u32 row) { return (tag << CHUNK_BITS) | (ROW_BITS - row); }
FN u32 row_of(u32 seated) { return ~seated & ROW_BITS; }

FN u32 first_seat(u64 hash, u32 seats) { return multiply_high(u32(hash >> 32), seats); }
FN u32 next_seat(u32 seat, u32 seats) { return seat + 1u == seats ? 0u : seat + 1u; }

// Where the last row is to win, the election counts rows from the end. This converts either way.
FN u32 in_order(u32 row, u32 rows, bool last_wins) { return last_wins ? rows - 1u - row : row; }

FN u64 block_at(u64 summary, u32 block) { return summary + (SUMMARY_BYTES + block * BLOCK_BYTES); }

FN u64 fate_at(u64 summary, u32 row) {
  return block_at(summary, row / THREADS) + (BLOCK_FATES + 4u * (row % THREADS));
}

// The winner for a row's key, or SETTLED, as also for a row past the last.
FN u32 elected(u64 summary, u64 election, u32 rows, u32 row) {
  u32 seat = row < rows ? load_u32(fate_at(summary, row)) : SETTLED;
  return seat == SETTLED ? SETTLED : row_of(load_u32(election + 4u * seat));
}

// The winners among the first `rows` of a block.
FN u32 count_winners(u64 block, u32 rows) {
  u32x4 winners = load_u32x4(block + BLOCK_WINNERS);
  u32 count = 0u;
  UNROLLED(word, 4u) {
    u32 below = word == rows / 32u ? (1u << (rows % 32u)) - 1u : 0u;
    count += count_ones(winners[word] & (word < rows / 32u ? ~0u : below));
  }
  return count;
}
