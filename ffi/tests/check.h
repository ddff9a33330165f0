/* What the C tests share. Each defines `run`, which gets the device named by argv[1]. */
#include <hashaccel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST(array) hashaccel_host_array(array, sizeof array)
#define HOLDS(condition) holds(condition, #condition, __LINE__)
#define OK(call) HOLDS((call) == HASHACCEL_OK)
#define FAILS(call, status, text) HOLDS((call) == (status) && strstr(hashaccel_last_error(), text))
#define INVALID(call, text) FAILS(call, HASHACCEL_INVALID_ARGUMENT, text)
#define SAME(array, type, ...) HOLDS(memcmp(array, (type[]){__VA_ARGS__}, sizeof array) == 0)

static const hashaccel_stream* stream;

static void holds(int condition, const char* text, int line) {
  if (!condition) {
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, hashaccel_last_error());
    exit(EXIT_FAILURE);
  }
}

static void run(const hashaccel_device* device);

int main(int argc, char** argv) {
  hashaccel_device* device;
  HOLDS(argc == 2 && strlen(hashaccel_version()) >= 5 && *hashaccel_last_error() == 0);
  OK(hashaccel_device_open(argv[1], &device));
  stream = hashaccel_device_stream(device);
  run(device);
  hashaccel_device_destroy(device);
  puts("all right");
  return EXIT_SUCCESS;
}
