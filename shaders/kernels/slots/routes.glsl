// The buckets that a row tries.

struct Route {
  u32 start;
  u32 stride;
  // The round from which it can find no slot.
  u32 end;
};

// A stride whose lowest set bit is `m` visits the buckets that equal its start modulo `m`, and then
// repeats itself. Bit `m + start % m` of `open_cycles` is clear if they are all known to be full.
FN Route route_of(Buckets buckets, u32 row) {
  Route route;
  route.start = load_u32(buckets.starts + 4u * u64(row));
  route.stride = load_u32(buckets.steps + 4u * u64(row)) & (buckets.count - 1u);
  route.end = 1u;
  if (route.stride == 0u) return route;
  u32 shift = lowest_one(route.stride), modulus = 1u << shift;
  u32 bit = modulus + (route.start & (modulus - 1u));
  bool is_open = buckets.open_cycles == NONE ||
                 ((load_u32(buckets.open_cycles + 4u * (bit / 32u)) >> (bit % 32u)) & 1u) != 0u;
  route.end = is_open ? buckets.count >> shift : 0u;
  return route;
}

FN u32 bucket_in(Buckets buckets, Route route, u32 round) {
  return (route.start + round * route.stride) & (buckets.count - 1u);
}

// The round in which a route meets one of its buckets.
FN u32 round_at(Buckets buckets, Route route, u32 bucket) {
  if (route.stride == 0u) return 0u;
  // An odd number is its own inverse in 3 bits, and each step of Newton's doubles them.
  u32 shift = lowest_one(route.stride), odd = route.stride >> shift, inverse = odd;
  UNROLLED(i, 4u) inverse *= 2u - odd * inverse;
  return (((bucket - route.start) * inverse) & (buckets.count - 1u)) >> shift;
}

FN u32 fill_of(Buckets buckets, u32 bucket) { return load_u32(buckets.fill + 4u * u64(bucket)); }

// The same, in a launch that changes it.
FN u32 fresh_fill_of(Buckets buckets, u32 bucket) {
  return load_fresh(buckets.fill + 4u * u64(bucket));
}
