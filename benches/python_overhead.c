// The C side of python_overhead.py. Each function makes one call so many times, and gives a status.
#include <hashaccel.h>
#include <string.h>

// What any of them may need. Each struct is of the type that its call takes.
struct call {
  const hashaccel_stream* stream;
  hashaccel_table* table;
  const void *rows, *options, *out;
};

#define REPEATED(name, ...)                            \
  int repeat_##name(const struct call* c, int times) { \
    int failed = 0;                                    \
    while (times--) failed |= __VA_ARGS__;             \
    return failed;                                     \
  }

static int group(const struct call* c) {
  uint64_t groups;
  return hashaccel_group(c->stream, c->rows, c->out, &groups);
}

// Joins the rows with themselves, and writes the pairs if there is somewhere to.
static int join(const struct call* c, const hashaccel_pair_outputs* out) {
  hashaccel_join_table* table = NULL;
  hashaccel_matches* matches = NULL;
  uint64_t pairs;
  int failed =
      hashaccel_join_table_create(c->stream, c->rows, NULL, &table) ||
      hashaccel_join_table_probe(c->stream, table, c->rows, HASHACCEL_JOIN_INNER, &matches) ||
      hashaccel_matches_get_count(matches, &pairs) ||
      (out && hashaccel_matches_write(c->stream, matches, 0, out));
  hashaccel_matches_destroy(matches);
  hashaccel_join_table_destroy(table);
  return failed;
}

// Each call starts from empty buckets, as Python's does.
static int reserve_slots(const struct call* c) {
  const hashaccel_buckets* buckets = c->options;
  memset((void*)buckets->fill.host, 0, buckets->fill.bytes);
  memset((void*)buckets->occupancy.host, 0, buckets->occupancy.bytes);
  return hashaccel_reserve_slots(c->stream, buckets, c->rows, c->out);
}

REPEATED(insert, hashaccel_table_insert(c->stream, c->table, c->rows, c->options, c->out))
REPEATED(find, hashaccel_table_find(c->stream, c->table, c->rows, c->options, c->out))
REPEATED(erase, hashaccel_table_erase(c->stream, c->table, c->rows, c->out))
REPEATED(group, group(c))
REPEATED(partition, hashaccel_partition(c->stream, c->rows, 8, c->out))
REPEATED(join, join(c, c->out))
REPEATED(join_count, join(c, NULL))
REPEATED(reserve_slots, reserve_slots(c))
