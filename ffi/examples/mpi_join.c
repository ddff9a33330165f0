/* A join of two tables that are spread over MPI ranks. Each rank partitions its rows by key, the
 * shards are exchanged, and each rank joins what it got. Rank 0 then checks the whole against the
 * join of one process.
 *
 *     mpicc mpi_join.c $(pkg-config --cflags --libs hashaccel) -o mpi_join
 *     mpirun -n 3 ./mpi_join cpu
 */
#include <hashaccel.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEFT_ROWS = 300000, RIGHT_ROWS = 100000, KEYS = 80000 };

/* Some rows of two columns: keys and their rows in the whole table, or left rows and right rows. */
typedef struct {
  int count;
  int64_t *first, *second;
} Table;

static const hashaccel_stream* stream;
static int rank, ranks;

static void require(int holds, const char* what) {
  if (!holds) {
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
}

static void check(hashaccel_status status) {
  if (status != HASHACCEL_OK) require(0, hashaccel_last_error());
}

static void* allocate(size_t count, size_t bytes) {
  void* memory = calloc(count + 1, bytes);
  require(memory != NULL, "out of memory");
  return memory;
}

static Table table_of(int count) {
  return (Table){count, allocate(count, sizeof(int64_t)), allocate(count, sizeof(int64_t))};
}

static void release(Table table) {
  free(table.first);
  free(table.second);
}

static hashaccel_rows keys_of(Table table) {
  return (hashaccel_rows){.size = sizeof(hashaccel_rows),
                          .keys = hashaccel_host_array(table.first, 8 * (uint64_t)table.count),
                          .key_bytes = 8};
}

/* One of `parts` slices of a made-up table, whose keys repeat. */
static Table slice(int64_t rows, int part, int parts) {
  const int64_t start = rows * part / parts;
  Table table = table_of((int)(rows * (part + 1) / parts - start));
  for (int at = 0; at < table.count; ++at) {
    table.second[at] = start + at;
    table.first[at] = (int64_t)(((uint64_t)(start + at + rows) * 0x9e3779b97f4a7c15u >> 32) % KEYS);
  }
  return table;
}

/* Sends the rows from starts[r] to starts[r + 1] to rank r, and frees them. */
static Table exchange(Table mine, const int* starts) {
  int *sent = allocate(ranks, sizeof(int)), *got = allocate(ranks, sizeof(int));
  int* places = allocate(ranks + 1, sizeof(int));
  for (int to = 0; to < ranks; ++to) sent[to] = starts[to + 1] - starts[to];
  MPI_Alltoall(sent, 1, MPI_INT, got, 1, MPI_INT, MPI_COMM_WORLD);
  for (int from = 0; from < ranks; ++from) places[from + 1] = places[from] + got[from];

  Table theirs = table_of(places[ranks]);
  MPI_Alltoallv(mine.first, sent, starts, MPI_INT64_T, theirs.first, got, places, MPI_INT64_T,
                MPI_COMM_WORLD);
  MPI_Alltoallv(mine.second, sent, starts, MPI_INT64_T, theirs.second, got, places, MPI_INT64_T,
                MPI_COMM_WORLD);
  free(sent), free(got), free(places), release(mine);
  return theirs;
}

/* Moves each row to the rank that owns its key. Every machine and device agrees on which that is.
 */
static Table shuffle(Table mine) {
  int32_t *starts = allocate(ranks + 1, 4), *order = allocate(mine.count, 4);
  const hashaccel_rows keys = keys_of(mine);
  const hashaccel_group_outputs out = {
      .size = sizeof out,
      .offsets = hashaccel_host_array(starts, 4 * (uint64_t)(ranks + 1)),
      .rows = hashaccel_host_array(order, 4 * (uint64_t)mine.count),
      .id_dtype = HASHACCEL_I32};
  check(hashaccel_partition(stream, &keys, ranks, &out));

  Table sorted = table_of(mine.count);
  for (int at = 0; at < mine.count; ++at) {
    sorted.first[at] = mine.first[order[at]];
    sorted.second[at] = mine.second[order[at]];
  }
  const Table owned = exchange(sorted, starts);
  free(starts), free(order), release(mine);
  return owned;
}

/* The pairs of rows of the whole tables that have equal keys. It frees both sides. */
static Table join(Table left, Table right) {
  const hashaccel_rows left_keys = keys_of(left), right_keys = keys_of(right);
  hashaccel_matches* matches;
  uint64_t count;
  check(hashaccel_join(stream, &left_keys, &right_keys, HASHACCEL_JOIN_INNER, &matches));
  check(hashaccel_matches_get_count(matches, &count));
  require(count <= INT32_MAX, "too many pairs for MPI's counts; take them in pieces");

  Table pairs = table_of((int)count);
  const hashaccel_pair_outputs out = {.size = sizeof out,
                                      .left = hashaccel_host_array(pairs.first, 8 * count),
                                      .right = hashaccel_host_array(pairs.second, 8 * count)};
  check(hashaccel_matches_write(stream, matches, 0, &out));
  for (int at = 0; at < pairs.count; ++at) {
    pairs.first[at] = left.second[pairs.first[at]];
    pairs.second[at] = right.second[pairs.second[at]];
  }
  hashaccel_matches_destroy(matches);
  release(left), release(right);
  return pairs;
}

static int by_value(const void* a, const void* b) {
  return (*(const int64_t*)a > *(const int64_t*)b) - (*(const int64_t*)a < *(const int64_t*)b);
}

/* Whether `got` has the pairs of `want`, which are in order. */
static int same_pairs(Table got, Table want) {
  for (int at = 0; at < got.count; ++at)
    got.first[at] = got.first[at] * RIGHT_ROWS + got.second[at];
  for (int at = 0; at < want.count; ++at)
    want.first[at] = want.first[at] * RIGHT_ROWS + want.second[at];
  qsort(got.first, got.count, sizeof *got.first, by_value);
  return got.count == want.count && memcmp(got.first, want.first, 8 * (size_t)got.count) == 0;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  hashaccel_device* device;
  check(hashaccel_device_open(argc > 1 ? argv[1] : "auto", &device));
  stream = hashaccel_device_stream(device);

  const Table left = shuffle(slice(LEFT_ROWS, rank, ranks));
  const Table right = shuffle(slice(RIGHT_ROWS, rank, ranks));
  const Table pairs = join(left, right);
  printf("rank %d joined %d left and %d right rows into %d pairs\n", rank, left.count, right.count,
         pairs.count);

  /* For the check, every pair goes to rank 0. */
  int* to_first = allocate(ranks + 1, sizeof(int));
  for (int to = 1; to <= ranks; ++to) to_first[to] = pairs.count;
  const Table all = exchange(pairs, to_first);
  if (rank == 0) {
    const Table alone = join(slice(LEFT_ROWS, 0, 1), slice(RIGHT_ROWS, 0, 1));
    require(alone.count > 0 && same_pairs(all, alone),
            "the ranks' pairs are not those of one process");
    printf("all right: %d ranks gave the %d pairs of one process\n", ranks, all.count);
    release(alone);
  }
  free(to_first), release(all);
  hashaccel_device_destroy(device);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
