// A workgroup owns one part, and holds an election among its run in which the seats are the part's
// slots. Rows of one key try the same seats in the same order, so they all meet at one, where the
// first row wins; or they all leave the part, and are spilled. No other bucket is read or written.

// The seat of a slot that holds a key already. No candidate has this value.
#define IN_USE 1u

SHARED u32 seats[1u << PART_SLOT_BITS];
// From the word that has the first bucket's marks on.
SHARED u32 marks[PART_MARK_WORDS];
SHARED u32 added_keys;

// Also bounds the loops: later probes come back only by chance.
FN bool is_inside(Table table, Probe probe, u32 part) {
  return probe.bucket >> part_bits(table) == part && probe.visited <= NEAR_PROBES;
}

// Looks for a stored key. Unless that is known to be absent, this settles the row.
FN bool is_absent(Runs runs, u32 part, u32 row, Probe probe) {
  Table table = runs.table;
  while (is_inside(table, probe, part)) {
    Slots slots = read_bucket(table, bucket_at(table, probe.bucket), probe.stored, false);
    if (slots.equal != 0u) return false;
    if (slots.empty != 0u && !has_flag(table, HAS_HOLES)) return true;
    if (!follow_mark(table, probe)) return true;
  }
  spill(runs, row);
  return false;
}

FN void stand(Runs runs, u32 part, u32 start, u32 row, Probe probe) {
  Table table = runs.table;
  u32 first_bucket = part << part_bits(table), slots = slot_count(table);
  // Keys start at different seats of a bucket, so that most take the first that they try.
  u32 mixed = probe.hash * FAR_MULTIPLIER, mine = candidate(mixed >> CHUNK_BITS, row - start);
  while (is_inside(table, probe, part)) {
    for (u32 tried = 0u; tried < slots; ++tried) {
      u32 seat = (probe.bucket - first_bucket) * slots + ((mixed >> 16) + tried) % slots;
      u32 seated = shared_swap(seats[seat], 0u, mine);
      if (seated == 0u) return;
      if (seated == IN_USE || (seated ^ mine) > ROW_BITS) continue;
      if (key_of(table, runs.keys, start + row_of(seated)) == probe.stored) {
        if (mine > seated) shared_max(seats[seat], mine);
        return;
      }
    }
    shared_or(marks[probe.bucket / 4u - first_bucket / 4u], mark_of(probe));
    advance(table, probe);
  }
  spill(runs, row);
}

FN u64 site_of(Table table, u32 part, u32 seat) {
  u32 bucket = (part << part_bits(table)) + seat / slot_count(table);
  return bucket_at(table, bucket) + seat % slot_count(table);
}

KERNEL {
  Runs runs = args.runs;
  Table table = runs.table;
  u32 part = group_index, seat_count = slot_count(table) << part_bits(table);
  u32 start = run_start(runs, part), end = min(run_start(runs, part + 1u), start + RUN_ROWS);
  if (start == end) return;

  // Note which slots are in use.
  bool is_empty = runs.is_empty != 0u;
  for (u32 seat = thread_index; seat < seat_count; seat += THREADS) {
    bool is_free = is_empty || load_stored(table, site_of(table, part, seat)) == u64(0);
    seats[seat] = is_free ? 0u : IN_USE;
  }
  for (u32 word = thread_index; word < PART_MARK_WORDS; word += THREADS) marks[word] = 0u;
  if (thread_index == 0u) added_keys = 0u;
  barrier();

  // Elect.
  for (u32 row = start + thread_index; row < end; row += THREADS) {
    if (!takes_part(runs, row)) continue;
    Probe probe = start_probe(table, key_of(table, runs.keys, row));
    if (is_empty || is_absent(runs, part, row, probe)) stand(runs, part, start, row, probe);
  }
  barrier();

  // Store the winners. Empty slots are written too, so that whole lines are.
  u32 added = 0u;
  for (u32 seat = thread_index; seat < seat_count; seat += THREADS) {
    u32 seated = seats[seat], row = start + row_of(seated), words = payload_words(table);
    u64 key = u64(0), value = u64(0);
    if (seated > IN_USE) {
      key = key_of(table, runs.keys, row);
      value = load_words(args.values + 4u * words * row, words);
      if (args.added != NONE) set_bit(args.added, number_of(runs, row));
      added += 1u;
    }
    if (seated != IN_USE) store_slot(table, site_of(table, part, seat), key, value);
  }
  u64 first_marks = marks_at(table) + ((part << part_bits(table)) & ~3u);
  for (u32 word = thread_index; word < PART_MARK_WORDS; word += THREADS) {
    if (marks[word] != 0u) atomic_or(first_marks + 4u * word, marks[word]);
  }
  shared_add(added_keys, added);
  barrier();
  if (thread_index == 0u && added_keys != 0u) add_to_u64(table.state, u64(added_keys));
}
