// A span moves a pair per thread at a time. Each thread sets its bit among its digit's holders, and
// the bits below its own are its rank, whatever order the threads ran in.

#define HOLDER_WORDS (THREADS / 32u)

SHARED u32 holders[HOLDER_WORDS][MOST_DIGITS];
SHARED u32 next_place[MOST_DIGITS];

KERNEL {
  Pass pass = args.pass;
  for (u32 digit = thread_index; digit < pass.digits; digit += THREADS) {
    next_place[digit] = load_u32(count_at(pass, digit, group_index));
    UNROLLED(word, HOLDER_WORDS) holders[word][digit] = 0u;
  }
  u32 pairs = span_pairs(pass, group_index);
  u32 own_word = thread_index / 32u, own_bit = 1u << (thread_index % 32u);
  for (u32 first = 0u; first < pairs; first += THREADS) {
    bool has_pair = first + thread_index < pairs;
    u64 pair = has_pair ? load_u64(pair_at(pass, group_index, first + thread_index)) : u64(0);
    u32 digit = digit_of(pass, u32(pair));
    barrier();
    if (has_pair) shared_or(holders[own_word][digit], own_bit);
    barrier();
    u32 place = next_place[digit], end = place;
    UNROLLED(word, HOLDER_WORDS) {
      u32 bits = holders[word][digit];
      end += count_ones(bits);
      place += count_ones(bits & (word < own_word ? ~0u : word == own_word ? own_bit - 1u : 0u));
    }
    barrier();
    if (has_pair) store_u64(args.sorted + 8u * u64(place), pair);
    if (has_pair && place + 1u == end) {
      next_place[digit] = end;
      UNROLLED(word, HOLDER_WORDS) holders[word][digit] = 0u;
    }
  }
}
