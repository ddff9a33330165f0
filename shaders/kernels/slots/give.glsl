// Gives a row a slot. Other threads may be giving out others of the same bucket.
FN void give(Outputs outputs, u64 fill, u64 occupancy, u64 row, u32 bucket, u32 slot) {
  atomic_max(fill + 4u * u64(bucket), slot + 1u);
  if (occupancy != NONE) atomic_or(occupancy + 4u * u64(bucket), 1u << slot);
  store_number(outputs.bucket, 4u, row, u64(bucket));
  store_number(outputs.slot, 4u, row, u64(slot));
  if (outputs.placed_bytes == u64(4)) {
    store_number(outputs.placed, 4u, row, u64(1));
  } else if (outputs.placed != NONE) {
    store_u8(outputs.placed + row, 1u);
  }
}
