// Hashing and probing, as core's `table` defines them. A key here is what a slot holds: an inline
// key, or a wide key's tag. Keys and payloads are widened to u64.

FN u64 fold(u64 x) { return x ^ (x >> 32); }

FN u64 seeded_hash(u64 seed, u64 key) {
  return fold(fold(fold(key ^ seed) * FIRST_MULTIPLIER) * SECOND_MULTIPLIER);
}

// One key's way through the buckets.
struct Probe {
  u64 stored;
  u32 hash;
  u32 bucket;
  u32 visited;
};

FN Probe start_probe(Table table, u64 key) {
  u64 hash = has_flag(table, HAS_CONSTANT_HASH) ? table.seed : seeded_hash(table.seed, key);
  u32 region = multiply_high(u32(hash >> 32), table.regions), bits = region_bits(table);
  u32 home = (region << bits) | (u32(hash) & ((1u << bits) - 1u));
  Probe probe;
  probe.stored = key == u64(0) ? u64(1) : key;
  probe.hash = u32(hash);
  probe.bucket = key == u64(0) ? bucket_count(table) : home;
  probe.visited = 1u;
  return probe;
}

// Moves on, or returns false once every bucket has been visited.
FN bool advance(Table table, INOUT(Probe) probe) {
  u32 inside = (1u << region_bits(table)) - 1u, buckets = bucket_count(table);
  u32 near = min(NEAR_PROBES, inside + 1u);
  if (probe.visited < near) {
    if (probe.visited < PAGE_PROBES) inside &= PAGE_BUCKETS - 1u;
    u32 stepped = probe.bucket + ((probe.hash >> STEP_SHIFT) | 1u);
    probe.bucket = (probe.bucket & ~inside) | (stepped & inside);
  } else if (probe.visited < near + FAR_PROBES) {
    probe.bucket = multiply_high(probe.hash * FAR_MULTIPLIER * (2u * probe.visited + 1u), buckets);
  } else {
    probe.bucket = probe.bucket + 1u >= buckets ? 0u : probe.bucket + 1u;
  }
  probe.visited += 1u;
  return probe.visited <= near + FAR_PROBES + buckets;
}

// The key's mark on its present bucket, within a word that holds the marks of four.
FN u32 mark_of(Probe probe) {
  return 1u << (((probe.hash >> MARK_SHIFT) & 7u) + 8u * (probe.bucket & 3u));
}

FN bool is_marked(u64 marks, Probe probe) {
  return (load_u32(marks + (probe.bucket & ~3u)) & mark_of(probe)) != 0u;
}

// Leaves a full bucket while looking for a place.
FN bool pass_bucket(Table table, u64 marks, INOUT(Probe) probe) {
  if (!is_marked(marks, probe)) atomic_or(marks + (probe.bucket & ~3u), mark_of(probe));
  return advance(table, probe);
}

// Leaves a bucket during a lookup, unless the key cannot lie beyond it.
FN bool follow_mark(Table table, INOUT(Probe) probe) {
  return is_marked(marks_at(table), probe) && advance(table, probe);
}

// A bit for each slot of a bucket.
struct Slots {
  u32 equal;
  u32 empty;
};

// Reads 16 bytes at a time. During inserts it may call a slot empty that has just been claimed, but
// a word of a key changes only once, from zero, so it is never wrong the other way.
//
// `fresh` is for a key that another thread may be storing. If its slot were read twice, it could
// seem neither equal nor empty, and the key would be stored again.
FN Slots read_bucket(Table table, u64 bucket, u64 stored, bool fresh) {
  u32 low = u32(stored), high = u32(stored >> 32);
  u32 equal = 0u, empty = 0u;
  UNROLLED(quad, 4u) {
    if (4u * quad < slot_count(table) * slot_key_words(table)) {
      u64 at = bucket + 16u * quad;
      u32x4 words = fresh ? load_fresh_u32x4(at) : load_u32x4(at);
      if (slot_key_words(table) == 1u) {
        UNROLLED(i, 4u) {
          equal |= u32(words[i] == low) << (4u * quad + i);
          empty |= u32(words[i] == 0u) << (4u * quad + i);
        }
      } else {
        UNROLLED(i, 2u) {
          u32 difference = (words[2u * i] ^ low) | (words[2u * i + 1u] ^ high);
          equal |= u32(difference == 0u) << (2u * quad + i);
          empty |= u32((words[2u * i] | words[2u * i + 1u]) == 0u) << (2u * quad + i);
        }
      }
    }
  }
  Slots slots;
  slots.equal = equal & all_slots(table);
  slots.empty = empty & all_slots(table);
  return slots;
}

// A key claims a slot by swapping in its lowest word that is not zero. Keys that claim by different
// words would not see each other's claims, so each word has a pass of its own.
FN u32 claim_word_of(u64 key) { return u32(key != u64(0) && u32(key) == 0u); }

// Stores a key in the bucket that its probe is at, unless that is full.
FN bool claim_slot(Table table, Probe probe, u32 word, u64 payload) {
  u32 claim = u32(probe.stored >> (32u * word)), high = u32(probe.stored >> 32);
  u64 bucket = bucket_at(table, probe.bucket);
  u32 empty = read_bucket(table, bucket, probe.stored, false).empty;
  for (; empty != 0u; empty &= empty - 1u) {
    u64 site = bucket + lowest_one(empty), at = slot_key_at(table, site);
    if (compare_swap(at + 4u * word, 0u, claim) == 0u) {
      if (slot_key_words(table) == 2u && word == 0u) store_u32(at + 4u, high);
      store_words(payload_at(table, site), payload_words(table), payload);
      return true;
    }
  }
  return false;
}

// Gives a key a slot of its own, whether or not another holds the same.
FN void place_key(Table table, u64 key, u64 payload) {
  Probe probe = start_probe(table, key);
  do {
    if (claim_slot(table, probe, claim_word_of(key), payload)) return;
  } while (pass_bucket(table, marks_at(table), probe));
}
