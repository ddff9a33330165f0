KERNEL {
  Slot slot = own_slot(args.table, group_index);
  bool is_new = is_occupied(args.table, slot) && !was_occupied(args.occupancy, slot);
  remove_key(args.table, is_new ? slot.site : NONE);
}
