// The workgroup that adds or removes a key also changes the length and the live ids. So they are
// right after any launch, even if the driver refuses the next.

SHARED u32 changed_keys;

// Adds `change` to the length for each thread that `changes`. The whole workgroup calls this, once.
FN void change_length(Table table, bool changes, i32 change) {
  if (thread_index == 0u) changed_keys = 0u;
  barrier();
  if (changes) shared_add(changed_keys, 1u);
  barrier();
  if (thread_index == 0u && changed_keys != 0u) {
    add_to_u64(table.state, u64(i64(changed_keys) * i64(change)));
  }
}

// Empties the slot at `site`, unless that is NONE. The whole workgroup calls this, once.
FN void remove_key(Table table, u64 site) {
  if (site != NONE) {
    if (has_ids(table)) {
      u32 id = u32(load_payload(table, site));
      // The bit is set, so subtracting it clears it.
      atomic_add(live_at(table, id), 0u - (1u << (id % 32u)));
    }
    store_slot(table, site, u64(0), u64(0));
  }
  change_length(table, site != NONE, -1);
}
