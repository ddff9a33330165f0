// A convoy is the waiting rows that have one route. Once every row is in one, the walk goes only to
// the rounds and tiles in which a convoy meets a free slot. So a round costs no more for a key that
// is in every row.

// A hash table of convoys, an entry for each thread: | one of its rows + 1 | the complement of the
// first tile that may have one | the last tile that may | unused |
SHARED u32 convoys[4u * THREADS];
#define FIRST_TILE 1u
#define LAST_TILE 2u

// Set once a row has found no entry.
SHARED u32 is_crowded;
#define CONVOY_PROBES 16u

FN void join_convoy(Buckets buckets, Route route, u32 row) {
  u64 hash = ((u64(route.stride) << 32) | route.start) * CELL_MULTIPLIER;
  u32 home = multiply_high(u32(hash >> 32), THREADS);
  for (u32 probe = 0u; probe < CONVOY_PROBES; ++probe) {
    u32 at = 4u * ((home + probe) % THREADS), member = shared_swap(convoys[at], 0u, row + 1u);
    Route theirs = route;
    if (member != 0u) theirs = route_of(buckets, member - 1u);
    if (theirs.start == route.start && theirs.stride == route.stride) {
      shared_max(convoys[at + FIRST_TILE], ~(row / THREADS));
      shared_max(convoys[at + LAST_TILE], row / THREADS);
      return;
    }
  }
  shared_or(is_crowded, 1u);
}

// A stop is a number of rounds ahead, above a tile.
#define TILE_BITS 25u
#define STOP_LOOKAHEAD 16u

// A stop before which this thread's convoy gets no slot, or `VACANT` if it never will. The walk has
// served the tiles before `tile` in this round.
FN u32 next_stop(Buckets buckets, u32 round, u32 tile) {
  u32 at = 4u * thread_index;
  if (convoys[at] == 0u) return VACANT;
  Route route = route_of(buckets, convoys[at] - 1u);
  u32 open = 1u << STOP_LOOKAHEAD;
  UNROLLED(i, STOP_LOOKAHEAD) {
    open |= u32(fresh_fill_of(buckets, bucket_in(buckets, route, round + i)) < buckets.size) << i;
  }
  u32 ahead = lowest_one(open), first = ~convoys[at + FIRST_TILE];
  // A bucket that still has a free slot has turned no row away.
  if (ahead == 0u) first = max(first, tile);
  convoys[at + FIRST_TILE] = ~first;
  if (first > convoys[at + LAST_TILE] || round + ahead >= route.end) return VACANT;
  return (ahead << TILE_BITS) | first;
}
