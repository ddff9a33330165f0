// Runs a window of rounds at once. Rows bid for the free slots of each bucket on their routes; a
// slot keeps the best bid that it has seen, and the thread carries the other on to the next slot,
// and from the last slot to its row's next bucket. Buckets and rows alike prefer the earlier round,
// so only one outcome leaves no better pairing of a row and a slot: that of the rounds, whichever
// thread is first.
//
// Every step is an atomic on one word, and no word goes back to an earlier value, so no order
// between words is needed, and a stale read costs only an atomic.

// What a word holds. If it holds nothing yet and `claims` is set, it is first offered `value`.
FN u32 settle(u64 at, u32 value, bool claims) {
  u32 seen = load_fresh(at);
  if (seen != 0u || !claims) return seen;
  seen = compare_swap(at, 0u, value);
  return seen == 0u ? value : seen;
}

// A slot's cell. Unless it `claims` one, that is `VACANT` if the slot has had no bid. Each cell
// that is claimed ends with a row of its own, so there are always some left.
FN u32 find_cell(Cells cells, u32 bucket, u32 slot, bool claims) {
  u64 hash = ((u64(bucket) << 5) | slot) * CELL_MULTIPLIER;
  hash = (hash ^ (hash >> 32)) * CELL_MULTIPLIER;
  for (u32 cell = multiply_high(u32(hash >> 32), cells.count);;
       cell = cell + 1u == cells.count ? 0u : cell + 1u) {
    u64 at = cell_at(cells.address, cell);
    u32 owner = settle(at, bucket + 1u, claims);
    if (owner == 0u) return VACANT;
    if (owner == bucket + 1u && settle(at + CELL_SLOT, slot + 1u, claims) == slot + 1u) return cell;
  }
}

// Whether a slot of this bucket prefers the bid that it holds, if any, to another.
FN bool beats(Buckets buckets, u32 row_bits, u32 bucket, u32 held, u32 bid) {
  if (held == 0u || !is_late(held, row_bits) || !is_late(bid, row_bits)) return held > bid;
  u32 held_round = round_at(buckets, route_of(buckets, row_of(held, row_bits)), bucket);
  u32 round = round_at(buckets, route_of(buckets, row_of(bid, row_bits)), bucket);
  return held_round == round ? held > bid : held_round < round;
}

// Leaves the better bid in the word `best`, and returns the other: zero if it held none.
FN u32 compete(Buckets buckets, u32 row_bits, u32 bucket, u64 best, u32 bid) {
  u32 held = load_fresh(best);
  while (!beats(buckets, row_bits, bucket, held, bid)) {
    if (!is_late(bid, row_bits)) return min(bid, atomic_max(best, bid));
    u32 seen = compare_swap(best, held, bid);
    if (seen == held) return held;
    held = seen;
  }
  return bid;
}

// Offers a bid to a bucket's free slots. Returns the cell that took its first bid, if any did; and
// otherwise leaves in `bid` the one that the bucket turns away.
FN u32 offer(Buckets buckets, Cells cells, u32 bucket, u32 fill, INOUT(u32) bid) {
  if (fill + 2u < buckets.size) {
    // A bid that the last slot would turn away need not try the others.
    u32 last = find_cell(cells, bucket, buckets.size - 1u, false);
    u32 held = last == VACANT ? 0u : load_fresh(cell_at(cells.address, last) + CELL_BID);
    if (beats(buckets, cells.row_bits, bucket, held, bid)) return VACANT;
  }
  for (u32 slot = fill; slot < buckets.size; ++slot) {
    u32 cell = find_cell(cells, bucket, slot, true);
    bid = compete(buckets, cells.row_bits, bucket, cell_at(cells.address, cell) + CELL_BID, bid);
    if (bid == 0u) return cell;
  }
  return VACANT;
}

// A row that has come this far will likely go much further.
#define FAR_ROUND 32u
#define LOOKAHEAD 16u

// How many buckets are full from this round on, up to `LOOKAHEAD`. Their loads overlap.
FN u32 full_run(Buckets buckets, Route route, u32 round) {
  u32 open = 1u << LOOKAHEAD;
  UNROLLED(i, LOOKAHEAD) {
    open |= u32(fill_of(buckets, bucket_in(buckets, route, round + i)) < buckets.size) << i;
  }
  return lowest_one(open);
}

KERNEL {
  if (own_index >= list_length(args.list)) return;
  u64 entry = entry_at(args.list, own_index);
  u32 row = load_u32(entry), row_bits = args.cells.row_bits;
  if (row == VACANT) return;
  Route route = route_of(args.buckets, row);
  u32 round = args.first_round, cell = VACANT;
  // A bid that is turned away is no earlier than the one that came, so the round only rises.
  while (cell == VACANT && round < route.end) {
    if (round >= args.end_round) {
      store_u32(entry_at(args.next_list, u64(atomic_add(args.next_list, 1u))), row);
      break;
    }
    u32 bucket = bucket_in(args.buckets, route, round), fill = fill_of(args.buckets, bucket);
    if (fill < args.buckets.size) {
      u32 bid = bid_of(round - args.first_round, row, row_bits);
      cell = offer(args.buckets, args.cells, bucket, fill, bid);
      if (cell == VACANT && row_of(bid, row_bits) != row) {
        row = row_of(bid, row_bits);
        route = route_of(args.buckets, row);
        round = round_at(args.buckets, route, bucket);
      }
    } else if (round >= FAR_ROUND) {
      round += full_run(args.buckets, route, round + 1u);
    }
    ++round;
  }
  store_u32(entry, cell);
}
