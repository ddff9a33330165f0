// Where the parts of a table lie, as core's `table` defines them. What follows from SHAPE is folded
// when a variant is compiled.

FN bool has_flag(Table table, u32 flag) { return (table.shape & flag) != 0u; }
FN u32 shape_field(Table table, u32 shift) { return (table.shape >> shift) & 0xffu; }

FN bool is_wide(Table table) {
  return SHAPE == ANY_SHAPE ? has_flag(table, IS_WIDE) : SHAPE == WIDE_SHAPE;
}

// Whether a slot's payload is an id: an index's, or the number of a record.
FN bool has_ids(Table table) { return is_wide(table) || has_flag(table, IS_INDEX); }

FN u32 key_words(Table table) {
  return SHAPE > WIDE_SHAPE ? SHAPE / 10u : shape_field(table, KEY_WORDS_SHIFT);
}

// Zero unless it is a map.
FN u32 value_words(Table table) { return shape_field(table, VALUE_WORDS_SHIFT); }

FN u32 slot_key_words(Table table) { return is_wide(table) ? 1u : key_words(table); }

FN u32 payload_words(Table table) {
  if (SHAPE > WIDE_SHAPE) return SHAPE % 10u;
  return has_ids(table) ? 1u : value_words(table);
}

FN u32 slot_count(Table table) {
  return BUCKET_BYTES / 4u / (slot_key_words(table) + payload_words(table));
}

FN u32 all_slots(Table table) { return (1u << slot_count(table)) - 1u; }
FN u32 region_bits(Table table) { return shape_field(table, 0u); }

// Also the number of the zero bucket.
FN u32 bucket_count(Table table) { return table.regions << region_bits(table); }
FN u64 bucket_at(Table table, u32 bucket) { return table.address + u64(bucket) * BUCKET_BYTES; }
FN u64 marks_at(Table table) { return bucket_at(table, bucket_count(table)) + BUCKET_BYTES; }

FN u64 record_at(Table table, u32 id) {
  u64 records = marks_at(table) + (u64(bucket_count(table) / 64u) + 1u) * 64u;
  return records + u64(id) * (4u * (key_words(table) + value_words(table)));
}

// The word that has an id's bit, which is set while a key has that id.
FN u64 live_at(Table table, u32 id) { return table.state + LIVE_OFFSET + 4u * (id / 32u); }

// A *site* names a slot: it is the bucket's address plus the slot's number.
FN u32 slot_of(u64 site) { return u32(site) % BUCKET_BYTES; }
FN u64 bucket_of(u64 site) { return site & ~u64(BUCKET_BYTES - 1u); }

FN u64 slot_key_at(Table table, u64 site) {
  return bucket_of(site) + 4u * slot_key_words(table) * slot_of(site);
}

FN u64 payload_at(Table table, u64 site) {
  u32 from_end = 4u * payload_words(table) * (slot_count(table) - slot_of(site));
  return bucket_of(site) + (BUCKET_BYTES - from_end);
}

FN u64 load_stored(Table table, u64 site) {
  return load_words(slot_key_at(table, site), slot_key_words(table));
}

FN u64 load_payload(Table table, u64 site) {
  return load_words(payload_at(table, site), payload_words(table));
}

FN void store_slot(Table table, u64 site, u64 stored, u64 payload) {
  store_words(slot_key_at(table, site), slot_key_words(table), stored);
  store_words(payload_at(table, site), payload_words(table), payload);
}

FN u64 record_of(Table table, u64 site) { return record_at(table, u32(load_payload(table, site))); }

FN u64 value_at(Table table, u64 site) {
  return is_wide(table) ? record_of(table, site) + 4u * key_words(table) : payload_at(table, site);
}
