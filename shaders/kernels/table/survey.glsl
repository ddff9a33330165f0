SHARED u32 hit_probes;
SHARED u32 miss_probes;
SHARED u32 longest;
SHARED u32 ids_end;

KERNEL {
  Table table = args.table;
  if (thread_index == 0u) hit_probes = miss_probes = longest = ids_end = 0u;
  barrier();
  Slot slot = own_slot(table, group_index);
  if (is_occupied(table, slot)) {
    Probe hit = start_probe(table, key_in(table, slot));
    while (hit.bucket != slot.bucket && advance(table, hit)) continue;
    shared_add(hit_probes, hit.visited);
    shared_max(longest, hit.visited);
    if (has_ids(table)) shared_max(ids_end, u32(load_payload(table, slot.site)) + 1u);
  }
  if (u64(group_index) < args.missing_groups) {
    // Any hash will do that no stored key is likely to have.
    Probe miss =
        start_probe(table, (u64(group_index) * THREADS + thread_index + 1u) * FIRST_MULTIPLIER);
    while (follow_mark(table, miss)) continue;
    shared_add(miss_probes, miss.visited);
  }
  barrier();
  if (thread_index != 0u) return;
  add_to_u64(args.findings + FINDINGS_HITS, u64(hit_probes));
  add_to_u64(args.findings + FINDINGS_MISSES, u64(miss_probes));
  atomic_max(args.findings + FINDINGS_LONGEST, longest);
  atomic_max(args.findings + FINDINGS_IDS_END, ids_end);
}
