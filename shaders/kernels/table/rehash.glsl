// There is a pass for each word by which keys claim slots.

KERNEL {
  Slot slot = own_slot(args.old, group_index);
  if (!is_occupied(args.old, slot)) return;
  u64 key = key_in(args.old, slot);
  if (claim_word_of(key) == pass_index)
    place_key(args.table, key, load_payload(args.old, slot.site));
}
