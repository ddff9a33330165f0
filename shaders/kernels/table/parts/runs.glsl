// Rows that are sorted by part. A part's rows are its *run*.

FN u32 part_bits(Table table) {
  return min(region_bits(table), PART_SLOT_BITS - lowest_one(slot_count(table)));
}

FN u32 part_of(Runs runs, u32 row) {
  return home_of(runs.table, key_of(runs.table, runs.keys, row)) >> part_bits(runs.table);
}

FN u32 run_start(Runs runs, u32 part) { return load_u32(runs.starts + 4u * part); }

// What the mask and the bitmaps know a row by.
FN u32 number_of(Runs runs, u32 row) {
  return runs.numbers == NONE ? row : load_u32(runs.numbers + 4u * row);
}

FN bool takes_part(Runs runs, u32 row) {
  return runs.mask.address == NONE || keeps_row(runs.mask, u64(number_of(runs, row)));
}

FN void set_bit(u64 bitmap, u32 bit) { atomic_or(bitmap + 4u * (bit / 32u), 1u << (bit % 32u)); }

// Leaves a row to the direct passes.
FN void spill(Runs runs, u32 row) { set_bit(runs.spilled, number_of(runs, row)); }
