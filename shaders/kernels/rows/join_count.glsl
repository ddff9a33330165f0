FN u64 pairs_of(Join join, RowMask mask, u64 row) {
  u32 kind = join.kind;
  u64 id = load_number(join.ids, join.id_bytes, row);
  if (id == NO_NUMBER) return u64((kind == LEFT || kind == ANTI) && keeps_row(mask, row) ? 1u : 0u);
  if (kind == ANTI) return u64(0);
  if (kind == SEMI || join.offsets == NONE) return u64(1);
  return load_number(join.offsets, join.id_bytes, id + 1u) -
         load_number(join.offsets, join.id_bytes, id);
}

KERNEL {
  u64 row = own_index;
  if (row >= args.join.rows) return;
  store_u64(args.join.notes + 8u * row, pairs_of(args.join, args.mask, row));
}
