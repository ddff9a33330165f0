// Each key walks from its home to its bucket, and takes the first hole on the way.
//
// Only slots that were occupied before the pass are read, and only holes from before it are filled,
// so no two threads touch one slot. The old marks reach every key wherever it stops, and stay in
// use until the new ones are whole.

#define NO_HOLE (~0u)

// The upper half of a bucket's occupancy has a bit for each hole that is taken.
FN u32 take_hole(Table table, u64 occupancy) {
  u32 seen = load_fresh(occupancy);
  for (;;) {
    u32 holes = all_slots(table) & ~(seen | (seen >> 16));
    if (holes == 0u) return NO_HOLE;
    u32 held = compare_swap(occupancy, seen, seen | (0x10000u << lowest_one(holes)));
    if (held == seen) return lowest_one(holes);
    seen = held;
  }
}

KERNEL {
  Table table = args.table;
  Slot slot = own_slot(table, group_index);
  if (!was_occupied(args.occupancy, slot)) return;
  Probe probe = start_probe(table, key_in(table, slot));
  while (probe.bucket != slot.bucket) {
    u32 hole = take_hole(table, args.occupancy + 4u * u64(probe.bucket));
    if (hole != NO_HOLE) {
      u64 site = bucket_at(table, probe.bucket) + hole;
      store_slot(table, site, probe.stored, load_payload(table, slot.site));
      store_slot(table, slot.site, u64(0), u64(0));
      return;
    }
    if (!pass_bucket(table, args.marks, probe)) return;
  }
}
