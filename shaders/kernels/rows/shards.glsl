// XXH64 with the seed 0, of a key that starts on a word.

#define PRIME_1 u64(0x9e3779b185ebca87UL)
#define PRIME_2 u64(0xc2b2ae3d27d4eb4fUL)
#define PRIME_3 u64(0x165667b19e3779f9UL)
#define PRIME_4 u64(0x85ebca77c2b2ae63UL)
#define PRIME_5 u64(0x27d4eb2f165667c5UL)

FN u64 rotate_left(u64 bits, u32 count) { return (bits << count) | (bits >> (64u - count)); }

FN u64 load_two_words(u64 at) { return u64(load_u32(at)) | (u64(load_u32(at + 4u)) << 32); }

FN u64 absorb(u64 lane, u64 value) { return rotate_left(lane + value * PRIME_2, 31u) * PRIME_1; }

FN u64 hash_stripes(u64 at, u32 stripes) {
  u64 lanes[4];
  lanes[0] = PRIME_1 + PRIME_2;
  lanes[1] = PRIME_2;
  lanes[2] = u64(0);
  lanes[3] = ~PRIME_1 + 1u;
  for (u32 stripe = 0u; stripe < stripes; ++stripe) {
    UNROLLED(i, 4u) lanes[i] = absorb(lanes[i], load_two_words(at + (32u * stripe + 8u * i)));
  }
  u64 hash = rotate_left(lanes[0], 1u) + rotate_left(lanes[1], 7u) + rotate_left(lanes[2], 12u) +
             rotate_left(lanes[3], 18u);
  UNROLLED(i, 4u) hash = (hash ^ absorb(u64(0), lanes[i])) * PRIME_1 + PRIME_4;
  return hash;
}

FN u64 xxh64(u64 at, u32 bytes) {
  u64 hash = (bytes < 32u ? PRIME_5 : hash_stripes(at, bytes / 32u)) + bytes;
  u32 done = bytes & ~31u;
  for (; done + 8u <= bytes; done += 8u) {
    hash = rotate_left(hash ^ absorb(u64(0), load_two_words(at + done)), 27u) * PRIME_1 + PRIME_4;
  }
  if (done + 4u <= bytes) {
    hash = rotate_left(hash ^ (u64(load_u32(at + done)) * PRIME_1), 23u) * PRIME_2 + PRIME_3;
    done += 4u;
  }
  for (; done < bytes; ++done) {
    hash = rotate_left(hash ^ (u64(load_u8(at + done)) * PRIME_5), 11u) * PRIME_1;
  }
  hash = (hash ^ (hash >> 33)) * PRIME_2;
  hash = (hash ^ (hash >> 29)) * PRIME_3;
  return hash ^ (hash >> 32);
}

KERNEL {
  u64 row = own_index, shard = NO_NUMBER;
  if (row >= args.rows) return;
  if (keeps_row(args.mask, row)) {
    u64 hash = xxh64(args.keys + row * ((args.key_bytes + 3u) & ~3u), args.key_bytes);
    shard = u64(multiply_high(u32(hash >> 32), args.shards));
  }
  store_number(args.ids, u32(args.id_bytes), row, shard);
}
