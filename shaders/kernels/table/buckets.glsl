// Hashing, probing and buckets, as core's `table` defines them. Keys and payloads are widened to
// u64.

const u32 SLOTS = BUCKET_BYTES / (4u * (KEY_WORDS + PAYLOAD_WORDS));
const u32 ALL_SLOTS = (1u << SLOTS) - 1u;

FN u64 fold(u64 x) { return x ^ (x >> 32); }

FN u64 hash_key(Hasher hasher, u64 key) {
  u64 x = fold(key ^ hasher.seed) * FIRST_MULTIPLIER;
  return fold(fold(x) * hasher.multiplier) ^ hasher.constant;
}

// Also the number of the zero bucket.
FN u32 bucket_count(Table table) { return table.regions << table.region_bits; }
FN u64 bucket_at(Table table, u32 bucket) { return table.address + u64(bucket) * BUCKET_BYTES; }
FN u64 key_at(u64 bucket, u32 slot) { return bucket + 4u * KEY_WORDS * slot; }

FN u64 payload_at(u64 bucket, u32 slot) {
  return bucket + (BUCKET_BYTES - 4u * PAYLOAD_WORDS * (SLOTS - slot));
}

// The word that holds a bucket's marks, with those of three others.
FN u64 marks_at(Table table, u32 bucket) {
  return bucket_at(table, bucket_count(table)) + BUCKET_BYTES + (bucket & ~3u);
}

FN u64 load_words(u64 at, u32 words) {
  if (words == 2u) return load_u64(at);
  return words == 1u ? u64(load_u32(at)) : u64(0);
}

FN void store_words(u64 at, u32 words, u64 value) {
  if (words == 2u) store_u64(at, value);
  if (words == 1u) store_u32(at, u32(value));
}

// One key's way through the buckets.
struct Probe {
  u64 stored;
  u32 hash;
  u32 bucket;
  u32 visited;
};

FN Probe start_probe(Table table, u64 key) {
  u64 hash = hash_key(table.hasher, key);
  u32 region = multiply_high(u32(hash >> 32), table.regions);
  u32 home = (region << table.region_bits) | (u32(hash) & ((1u << table.region_bits) - 1u));
  Probe probe;
  probe.stored = key == u64(0) ? u64(1) : key;
  probe.hash = u32(hash);
  probe.bucket = key == u64(0) ? bucket_count(table) : home;
  probe.visited = 1u;
  return probe;
}

// Moves on, or returns false once every bucket has been visited. A table has more slots than keys,
// so that only guards against damaged memory.
FN bool advance(Table table, INOUT(Probe) probe) {
  u32 inside = (1u << table.region_bits) - 1u, buckets = bucket_count(table);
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

// The key's mark, within the word of its present bucket.
FN u32 mark_of(Probe probe) {
  return 1u << (((probe.hash >> MARK_SHIFT) & 7u) + 8u * (probe.bucket & 3u));
}

FN bool is_marked(Table table, Probe probe) {
  return (load_u32(marks_at(table, probe.bucket)) & mark_of(probe)) != 0u;
}

// Leaves a full bucket during an insert.
FN bool pass_bucket(Table table, INOUT(Probe) probe) {
  if (!is_marked(table, probe)) atomic_or(marks_at(table, probe.bucket), mark_of(probe));
  return advance(table, probe);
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
FN Slots read_bucket(u64 bucket, u64 stored, bool fresh) {
  u32 low = u32(stored), high = u32(stored >> 32);
  u32 equal = 0u, empty = 0u;
  UNROLLED(quad, 4u) {
    if (4u * quad < SLOTS * KEY_WORDS) {
      u64 at = bucket + 16u * quad;
      u32x4 words = fresh ? load_fresh_u32x4(at) : load_u32x4(at);
      if (KEY_WORDS == 1u) {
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
  slots.equal = equal & ALL_SLOTS;
  slots.empty = empty & ALL_SLOTS;
  return slots;
}

// The address of the key's payload, or NONE if the key is absent.
FN u64 find_key(Table table, u64 key) {
  Probe probe = start_probe(table, key);
  for (;;) {
    u64 bucket = bucket_at(table, probe.bucket);
    Slots slots = read_bucket(bucket, probe.stored, false);
    if (slots.equal != 0u) return payload_at(bucket, lowest_one(slots.equal));
    if (slots.empty != 0u || !is_marked(table, probe) || !advance(table, probe)) return NONE;
  }
}

// A key claims a slot by swapping in its lowest word that is not zero. Keys that claim by different
// words would not see each other's claims, so each word has a launch of its own.
FN u32 claim_word_of(u64 key) { return u32(key != u64(0) && u32(key) == 0u); }

// Stores a key that is absent, and that no other thread is storing.
FN void place_key(Table table, u64 key, u64 payload) {
  Probe probe = start_probe(table, key);
  u32 word = claim_word_of(key);
  u32 claim = u32(probe.stored >> (32u * word)), high = u32(probe.stored >> 32);
  do {
    u64 bucket = bucket_at(table, probe.bucket);
    for (u32 left = read_bucket(bucket, probe.stored, false).empty; left != 0u; left &= left - 1u) {
      u32 slot = lowest_one(left);
      if (compare_swap(key_at(bucket, slot) + 4u * word, 0u, claim) == 0u) {
        if (KEY_WORDS == 2u && word == 0u) store_u32(key_at(bucket, slot) + 4u, high);
        store_words(payload_at(bucket, slot), PAYLOAD_WORDS, payload);
        return;
      }
    }
  } while (pass_bucket(table, probe));
}
