// The slots of a table, when each thread has one and each workgroup has whole buckets.

struct Slot {
  u32 bucket;
  // NONE if the thread has no slot.
  u64 site;
};

// When the threads have only every `stride`th bucket, from `first` on.
FN Slot own_slot_among(Table table, u32 group, u32 first, u32 stride) {
  u32 buckets = THREADS / slot_count(table), own = thread_index / slot_count(table);
  Slot slot;
  slot.bucket = first + (group * buckets + own) * stride;
  bool exists = own < buckets && slot.bucket <= bucket_count(table);
  slot.site = exists ? bucket_at(table, slot.bucket) + thread_index % slot_count(table) : NONE;
  return slot;
}

FN Slot own_slot(Table table, u32 group) { return own_slot_among(table, group, 0u, 1u); }

FN bool is_occupied(Table table, Slot slot) {
  return slot.site != NONE && load_stored(table, slot.site) != u64(0);
}

// Whether it was occupied when OCCUPANCY ran.
FN bool was_occupied(u64 occupancy, Slot slot) {
  if (slot.site == NONE) return false;
  return ((load_u32(occupancy + 4u * u64(slot.bucket)) >> slot_of(slot.site)) & 1u) != 0u;
}

// An occupied slot's inline key or tag.
FN u64 key_in(Table table, Slot slot) {
  return slot.bucket == bucket_count(table) ? u64(0) : load_stored(table, slot.site);
}
