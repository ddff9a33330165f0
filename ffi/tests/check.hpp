// What the C++ tests share.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <hashaccel.hpp>

using namespace hashaccel;
using std::vector;
using Bytes = vector<uint8_t>;
using Longs = vector<int64_t>;
using Words = vector<uint32_t>;
using Floats = vector<float>;

#define HOLDS(...) holds((__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define THROWS(status, text, ...) HOLDS(throws(status, text, [&] { __VA_ARGS__; }))

static void holds(bool condition, const char* text, int line) {
  if (!condition) {
    std::fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, hashaccel_last_error());
    std::exit(EXIT_FAILURE);
  }
}

template <class Call>
inline bool throws(hashaccel_status status, const char* text, Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error.status() == status && std::strstr(error.what(), text);
  }
  return false;
}
