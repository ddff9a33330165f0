// Threads form `TEAMS` teams of `LANES` lanes, and find their work from the digits of a number.

#define lane (thread_index % LANES)
#define team (thread_index / LANES)

// Takes the lowest digit off a number.
FN u32 take_digit(INOUT(u64) number, u32 base) {
  u64 rest = number / base;
  u32 digit = u32(number) - u32(rest) * base;
  number = rest;
  return digit;
}
