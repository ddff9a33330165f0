FN void export_entry(Export to, Slot slot, u64 row) {
  Table table = to.table;
  u64 key = to.keys + row * (4u * key_words(table));
  if (to.keys != NONE && is_wide(table))
    copy_words(key, record_of(table, slot.site), key_words(table));
  if (to.keys != NONE && !is_wide(table)) store_words(key, key_words(table), key_in(table, slot));
  if (to.values != NONE) {
    u32 words = value_words(table);
    copy_words(to.values + row * (4u * words), value_at(table, slot.site), words);
  }
}

// A table has more slots than ids, so there is a thread for each id too.
FN void export_live(Export to, u64 first) {
  if (to.live == NONE || first >= to.rows) return;
  u32 count = u32(min(to.rows - first, u64(THREADS)));
  u32 id = u32(to.first_row + first) + thread_index;
  u32 word = thread_index < count ? load_u32(live_at(to.table, id)) : 0u;
  store_flags(to.live + first, count, ((word >> (id % 32u)) & 1u) != 0u);
}

KERNEL {
  Slot slot = own_slot(args.table, group_index);
  bool occupied = is_occupied(args.table, slot);
  u64 row;
  if (has_flag(args.table, IS_INDEX)) {
    export_live(args, u64(group_index) * THREADS);
    row = occupied ? load_payload(args.table, slot.site) : u64(0);
  } else {
    u64 start = args.starts + 8u * u64(group_index), before = sum_before(u64(u32(occupied)));
    if (args.only_counts != u64(0)) {
      if (thread_index == THREADS - 1u) store_u64(start, before + u32(occupied));
      return;
    }
    row = load_u64(start) + before;
  }
  row -= args.first_row;
  if (occupied && row < args.rows) export_entry(args, slot, row);
}
