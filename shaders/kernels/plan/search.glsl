// Core's `Search`, for each of the TILE queries of some rows of tiles. All zero is its start.
//
//   | low: u64 | kept above it: u32 | is settled: u32 | a u32 count for each digit |

#define DIGITS (1u << DIGIT_BITS)
#define SEARCH_ABOVE 8u
#define SEARCH_SETTLED 12u
#define SEARCH_COUNTS 16u
#define LEAST_VALUE (u64(1) << 32)

// `row` counts from the selection's first.
FN u64 search_at(Selection selection, u32 row, u32 query) {
  return selection.searches + SEARCH_BYTES * (u64(row) * TILE + query % TILE);
}

FN u64 value_of(Selection selection, Band band, u32 query, u32 key) {
  return ranked(load_rank(selection.bias, band.entry, band.head / selection.sharing, query, key),
                key);
}
