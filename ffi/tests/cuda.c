/* A program with a CUDA context, streams, memory and graphs of its own. It needs no toolkit. */
#include <dlfcn.h>

// clang-format off
#include "check.h"
#include "boundary.h"
#include "replay.h"
// clang-format on

#define DRIVER(X)                                                     \
  X(cuDevicePrimaryCtxRetain, (void**, int))                          \
  X(cuDevicePrimaryCtxRelease_v2, (int))                              \
  X(cuCtxPushCurrent_v2, (void*))                                     \
  X(cuCtxPopCurrent_v2, (void**))                                     \
  X(cuCtxGetCurrent, (void**))                                        \
  X(cuThreadExchangeStreamCaptureMode, (int*))                        \
  X(cuMemAlloc_v2, (uint64_t*, size_t))                               \
  X(cuMemFree_v2, (uint64_t))                                         \
  X(cuMemsetD32Async, (uint64_t, unsigned, size_t, void*))            \
  X(cuStreamCreate, (void**, unsigned))                               \
  X(cuStreamDestroy_v2, (void*))                                      \
  X(cuStreamSynchronize, (void*))                                     \
  X(cuEventCreate, (void**, unsigned))                                \
  X(cuEventRecord, (void*, void*))                                    \
  X(cuEventQuery, (void*))                                            \
  X(cuEventDestroy_v2, (void*))                                       \
  X(cuStreamBeginCapture_v2, (void*, int))                            \
  X(cuStreamEndCapture, (void*, void**))                              \
  X(cuGraphInstantiateWithFlags, (void**, void*, unsigned long long)) \
  X(cuGraphLaunch, (void*, void*))                                    \
  X(cuGraphDestroy, (void*))                                          \
  X(cuGraphExecDestroy, (void*))
#define DECLARE(name, parameters) static int(*name) parameters;
#define LOAD(name, parameters) HOLDS((*(void**)& name = dlsym(driver, #name)) != NULL);
DRIVER(DECLARE)

#define CU(call) HOLDS((call) == 0)
#define UNSUPPORTED(call, text) FAILS(call, HASHACCEL_UNSUPPORTED, text)
#define PUT(array, type, ...)                                                          \
  OK(hashaccel_buffer_write(stream, everything, (array).offset, (type[]){__VA_ARGS__}, \
                            (array).bytes))
#define READS(array, type, ...)                                                     \
  do {                                                                              \
    type got[sizeof((type[]){__VA_ARGS__}) / sizeof(type)];                         \
    OK(hashaccel_buffer_read(stream, everything, (array).offset, got, sizeof got)); \
    SAME(got, type, __VA_ARGS__);                                                   \
  } while (0)

enum { ROWS = 4, ARENA = 1 << 16, NON_BLOCKING = 1, UNTIMED = 2, NOT_READY = 600 };

/* The program's stream, which `stream` wraps, and its memory, which `everything` reaches. */
static void* cu_stream;
static uint64_t arena, taken;
static hashaccel_buffer* everything;

static hashaccel_array array(uint64_t bytes) {
  taken += 256;
  HOLDS(bytes <= 256 && taken < ARENA);
  return hashaccel_buffer_array(everything, arena + taken, bytes);
}

static hashaccel_table* table(uint32_t kind, uint32_t flags, uint64_t value_bytes,
                              uint64_t capacity) {
  hashaccel_table_options options = {.size = sizeof options,
                                     .kind = kind,
                                     .flags = flags,
                                     .key_bytes = 8,
                                     .value_bytes = value_bytes,
                                     .capacity = capacity};
  hashaccel_table* made;
  OK(hashaccel_table_create(stream, &options, &made));
  return made;
}

static void begin(void) { CU(cuStreamBeginCapture_v2(cu_stream, 0)); }

static void* end(void) {
  void *graph, *executable;
  CU(cuStreamEndCapture(cu_stream, &graph));
  CU(cuGraphInstantiateWithFlags(&executable, graph, 0));
  CU(cuGraphDestroy(graph));
  return executable;
}

static void replay(void* graph) { CU(cuGraphLaunch(graph, cu_stream)); }

/* Only the simulated driver is sure to hold work back until something waits. */
static void calls_follow_the_callers_work_without_waiting(int is_simulated) {
  hashaccel_table* index = table(HASHACCEL_INDEX, HASHACCEL_TABLE_FIXED, 0, 8);
  hashaccel_rows rows = {.size = sizeof rows, .keys = array(8 * ROWS)};
  hashaccel_row_outputs ids = {.size = sizeof ids, .ids = array(8 * ROWS)};
  PUT(rows.keys, uint64_t, 1, 2, 3, 4);
  void* event;
  CU(cuEventCreate(&event, UNTIMED));
  CU(cuMemsetD32Async(rows.keys.offset + 8, 7, 4, cu_stream));
  CU(cuEventRecord(event, cu_stream));
  OK(hashaccel_table_insert(stream, index, &rows, NULL, &ids));
  hashaccel_table_destroy(index);
  HOLDS(!is_simulated || cuEventQuery(event) == NOT_READY);
  READS(ids.ids, int64_t, 0, 1, 1, 2);
  CU(cuEventDestroy_v2(event));
}

static void replays_see_each_others_keys_ids_and_faults(const hashaccel_stream* other) {
  hashaccel_table* index = table(HASHACCEL_INDEX, HASHACCEL_TABLE_FIXED, 0, 300);
  hashaccel_table_info info = {.size = sizeof info};
  hashaccel_rows rows = {.size = sizeof rows, .keys = array(8 * ROWS)};
  hashaccel_row_outputs ids = {.size = sizeof ids, .ids = array(8 * ROWS)};
  OK(hashaccel_table_reserve_scratch(stream, index, ROWS, 0, NULL));
  begin();
  OK(hashaccel_table_insert(stream, index, &rows, NULL, &ids));
  void* insert = end();
  begin();
  OK(hashaccel_table_erase(stream, index, &rows, NULL));
  void* erase = end();
  begin();
  OK(hashaccel_table_clear(stream, index));
  void* clear = end();
  OK(hashaccel_table_get_info(stream, index, &info));
  HOLDS(info.length == 0);

  /* The graphs' scratch is outgrown, and the host last saw a table with no free id. */
  OK(hashaccel_table_reserve_scratch(stream, index, 50000, 0, NULL));
  for (uint64_t key = 0; key < 300; key += ROWS) {
    PUT(rows.keys, uint64_t, key, key + 1, key + 2, key + 3);
    replay(insert);
  }
  READS(ids.ids, int64_t, 296, 297, 298, 299);
  PUT(rows.keys, uint64_t, 290, 5, 200, 5);
  replay(erase);
  PUT(rows.keys, uint64_t, 1000, 7, 1001, 1000);
  replay(insert);
  READS(ids.ids, int64_t, 5, 7, 200, 5);
  PUT(rows.keys, uint64_t, 1002, 1002, 0, 1001);
  OK(hashaccel_table_insert(stream, index, &rows, NULL, &ids));
  READS(ids.ids, int64_t, 290, 290, 0, 200);

  PUT(rows.keys, uint64_t, 2000, 1, 2, 3);
  for (int round = 0; round < 2; ++round) {
    replay(insert);
    FAILS(hashaccel_stream_wait(stream), HASHACCEL_TABLE_FULL, "full");
    OK(hashaccel_stream_wait(stream));
  }
  INVALID(hashaccel_table_reserve(other, index, 10000), "recorded work uses it");
  replay(clear);
  replay(insert);
  READS(ids.ids, int64_t, 0, 1, 2, 3);
  CU(cuGraphExecDestroy(insert));
  CU(cuGraphExecDestroy(erase));
  CU(cuGraphExecDestroy(clear));
  hashaccel_table_destroy(index);
}

/* Values of 10 bytes need packing, and their `missing_value` an upload. */
static void a_refusal_or_other_work_leaves_the_capture_whole(const hashaccel_device* device) {
  const hashaccel_stream* other = hashaccel_device_stream(device);
  hashaccel_table *map = table(HASHACCEL_MAP, 0, 10, 8), *unmade;
  hashaccel_table_info info = {.size = sizeof info};
  hashaccel_table_options options = {.size = sizeof options, .kind = HASHACCEL_SET, .key_bytes = 8};
  uint64_t key[] = {9};
  uint16_t value[] = {1, 2, 3, 4, 5}, missing[] = {6, 6, 6, 6, 7};
  hashaccel_rows host = {.size = sizeof host, .keys = HOST(key), .values = HOST(value)};
  OK(hashaccel_table_insert(other, map, &host, NULL, NULL));
  hashaccel_rows rows = {.size = sizeof rows, .keys = array(16), .key_bytes = 8};
  hashaccel_row_outputs out = {.size = sizeof out, .values = array(20)};
  hashaccel_find_options find = {.size = sizeof find, .missing_value = missing};
  PUT(rows.keys, uint64_t, 8, 9);
  hashaccel_join_table* right;
  hashaccel_matches* matches;
  OK(hashaccel_join_table_create(stream, &rows, NULL, &right));

  begin();
  hashaccel_stream* late;
  OK(hashaccel_stream_wrap_cuda(device, cu_stream, &late));
  OK(hashaccel_table_find(late, map, &rows, &find, &out));
  UNSUPPORTED(hashaccel_join_table_probe(late, right, &rows, HASHACCEL_JOIN_INNER, &matches),
              "cannot be recorded");
  UNSUPPORTED(hashaccel_table_insert(late, map, &host, NULL, NULL), "keys is host memory");
  rows.values = array(20);
  UNSUPPORTED(hashaccel_table_insert(late, map, &rows, NULL, NULL), "make the table fixed");
  UNSUPPORTED(hashaccel_table_get_info(late, map, &info), "cannot be recorded");
  UNSUPPORTED(hashaccel_table_create(late, &options, &unmade), "cannot be recorded");
  UNSUPPORTED(hashaccel_stream_wait(late), "cannot be recorded");
  UNSUPPORTED(hashaccel_buffer_read(late, everything, arena, key, 8), "cannot be recorded");
  UNSUPPORTED(hashaccel_buffer_write(late, everything, arena, key, 8), "cannot be recorded");
  /* This allocates, uploads, waits and frees. */
  key[0] = 10;
  OK(hashaccel_table_insert(other, map, &host, NULL, NULL));
  void* graph = end();

  memset(missing, 0, sizeof missing);
  PUT(rows.keys, uint64_t, 10, 11);
  replay(graph);
  READS(out.values, uint16_t, 1, 2, 3, 4, 5, 6, 6, 6, 6, 7);
  INVALID(hashaccel_table_reserve(other, map, 10000), "recorded work uses it");
  CU(cuGraphExecDestroy(graph));
  hashaccel_stream_destroy(late);
  OK(hashaccel_table_reserve(other, map, 10000));
  hashaccel_table_destroy(map);
  hashaccel_join_table_destroy(right);
}

static void* captured;
static void end_capture(void) { captured = end(); }
static void replay_capture(void) { replay(captured); }

static hashaccel_tensor column(uint64_t rows) {
  return (hashaccel_tensor){
      .array = array(4 * rows), .dtype = HASHACCEL_F32, .rank = 2, .shape = {rows, 1}};
}

/* With equal scores, the output is the mean of the kept values. */
static void attention_replays_with_new_lengths(void) {
  hashaccel_mask mask = {
      .size = sizeof mask,
      .kv_lengths = {.array = array(4), .dtype = HASHACCEL_I32, .rank = 1, .shape = {1}}};
  hashaccel_plan_options sizes = {
      .size = sizeof sizes, .batch = 1, .heads = 1, .queries = 1, .keys = 4};
  hashaccel_attention_inputs in = {
      .size = sizeof in, .q = column(1), .k = column(4), .v = column(4)};
  hashaccel_attention_outputs out = {.size = sizeof out, .out = column(1)};
  PUT(in.q.array, float, 0);
  PUT(in.k.array, float, 0, 0, 0, 0);
  PUT(in.v.array, float, 2, 4, 6, 20);
  PUT(mask.kv_lengths.array, int32_t, 1);
  hashaccel_plan* plan;
  OK(hashaccel_plan_create(stream, &mask, &sizes, &plan));
  void* graphs[3];
  in.plan = plan;
  for (int updates = 0; updates < 2; ++updates) {
    begin();
    if (updates) OK(hashaccel_plan_update(stream, plan, &mask, &sizes));
    OK(hashaccel_attention_forward(stream, &in, NULL, &out));
    graphs[updates] = end();
  }
  hashaccel_attention_inputs unplanned = in;
  unplanned.plan = NULL, unplanned.mask = &mask;
  begin();
  OK(hashaccel_attention_forward(stream, &unplanned, NULL, &out));
  graphs[2] = end();

  PUT(mask.kv_lengths.array, int32_t, 2);
  replay(graphs[0]);
  READS(out.out.array, float, 2);
  OK(hashaccel_plan_update(stream, plan, &mask, &sizes));
  replay(graphs[0]);
  READS(out.out.array, float, 3);
  PUT(mask.kv_lengths.array, int32_t, 4);
  replay(graphs[1]);
  READS(out.out.array, float, 8);
  PUT(mask.kv_lengths.array, int32_t, 1);
  replay(graphs[2]);
  READS(out.out.array, float, 2);

  sizes.keys = 3;
  INVALID(hashaccel_plan_update(stream, plan, &mask, &sizes), "recorded work uses the plan");
  OK(hashaccel_attention_forward(stream, &in, NULL, &out));
  READS(out.out.array, float, 8);
  for (int each = 0; each < 3; ++each) CU(cuGraphExecDestroy(graphs[each]));
  hashaccel_plan_destroy(plan);
}

/* The table's next user follows a stream that no longer exists, and then each default stream. */
static void tables_keep_their_order_across_streams(const hashaccel_device* device) {
  hashaccel_table* index = table(HASHACCEL_INDEX, HASHACCEL_TABLE_FIXED, 0, 8);
  void* handles[] = {NULL, NULL, (void*)1, (void*)2};
  hashaccel_row_outputs ids = {.size = sizeof ids, .ids = array(8)};
  hashaccel_rows rows[4];
  for (uint64_t each = 0; each < 4; ++each) {
    rows[each] = (hashaccel_rows){.size = sizeof *rows, .keys = array(8)};
    PUT(rows[each].keys, uint64_t, 50 - each);
  }
  CU(cuStreamCreate(&handles[0], NON_BLOCKING));
  for (int each = 0; each < 4; ++each) {
    hashaccel_stream* wrapped;
    OK(hashaccel_stream_wrap_cuda(device, handles[each], &wrapped));
    OK(hashaccel_table_insert(wrapped, index, &rows[each], NULL, NULL));
    if (each == 0) CU(cuStreamDestroy_v2(handles[0]));
    hashaccel_stream_destroy(wrapped);
  }
  OK(hashaccel_table_find(stream, index, &rows[3], NULL, &ids));
  READS(ids.ids, int64_t, 3);
  hashaccel_table_destroy(index);
}

struct Ledger {
  uint64_t held, limit, skew;
};

/* For an allocator with no context. */
static struct Ledger spare = {.limit = UINT64_MAX};

static uint64_t allocate(void* context, uint64_t bytes) {
  struct Ledger* ledger = context ? context : &spare;
  uint64_t address;
  if (bytes > ledger->limit) return 0;
  CU(cuMemAlloc_v2(&address, bytes));
  ledger->held += bytes;
  return address + ledger->skew;
}

static void deallocate(void* context, uint64_t address, uint64_t bytes) {
  struct Ledger* ledger = context ? context : &spare;
  CU(cuMemFree_v2(address - ledger->skew));
  ledger->held -= bytes;
}

static void memory_comes_from_the_allocator_and_goes_back(void) {
  struct Ledger ledger = {.limit = 1 << 20};
  hashaccel_allocator allocator = {sizeof allocator, &ledger, allocate, NULL};
  hashaccel_device* device;
  INVALID(hashaccel_device_open_with_allocator("cuda", &allocator, &device), "deallocate");
  allocator.deallocate = deallocate;
  UNSUPPORTED(hashaccel_device_open_with_allocator("cpu", &allocator, &device), "only cuda");
  OK(hashaccel_device_open_with_allocator("cuda", &allocator, &device));
  const hashaccel_stream* own = hashaccel_device_stream(device);
  const uint64_t before = ledger.held;
  hashaccel_buffer* buffer;
  OK(hashaccel_buffer_create(own, 4096, &buffer));
  HOLDS(ledger.held == before + 4096 && hashaccel_buffer_address(buffer) != 0);
  hashaccel_buffer_destroy(buffer);
  OK(hashaccel_stream_wait(own));
  FAILS(hashaccel_buffer_create(own, 2 << 20, &buffer), HASHACCEL_OUT_OF_MEMORY, "too little");
  HOLDS(ledger.held == before);
  ledger.skew = 16;
  INVALID(hashaccel_buffer_create(own, 64, &buffer), "multiples of 64");
  ledger.skew = 0;
  hashaccel_device_destroy(device);
  CASE(hashaccel_device_open_with_allocator, "context", "cuda", &allocator, room());
  HOLDS(ledger.held == 0 && spare.held == 0);
}

static void run(const hashaccel_device* device) {
  void *driver = dlopen("libcuda.so", RTLD_NOW), *context, *current;
  HOLDS(driver || (driver = dlopen("libcuda.so.1", RTLD_NOW)));
  DRIVER(LOAD)
  CU(cuCtxGetCurrent(&current));
  HOLDS(current == NULL);
  CU(cuDevicePrimaryCtxRetain(&context, 0));
  CU(cuCtxPushCurrent_v2(context));
  CU(cuStreamCreate(&cu_stream, NON_BLOCKING));
  CU(cuMemAlloc_v2(&arena, ARENA));

  hashaccel_device_info info = {.size = sizeof info};
  hashaccel_stream* wrapped;
  OK(hashaccel_device_get_info(device, &info));
  OK(hashaccel_stream_wrap_cuda(device, cu_stream, &wrapped));
  stream = wrapped;
  INVALID(hashaccel_buffer_wrap(stream, UINT64_MAX, 2, &everything), "past the last address");
  OK(hashaccel_buffer_wrap(stream, 0, INT64_MAX, &everything));

  calls_follow_the_callers_work_without_waiting(strstr(info.label, "simulated") != NULL);
  replays_see_each_others_keys_ids_and_faults(hashaccel_device_stream(device));
  a_refusal_or_other_work_leaves_the_capture_whole(device);
  attention_replays_with_new_lengths();
  runs_give_the_cpus_answers(hashaccel_device_stream(device), stream, begin, end_capture,
                             replay_capture);
  CU(cuGraphExecDestroy(captured));
  hashaccel_stream* capped;
  OK(hashaccel_stream_wrap_cuda(device, cu_stream, &capped));
  cut_calls_give_the_cpus_answers(hashaccel_device_stream(device), capped, begin, end_capture,
                                  replay_capture);
  CU(cuGraphExecDestroy(captured));
  hashaccel_stream_destroy(capped);
  tables_keep_their_order_across_streams(device);
  CASE(hashaccel_stream_wrap_cuda, "cu_stream", device, cu_stream, room());
  memory_comes_from_the_allocator_and_goes_back();

  hashaccel_device* second;
  if (hashaccel_device_open("cuda:1", &second) == HASHACCEL_OK) {
    hashaccel_stream* wrong;
    INVALID(hashaccel_stream_wrap_cuda(second, cu_stream, &wrong), "primary context");
    hashaccel_device_destroy(second);
  }

  hashaccel_buffer_destroy(everything);
  hashaccel_stream_destroy(wrapped);
  int mode = 0;
  CU(cuThreadExchangeStreamCaptureMode(&mode));
  CU(cuStreamSynchronize(cu_stream));
  CU(cuStreamDestroy_v2(cu_stream));
  CU(cuMemFree_v2(arena));
  CU(cuCtxPopCurrent_v2(&current));
  HOLDS(current == context && mode == 0);
  CU(cuDevicePrimaryCtxRelease_v2(0));
}
