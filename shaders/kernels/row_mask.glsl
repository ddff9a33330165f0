// Whether a `RowMask` keeps a row.
FN bool keeps_row(RowMask mask, u64 row) {
  if (mask.address == NONE) return true;
  if (mask.is_bitmap == 0u) return load_u8(mask.address + row) != 0u;
  u64 bit = row + mask.first_bit;
  return ((load_u8(mask.address + (bit >> 3)) >> (u32(bit) & 7u)) & 1u) != 0u;
}
