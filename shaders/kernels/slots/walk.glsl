// Runs rounds as they are defined. Within one, rows take slots in row order, so a single workgroup
// can serve one tile of them after another, a row for each thread. A step serves at most one tile,
// and passes over those that have nothing to do.

// The progress: | a list's length, zero at the end | unused | `Place` | `is_crowded` | `convoys` |
#define PLACE_AT 16u
#define CONVOYS_AT 32u

// Where the walk goes on. Every thread has the same.
struct Place {
  u32 round;
  u32 tile;
  bool has_convoys;
};

SHARED u32 greatest;

// The least of all the threads' numbers. The whole workgroup calls this.
FN u32 least_of(u32 mine) {
  barrier();
  if (thread_index == 0u) greatest = 0u;
  barrier();
  if (mine != VACANT) shared_max(greatest, ~mine);
  barrier();
  return ~greatest;
}

// The first tile that has a waiting row, of as many as there are threads; or else `VACANT`.
FN u32 find_tile(u64 done, u32 first, u32 tiles) {
  u32 tile = first + thread_index, all = ~0u;
  if (tile < tiles) {
    UNROLLED(i, THREADS / 32u) all &= load_fresh(word_of_bit(done, tile * THREADS + 32u * i));
  }
  return least_of(all == ~0u ? VACANT : tile);
}

// The bucket that each thread's row tries, or `VACANT`.
SHARED u32 wanted[THREADS];

// Gives the rows of a tile their turns in a round. The whole workgroup calls this.
FN void serve(Walk walk, u64 done, Place place) {
  u32 row = place.tile * THREADS + thread_index, bucket = VACANT, slot = walk.buckets.size;
  bool is_clear = ((load_fresh(word_of_bit(done, row)) >> (row % 32u)) & 1u) == 0u;
  bool waits = is_clear && row < walk.rows, may_join = !place.has_convoys && is_crowded == 0u;
  Route route;
  route.start = route.stride = route.end = 0u;
  if (waits) {
    route = route_of(walk.buckets, row);
    bucket = bucket_in(walk.buckets, route, place.round);
    slot = fresh_fill_of(walk.buckets, bucket);
  }
  wanted[thread_index] = bucket;
  global_barrier();
  if (slot < walk.buckets.size) {
    UNROLLED(i, THREADS - 1u) slot += u32(wanted[i] == bucket) & u32(i < thread_index);
  }
  if (slot < walk.buckets.size) {
    give(walk.outputs, walk.buckets.fill, walk.occupancy, u64(row), bucket, slot);
  }
  if (slot < walk.buckets.size || place.round + 1u >= route.end) {
    if (is_clear) set_bit(done, row);
  } else if (may_join) {
    join_convoy(walk.buckets, route, row);
  }
  global_barrier();
}

// Convoys take over if the round has put every row that it turned away in one. With no such row,
// they end the walk. The whole workgroup calls this.
FN void end_round(INOUT(Place) place) {
  place.round += 1u;
  place.tile = 0u;
  place.has_convoys = is_crowded == 0u;
  barrier();
  if (!place.has_convoys) {
    UNROLLED(i, 4u) convoys[4u * thread_index + i] = 0u;
    if (thread_index == 0u) is_crowded = 0u;
  }
}

KERNEL {
  if (list_length(args.progress) == u64(0)) return;
  u64 done = args.progress + PROGRESS_BYTES;
  u64 own_convoy = args.progress + CONVOYS_AT + 16u * thread_index;
  u32 tiles = (args.rows - 1u) / THREADS + 1u;

  // Go on from the last launch.
  u32x4 words = load_u32x4(own_convoy);
  UNROLLED(i, 4u) convoys[4u * thread_index + i] = words[i];
  words = load_u32x4(args.progress + PLACE_AT);
  Place place;
  place.round = words[0];
  place.tile = words[1];
  place.has_convoys = words[2] != 0u;
  if (thread_index == 0u) is_crowded = words[3];

  for (u64 step = u64(0); step < args.steps; ++step) {
    if (place.has_convoys) {
      u32 stop = least_of(next_stop(args.buckets, place.round, place.tile));
      place.round = stop == VACANT ? args.max_probes : place.round + (stop >> TILE_BITS);
      place.tile = stop % (1u << TILE_BITS);
    }
    if (place.round >= args.max_probes) break;
    u32 tile = find_tile(done, place.tile, tiles);
    if (tile == VACANT) {
      place.tile += THREADS;
    } else {
      place.tile = tile;
      serve(args, done, place);
      place.tile += 1u;
    }
    if (!place.has_convoys && place.tile >= tiles) end_round(place);
  }

  // Leave the place for the next.
  global_barrier();
  UNROLLED(i, 4u) store_u32(own_convoy + 4u * i, convoys[4u * thread_index + i]);
  if (thread_index != 0u) return;
  words[0] = place.round;
  words[1] = place.tile;
  words[2] = u32(place.has_convoys);
  words[3] = is_crowded;
  store_u32x4(args.progress + PLACE_AT, words);
  if (place.round >= args.max_probes) store_u64(args.progress, u64(0));
}
