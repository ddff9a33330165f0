// Gives each digit's places to its holders in order, a thread's worth at a time. Each thread sets
// its bit among its digit's holders, and the bits below its own are its rank, whatever order they
// ran in.

#define HOLDER_WORDS (THREADS / 32u)

SHARED u32 holders[HOLDER_WORDS][MOST_DIGITS];
SHARED u32 next_place[MOST_DIGITS];

FN void start_digit(u32 digit, u32 first_place) {
  next_place[digit] = first_place;
  UNROLLED(word, HOLDER_WORDS) holders[word][digit] = 0u;
}

// The whole workgroup calls this, each with some digit that was started.
FN u32 take_place(bool holds, u32 digit) {
  u32 own_word = thread_index / 32u, own_bit = 1u << (thread_index % 32u);
  barrier();
  if (holds) shared_or(holders[own_word][digit], own_bit);
  barrier();
  u32 place = next_place[digit], end = place;
  UNROLLED(word, HOLDER_WORDS) {
    u32 bits = holders[word][digit];
    end += count_ones(bits);
    place += count_ones(bits & (word < own_word ? ~0u : word == own_word ? own_bit - 1u : 0u));
  }
  barrier();
  if (holds && place + 1u == end) start_digit(digit, end);
  return place;
}
