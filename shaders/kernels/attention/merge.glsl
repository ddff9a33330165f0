// Joins two results over disjoint keys: a team per row.
//
// The result may replace the first part, so each element is read only by the thread that writes it.

SHARED f32 shares[2u * TEAMS];

KERNEL {
  u64 number = u64(group_index) * TEAMS + team;
  u32 query = take_digit(number, args.queries), head = take_digit(number, args.heads);
  u32 entry = u32(number), size = number < args.batch ? args.value_size : 0u;
  if (lane == 0u && size != 0u) {
    Part a = load_statistics(args.a_stats, entry, head, query);
    Part b = load_statistics(args.b_stats, entry, head, query);
    Joined joined = join(a, b);
    shares[2u * team] = a.weight * joined.first * normalizer(joined.whole);
    shares[2u * team + 1u] = b.weight * joined.second * normalizer(joined.whole);
    store_statistics(args.stats, args.lse, entry, head, query, joined.whole);
  }
  barrier();

  for (u32 feature = 4u * lane; feature < size; feature += 4u * LANES) {
    // A part with no share is not read.
    f32 a_share = shares[2u * team], b_share = shares[2u * team + 1u];
    f32x4 a = load_quad(args.a, row_of(args.a, entry, head, query), feature,
                        is_zero(a_share) ? 0u : size);
    f32x4 b = load_quad(args.b, row_of(args.b, entry, head, query), feature,
                        is_zero(b_share) ? 0u : size);
    store_quad(args.result, row_of(args.result, entry, head, query), feature, size,
               add_scaled(a, a_share, scaled(b, b_share)));
  }
}
