// A thread has one stretch of one row's route. Earlier stretches have the earlier threads, so that
// most of the later ones find that they are not needed.

KERNEL {
  u64 waiting = list_length(args.list), stretch = own_index / waiting;
  u64 from = args.first_round + stretch * SCOUT_ROUNDS;
  if (from >= u64(min(args.end_round, ~load_fresh(args.soonest)))) return;
  u32 row = load_u32(entry_at(args.list, own_index - stretch * waiting));
  Route route = route_of(args.buckets, row);
  u32 end = min(u32(from) + SCOUT_ROUNDS, min(route.end, args.end_round));
  for (u32 round = u32(from); round < end; ++round) {
    if (fill_of(args.buckets, bucket_in(args.buckets, route, round)) < args.buckets.size) {
      atomic_max(args.soonest, ~round);
      return;
    }
  }
}
