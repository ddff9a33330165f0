// Each group searches for its own start, so that neither large nor empty groups fall to one thread.

KERNEL {
  u64 index = own_index;
  if (index < args.rows) {
    u32x2 pair = load_u32x2(args.pairs + 8u * index);
    u64 row = pair[0] < args.groups ? u64(pair[1]) : NO_NUMBER;
    store_number(args.members, args.id_bytes, index, row);
  }
  if (index > u64(args.groups)) return;
  u64 low = u64(0), high = args.rows;
  while (low < high) {
    u64 middle = (low + high) >> 1;
    if (load_u32(args.pairs + 8u * middle) < u32(index)) {
      low = middle + 1u;
    } else {
      high = middle;
    }
  }
  store_number(args.offsets, args.id_bytes, index, low);
}
