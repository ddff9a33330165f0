// A group's cursor is the offset after its own: first its count, then where its next row goes, and
// at last where it ends. The first pass writes members, and the second moves the cursors on.

FN u32 group_at(u64 pairs, u32 index) { return load_u32(pairs + 8u * u64(index)); }

// The pairs before this one that have its group.
FN u32 rank_of(u64 pairs, u32 index) {
  u32 group = group_at(pairs, index), low = 0u, high = index;
  while (low < high) {
    u32 middle = low + (high - low) / 2u;
    if (group_at(pairs, middle) < group) {
      low = middle + 1u;
    } else {
      high = middle;
    }
  }
  return index - low;
}

KERNEL {
  WriteGroups to = args.to;
  if (own_index >= to.rows) return;
  u32 index = u32(own_index);
  u32x2 pair = load_u32x2(to.pairs + 8u * own_index);
  if (pass_index == 0u && args.places == 0u) {
    store_number(to.members, to.id_bytes, args.first_row + index, NO_NUMBER);
    return;
  }
  bool is_last = own_index + 1u == to.rows || group_at(to.pairs, index + 1u) != pair[0];
  if (pair[0] >= to.groups || (pass_index == 1u && !is_last)) return;
  u64 cursor = u64(pair[0]) + 1u;
  u64 place = load_number(to.offsets, to.id_bytes, cursor) + rank_of(to.pairs, index);
  if (pass_index == 0u) {
    store_number(to.members, to.id_bytes, place, args.first_row + pair[1]);
  } else {
    store_number(to.offsets, to.id_bytes, cursor, place + 1u);
  }
}
