// Threads form `TEAMS` teams of `LANES` lanes, and find their work from the digits of a number.

#ifdef WARP_TEAMS
// A team is every fourth thread of a warp, which is how `mma.sync` deals out its results.
#define lane (thread_index % 32u / 4u)
#define team (thread_index / 32u * 4u + thread_index % 4u)
#define team_barrier __syncwarp
#else
#define lane (thread_index % LANES)
#define team (thread_index / LANES)
#define team_barrier barrier
#endif

// Takes the lowest digit off a number.
FN u32 take_digit(INOUT(u64) number, u32 base) {
  u64 rest = number / base;
  u32 digit = u32(number) - u32(rest) * base;
  number = rest;
  return digit;
}
