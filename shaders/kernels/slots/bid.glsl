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

// Offers a bid to a bucket's free slots. Returns the cell that took its first bid, if any did; and
// otherwise leaves in `bid` the one that the bucket turns away.
FN u32 offer(Buckets buckets, Cells cells, u32 bucket, INOUT(u32) bid) {
  u32 fill = fill_of(buckets, bucket);
  if (fill >= buckets.size) return VACANT;
  if (fill + 2u < buckets.size) {
    // A bid that the last slot would turn away need not try the others.
    u32 last = find_cell(cells, bucket, buckets.size - 1u, false);
    if (last != VACANT && load_fresh(cell_at(cells.address, last) + CELL_BID) > bid) return VACANT;
  }
  for (u32 slot = fill; slot < buckets.size; ++slot) {
    u32 cell = find_cell(cells, bucket, slot, true);
    u64 best = cell_at(cells.address, cell) + CELL_BID;
    if (load_fresh(best) > bid) continue;
    u32 beaten = atomic_max(best, bid);
    if (beaten == 0u) return cell;
    bid = min(bid, beaten);
  }
  return VACANT;
}

KERNEL {
  if (own_index >= list_length(args.list)) return;
  u64 entry = entry_at(args.list, own_index);
  u32 row = load_u32(entry), row_bits = args.cells.row_bits, round = 0u, cell = VACANT;
  if (row == VACANT) return;
  Route route = route_of(args.buckets, row);
  // A bid that is turned away is no earlier than the one that came, so the round only rises.
  while (cell == VACANT && args.first_round + round < route.end) {
    if (round == args.rounds) {
      store_u32(entry_at(args.next_list, u64(atomic_add(args.next_list, 1u))), row);
      break;
    }
    u32 bid = bid_of(round, row, row_bits);
    u32 bucket = bucket_in(args.buckets, route, args.first_round + round);
    cell = offer(args.buckets, args.cells, bucket, bid);
    round = round_of(bid, row_bits) + 1u;
    if (cell == VACANT && row_of(bid, row_bits) != row) {
      row = row_of(bid, row_bits);
      route = route_of(args.buckets, row);
    }
  }
  store_u32(entry, cell);
}
