/* A valid call of each function, for boundary.h to spoil. Those that need a program's own CUDA or
 * Vulkan objects are in cuda.c and vulkan.c. */
// clang-format off
#include "check.h"
#include "boundary.h"
// clang-format on

/* For the functions that have no status. */
#define ANSWERS(function, ...) HOLDS(function __VA_ARGS__)
#define DESTROYS(function, handle) (function(NULL), function(MISALIGNED(handle)), function(handle))
#define MISALIGNED(handle) ((void*)((uintptr_t)(handle) + 1))

#define VALUES(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})
#define INPUT(type, ...) array(VALUES(type, __VA_ARGS__), sizeof(type), 0)
#define OUTPUT(type, count) array(NULL, sizeof(type) * (count), sizeof(type), 1)
/* Keys and values may lie anywhere on the host. */
#define DATA(...) array(VALUES(uint64_t, __VA_ARGS__), memory.buffer ? 8 : 1, 0)
#define DATA_OUTPUT(count) array(NULL, 8 * (count), memory.buffer ? 8 : 1, 1)
#define SHAPE(...) (uint64_t[4]){__VA_ARGS__}, COUNT(((uint64_t[]){__VA_ARGS__}))
#define INTEGERS(...) tensor(INPUT(int32_t, __VA_ARGS__), HASHACCEL_I32, 0, 0)
#define ONES(type, ...) filled(type, 0, SHAPE(__VA_ARGS__))
#define RESULT(...) filled(HASHACCEL_F32, 1, SHAPE(__VA_ARGS__))

/* Every axis is as long, so that a stride of any matters. */
enum { ROWS = 4, N = 2 };

typedef struct {
  hashaccel_stream* stream;
  hashaccel_buffer* buffer;
  hashaccel_table *map, *index;
  hashaccel_plan* plan;
  hashaccel_join_table* right;
  hashaccel_matches* matches;
} Handles;

static Handles own, others;
static hashaccel_plan_options sizes = {
    .size = sizeof sizes, .batch = N, .heads = N, .queries = N, .keys = N};
static hashaccel_table_options map_options = {.size = sizeof map_options,
                                              .kind = HASHACCEL_MAP,
                                              .key_bytes = 8,
                                              .value_bytes = 8,
                                              .capacity = 64,
                                              .value_dtype = HASHACCEL_U64};

static hashaccel_array array(const void* values, uint64_t bytes, uint64_t alignment,
                             int is_output) {
  const size_t slot = memory.used;
  void* host = room();
  if (values) memcpy(host, values, bytes);
  memory.slots[slot].is_output = is_output, memory.slots[slot].alignment = alignment;
  return (hashaccel_array){memory.buffer, memory.buffer ? NULL : memory.host, slot * SLOT, bytes};
}

/* With a rank of 0, it has one axis, of 4-byte elements. */
static hashaccel_tensor tensor(hashaccel_array data, uint32_t dtype, const uint64_t* shape,
                               uint32_t rank) {
  hashaccel_tensor made = {.array = data, .dtype = dtype, .rank = 1, .shape = {data.bytes / 4}};
  if (rank) made.rank = rank, memcpy(made.shape, shape, sizeof made.shape);
  return made;
}

static hashaccel_tensor filled(uint32_t dtype, int is_output, const uint64_t* shape,
                               uint32_t rank) {
  const uint64_t width = dtype == HASHACCEL_F32 || dtype == HASHACCEL_I32 ? 4 : 1;
  uint32_t ones[SLOT / 4];
  uint64_t bytes = width;
  for (uint32_t axis = 0; axis < rank; ++axis) bytes *= shape[axis];
  for (size_t at = 0; at < COUNT(ones); ++at) ones[at] = dtype == HASHACCEL_F32 ? 0x3f800000 : 1;
  return tensor(array(is_output ? NULL : ones, bytes, width, is_output), dtype, shape, rank);
}

static Handles make_handles(const hashaccel_device* device) {
  Handles made;
  uint64_t keys[] = {1, 2, 3, 4};
  hashaccel_rows rows = {.size = sizeof rows, .keys = HOST(keys), .key_bytes = 8};
  hashaccel_table_options index = {
      .size = sizeof index, .kind = HASHACCEL_INDEX, .key_bytes = 8, .capacity = 64};
  OK(hashaccel_stream_create(device, &made.stream));
  OK(hashaccel_buffer_create(made.stream, sizeof memory.host, &made.buffer));
  OK(hashaccel_table_create(made.stream, &map_options, &made.map));
  OK(hashaccel_table_create(made.stream, &index, &made.index));
  OK(hashaccel_plan_create(made.stream, NULL, &sizes, &made.plan));
  OK(hashaccel_join_table_create(made.stream, &rows, NULL, &made.right));
  OK(hashaccel_join_table_probe(made.stream, made.right, &rows, 0, &made.matches));
  OK(hashaccel_stream_wait(made.stream));
  return made;
}

static void destroy_handles(const Handles* handles) {
  DESTROYS(hashaccel_stream_destroy, handles->stream);
  DESTROYS(hashaccel_buffer_destroy, handles->buffer);
  DESTROYS(hashaccel_table_destroy, handles->map);
  DESTROYS(hashaccel_table_destroy, handles->index);
  DESTROYS(hashaccel_plan_destroy, handles->plan);
  DESTROYS(hashaccel_join_table_destroy, handles->right);
  DESTROYS(hashaccel_matches_destroy, handles->matches);
}

static const void* stranger(const char* type) {
  if (IS(type, "hashaccel_stream*")) return others.stream;
  if (IS(type, "hashaccel_buffer*")) return others.buffer;
  if (IS(type, "hashaccel_table*")) return others.map;
  if (IS(type, "hashaccel_plan*")) return others.plan;
  if (IS(type, "hashaccel_join_table*")) return others.right;
  HOLDS(IS(type, "hashaccel_matches*"));
  return others.matches;
}

static uint64_t observe(void) {
  uint64_t digest = 0, keys[64], values[64], rows;
  const hashaccel_table* tables[] = {own.map, own.index, others.map};
  for (size_t each = 0; each < COUNT(tables); ++each) {
    const hashaccel_stream* on = tables[each] == others.map ? others.stream : stream;
    hashaccel_table_info info = {.size = sizeof info};
    hashaccel_export_outputs out = {.size = sizeof out, .keys = HOST(keys)};
    memset(values, 0, sizeof values);
    if (tables[each] != own.index) out.values = HOST(values);
    OK(hashaccel_table_get_info(on, tables[each], &info));
    OK(hashaccel_table_export(on, tables[each], &out, &rows));
    digest = (digest * 31 + info.capacity) * 31 + info.length;
    for (uint64_t row = 0; row < rows; ++row) digest += (keys[row] + 1) * (values[row] * 31 + 7);
  }
  hashaccel_plan_info plan = {.size = sizeof plan};
  OK(hashaccel_plan_get_info(stream, own.plan, &plan));
  return (digest * 31 + plan.full_tiles) * 31 + plan.partial_tiles;
}

static void devices(const hashaccel_device* device) {
  hashaccel_device_list* list;
  OK(hashaccel_device_list_create(&list));
  CASE(hashaccel_device_list_create, "", room());
  CASE(hashaccel_device_list_get, "", list, 0, sized_room(sizeof(hashaccel_device_info)));
  CASE(hashaccel_device_open, "name", "cpu", room());
  CASE(hashaccel_device_get_info, "", device, sized_room(sizeof(hashaccel_device_info)));
  CASE(hashaccel_stream_create, "", device, room());
  CASE(hashaccel_stream_wait, "", stream);
  CASE(hashaccel_stream_set_scratch_cap, "bytes", others.stream, HASHACCEL_NO_SCRATCH_CAP);
  OK(hashaccel_stream_set_scratch_cap(others.stream, HASHACCEL_NO_SCRATCH_CAP));
  CASE(hashaccel_stream_get_scratch_usage, "", stream, sized_room(sizeof(hashaccel_scratch_usage)));
  CASE(hashaccel_add_plugin_folder, "", ".");
  ANSWERS(hashaccel_version, () != NULL);
  ANSWERS(hashaccel_last_error, () != NULL);
  ANSWERS(hashaccel_device_list_length, (NULL) == 0);
  ANSWERS(hashaccel_device_list_length, (MISALIGNED(list)) == 0);
  ANSWERS(hashaccel_device_stream, (NULL) == NULL);
  ANSWERS(hashaccel_device_stream, (MISALIGNED(device)) == NULL);
  DESTROYS(hashaccel_device_list_destroy, list);
}

static void buffers(void) {
  CASE(hashaccel_buffer_create, "", stream, 64, room());
  CASE(hashaccel_buffer_write, "", stream, own.buffer, 0, room(), 64);
  CASE(hashaccel_buffer_read, "", stream, own.buffer, 0, room(), 64);
  CASE(hashaccel_buffer_wrap, "address bytes", stream, hashaccel_buffer_address(own.buffer), 64,
       room());
  ANSWERS(hashaccel_buffer_address, (NULL) == 0);
  ANSWERS(hashaccel_buffer_address, (MISALIGNED(own.buffer)) == 0);
  ANSWERS(hashaccel_host_array, (NULL, UINT64_MAX).bytes == UINT64_MAX);
  ANSWERS(hashaccel_buffer_array, (NULL, UINT64_MAX, UINT64_MAX).offset == UINT64_MAX);

  /* A wrapped buffer can name a null pointer, and on the CPU the other end of a copy. */
  hashaccel_buffer* all;
  uint64_t host[2] = {0};
  OK(hashaccel_buffer_wrap(stream, 0, INT64_MAX, &all));
  hashaccel_rows rows = {.size = sizeof rows, .keys = hashaccel_buffer_array(all, 0, 8)};
  INVALID(hashaccel_table_insert(stream, own.index, &rows, NULL, NULL), "keys is at address 0");
  INVALID(hashaccel_buffer_read(stream, all, 0, host, 8), "address 0");
  INVALID(hashaccel_buffer_write(stream, all, 0, host, 8), "address 0");
  INVALID(hashaccel_buffer_read(stream, own.buffer, 0, (void*)UINTPTR_MAX, 8), "last address");
  if (scene.mapped) {
    INVALID(hashaccel_buffer_read(stream, all, (uintptr_t)host + 4, host, 8), "overlap");
    INVALID(hashaccel_buffer_write(stream, all, (uintptr_t)host + 4, host, 8), "overlap");
  }
  hashaccel_buffer_destroy(all);
}

/* Rows whose keys are new to the tables, or those of the last call. */
static hashaccel_rows rows_of(int are_new) {
  static uint64_t first;
  first += are_new ? ROWS : 0;
  return (hashaccel_rows){.size = sizeof(hashaccel_rows),
                          .keys = DATA(first, first + 1, first + 2, first + 3),
                          .mask = INPUT(uint8_t, 1, 1, 0, 1),
                          .key_bytes = 8};
}

static void tables(void) {
  CASE(hashaccel_table_create, "", stream, &map_options, room());
  CASE(hashaccel_table_save, "", stream, own.map, "map.safetensors");
  CASE(hashaccel_table_load, "options", stream, "map.safetensors", &map_options, room());
  CASE(hashaccel_table_reserve, "", stream, own.map, 100);
  CASE(hashaccel_table_reserve_scratch, "bytes", stream, own.map, ROWS, HASHACCEL_SCRATCH_COLUMNS,
       room());
  CASE(hashaccel_table_get_info, "", stream, own.map, sized_room(sizeof(hashaccel_table_info)));
  CASE(hashaccel_table_get_probe_lengths, "", stream, own.map,
       sized_room(sizeof(hashaccel_probe_lengths)));
  CASE(hashaccel_table_clear, "", stream, own.map);
}

static void table_rows(void) {
#define OUTPUTS(...) (&(hashaccel_row_outputs){.size = sizeof(hashaccel_row_outputs), __VA_ARGS__})
#define FLAGS OUTPUT(uint8_t, ROWS)
  hashaccel_insert_options min = {sizeof min, HASHACCEL_ON_DUPLICATE_MIN, 0};
  hashaccel_rows rows = rows_of(1);
  rows.values = DATA(5, 6, 7, 8);
  CASE(hashaccel_table_insert, "outputs", stream, own.map, &rows, &min,
       OUTPUTS(.is_new = FLAGS, .refused = FLAGS, .won = FLAGS));
  rows = rows_of(0);
  CASE(hashaccel_table_insert, "outputs", stream, own.index, &rows, NULL,
       OUTPUTS(.ids = OUTPUT(int64_t, ROWS)));

  hashaccel_find_options missing = {.size = sizeof missing, .missing_value = &(uint64_t){9}};
  rows = rows_of(0);
  CASE(hashaccel_table_find, "options outputs missing_value", stream, own.map, &rows, &missing,
       OUTPUTS(.found = FLAGS, .values = DATA_OUTPUT(ROWS)));

  uint64_t count;
  OK(hashaccel_table_export(stream, own.map, NULL, &count));
  hashaccel_export_outputs out = {
      .size = sizeof out, .keys = DATA_OUTPUT(count), .values = DATA_OUTPUT(count)};
  CASE(hashaccel_table_export, "outputs rows", stream, own.map, &out, room());
  OK(hashaccel_table_export(stream, own.index, NULL, &count));
  out = (hashaccel_export_outputs){
      .size = sizeof out, .keys = DATA_OUTPUT(count), .live = OUTPUT(uint8_t, count)};
  CASE(hashaccel_table_export, "outputs rows", stream, own.index, &out, room());

  rows = rows_of(0);
  CASE(hashaccel_table_erase, "outputs", stream, own.map, &rows,
       OUTPUTS(.erased = FLAGS, .values = DATA_OUTPUT(ROWS)));
}

static hashaccel_group_outputs groups(uint64_t most) {
  return (hashaccel_group_outputs){.size = sizeof(hashaccel_group_outputs),
                                   .offsets = OUTPUT(int64_t, most + 1),
                                   .rows = OUTPUT(int64_t, ROWS),
                                   .ids = OUTPUT(int64_t, ROWS)};
}

static void groups_and_joins(void) {
  hashaccel_rows rows = rows_of(0);
  hashaccel_group_outputs out = groups(ROWS);
  CASE(hashaccel_group, "outputs groups", stream, &rows, &out, room());
  hashaccel_column column = {.data = array(VALUES(uint64_t, 1, 2, 3, 4), 1, 0),
                             .field_bytes = 8,
                             .validity = INPUT(uint8_t, 0xf0, 0xff),
                             .validity_first_bit = 6};
  rows = (hashaccel_rows){.size = sizeof rows, .columns = &column, .column_count = 1};
  rows.mask = INPUT(uint8_t, 0xff, 0xfe), rows.mask_first_bit = 7;
  rows.flags = HASHACCEL_ROWS_BITMAP, out = groups(3);
  CASE(hashaccel_partition, "outputs", stream, &rows, 3, &out);

  hashaccel_join_options options = {.size = sizeof options};
  rows = rows_of(0);
  CASE(hashaccel_join_table_create, "options", stream, &rows, &options, room());
  rows = rows_of(0);
  CASE(hashaccel_join_table_probe, "", stream, own.right, &rows, HASHACCEL_JOIN_LEFT, room());
  hashaccel_rows left = rows_of(0), right = rows_of(0);
  CASE(hashaccel_join, "", stream, &left, &right, HASHACCEL_JOIN_INNER, room());
  CASE(hashaccel_matches_get_count, "", own.matches, room());
  hashaccel_pair_outputs pairs = {
      .size = sizeof pairs, .left = OUTPUT(int64_t, 3), .right = OUTPUT(int64_t, 3)};
  CASE(hashaccel_matches_write, "", stream, own.matches, 1, &pairs);
}

static void slots(void) {
  hashaccel_buckets buckets = {.size = sizeof buckets,
                               .fill = array(VALUES(uint32_t, 0, 0), 4, 1),
                               .occupancy = array(VALUES(uint32_t, 0, 0), 4, 1),
                               .bucket_size = 4};
  hashaccel_slot_requests requests = {.size = sizeof requests,
                                      .start = INPUT(uint32_t, 0, 1, 1),
                                      .step = INPUT(uint32_t, 1, 1, 1),
                                      .active = INPUT(uint32_t, 1, 0, 1)};
  hashaccel_slot_outputs out = {.size = sizeof out,
                                .bucket = OUTPUT(uint32_t, 3),
                                .slot = OUTPUT(uint32_t, 3),
                                .placed = OUTPUT(uint32_t, 3)};
  CASE(hashaccel_reserve_slots, "outputs", stream, &buckets, &requests, &out);
}

static void scratch(void) {
  const hashaccel_work each[] = {
      {.kind = HASHACCEL_WORK_GROUP, .flags = HASHACCEL_WORK_NULLS, .key_bytes = 8},
      {.kind = HASHACCEL_WORK_JOIN, .right_rows = ROWS, .key_bytes = 3},
      {.kind = HASHACCEL_WORK_PARTITION, .flags = HASHACCEL_WORK_IDS, .key_bytes = 8, .shards = 3},
      {.kind = HASHACCEL_WORK_SLOTS, .buckets = 2, .bucket_size = 4}};
  for (size_t at = 0; at < COUNT(each); ++at) {
    hashaccel_work work = each[at];
    work.size = sizeof work, work.rows = ROWS;
    CASE(hashaccel_stream_reserve_scratch, "bytes", stream, &work,
         at % 2 * HASHACCEL_SCRATCH_SIZE_ONLY, room());
  }
}

/* Every part but packing. The numbers that may be anything are ANY_SIZE. */
#define ANY_SIZE "window_left window_right block_queries block_keys top_k "
static hashaccel_mask whole_mask(void) {
  return (hashaccel_mask){
      .size = sizeof(hashaccel_mask),
      .flags = HASHACCEL_MASK_WINDOW_LEFT | HASHACCEL_MASK_WINDOW_RIGHT | HASHACCEL_MASK_TOP_K,
      .offset_kind = HASHACCEL_OFFSET_PER_ENTRY,
      .offsets = INTEGERS(0, 1),
      .q_lengths = INTEGERS(2, 1),
      .kv_lengths = INTEGERS(1, 2),
      .q_segments = ONES(HASHACCEL_I32, N, N),
      .kv_segments = ONES(HASHACCEL_I32, N, N),
      .span_starts = ONES(HASHACCEL_I32, N, N),
      .span_ends = ONES(HASHACCEL_I32, N, N),
      .keep = ONES(HASHACCEL_BOOL, N, 16),
      .keep_bits = ONES(HASHACCEL_U8, N, 2),
      .key_starts = INTEGERS(0, 1),
      .blocks = ONES(HASHACCEL_BOOL, N, N),
      .block_queries = 1,
      .block_keys = 1,
      .top_k = 1,
      .top_k_bias = ONES(HASHACCEL_F32, N, N)};
}

static void plans(void) {
  hashaccel_mask mask = whole_mask();
  CASE(hashaccel_plan_create, ANY_SIZE "mask", stream, &mask, &sizes, room());
  mask = (hashaccel_mask){.size = sizeof mask, .flags = HASHACCEL_MASK_CAUSAL};
  CASE(hashaccel_plan_update, "mask max_batch max_queries max_keys", stream, own.plan, &mask,
       &sizes);
  CASE(hashaccel_plan_get_info, "", stream, own.plan, sized_room(sizeof(hashaccel_plan_info)));
  CASE(hashaccel_plan_get_tiles, "", stream, own.plan, 1, 1, room(), 1);
}

static hashaccel_attention_inputs inputs_of(uint64_t batch, uint64_t queries) {
  return (hashaccel_attention_inputs){.size = sizeof(hashaccel_attention_inputs),
                                      .q = ONES(HASHACCEL_F32, batch, N, queries, N),
                                      .k = ONES(HASHACCEL_F32, batch, N, queries, N),
                                      .v = ONES(HASHACCEL_F32, batch, N, queries, N)};
}

static hashaccel_attention_outputs results(uint64_t batch, uint64_t queries) {
  return (hashaccel_attention_outputs){sizeof(hashaccel_attention_outputs),
                                       RESULT(batch, N, queries, N), RESULT(batch, N, queries, 2),
                                       RESULT(batch, N, queries)};
}

static hashaccel_attention_outputs attended(void) {
  return (hashaccel_attention_outputs){.size = sizeof(hashaccel_attention_outputs),
                                       .out = ONES(HASHACCEL_F32, N, N, N, N),
                                       .stats = ONES(HASHACCEL_F32, N, N, N, 2)};
}

static hashaccel_attention_gradients every_gradient(void) {
  return (hashaccel_attention_gradients){.size = sizeof(hashaccel_attention_gradients),
                                         .dout = ONES(HASHACCEL_F32, N, N, N, N),
                                         .dq = RESULT(N, N, N, N),
                                         .dk = RESULT(N, N, N, N),
                                         .dv = RESULT(N, N, N, N),
                                         .dbias = RESULT(N, N),
                                         .dsinks = RESULT(N)};
}

static void attention(void) {
  hashaccel_attention_options options = {
      .size = sizeof options, .flags = HASHACCEL_ATTENTION_SCALE, .scale = 1, .softcap = 5};
  hashaccel_mask mask = whole_mask();
  hashaccel_bias bias = {sizeof bias, ONES(HASHACCEL_F32, N, N), ONES(HASHACCEL_F32, N)};
  hashaccel_attention_inputs in = inputs_of(N, N);
  hashaccel_attention_outputs out = results(N, N);
  in.mask = &mask, in.bias = &bias, in.sinks = ONES(HASHACCEL_F32, N);
  in.page_table = tensor(INPUT(int32_t, 0, 1, 1, 0), HASHACCEL_I32, SHAPE(N, 2)), in.paged_keys = N;
  CASE(hashaccel_attention_forward, ANY_SIZE "options mask bias", stream, &in, &options, &out);

  mask = (hashaccel_mask){.size = sizeof mask,
                          .q_starts = INTEGERS(0, 2, 4),
                          .kv_starts = INTEGERS(0, 2, 4),
                          .longest_queries = 2,
                          .longest_keys = 2};
  in = inputs_of(1, 4), in.mask = &mask, out = results(1, 4);
  CASE(hashaccel_attention_forward, "mask", stream, &in, NULL, &out);

  bias = (hashaccel_bias){.size = sizeof bias, .dense = ONES(HASHACCEL_F32, N, N)};
  in = inputs_of(N, N), in.plan = own.plan, in.bias = &bias, in.sinks = ONES(HASHACCEL_F32, N);
  hashaccel_attention_outputs a = attended();
  hashaccel_attention_gradients gradients = every_gradient();
  CASE(hashaccel_attention_backward, "options plan lse", stream, &in, &options, &a, &gradients);

  bias.dense = ONES(HASHACCEL_F32, N, N), mask = whole_mask();
  in = inputs_of(N, N), in.mask = &mask, in.bias = &bias, in.sinks = ONES(HASHACCEL_F32, N);
  gradients = every_gradient();
  CASE(hashaccel_attention_reserve_scratch, ANY_SIZE "options mask gradients bytes", stream, &in,
       &options, &gradients, 0, room());

  in = inputs_of(N, N);
  gradients = (hashaccel_attention_gradients){.size = sizeof gradients,
                                              .dout = ONES(HASHACCEL_F32, N, N, N, N)};
  CASE(hashaccel_attention_get_path, "options gradients dq dk dv dbias dsinks", stream, &in,
       &options, &gradients, sized_room(sizeof(hashaccel_attention_path)));

  a = attended(), out = results(N, N);
  hashaccel_attention_outputs b = attended();
  CASE(hashaccel_attention_merge, "lse", stream, &a, &b, &out);
}

static void run(const hashaccel_device* device) {
  hashaccel_device* other;
  hashaccel_device_info info = {.size = sizeof info};
  OK(hashaccel_device_get_info(device, &info));
  OK(hashaccel_device_open("cpu/threads=1", &other));
  own = make_handles(device), others = make_handles(other);
  if (info.kind == HASHACCEL_DEVICE_CPU) scene.mapped = hashaccel_buffer_address(own.buffer);
  scene.stranger = stranger;

  devices(device);
  scene.observe = observe;
  for (int place = 0; place < 2; ++place) {
    table_rows();
    /* lavapipe takes long to compile the kernels, and the CPU shows that these calls are valid. */
    scene.only_refuses = info.kind == HASHACCEL_DEVICE_SOFTWARE_GPU && !getenv("HASHACCEL_SOAK");
    groups_and_joins(), slots(), scratch(), plans(), attention();
    scene.only_refuses = 0;
    memory.buffer = own.buffer;
  }
  buffers(), tables();

  for (const Member* each = MEMBERS; each < MEMBERS + COUNT(MEMBERS); ++each)
    if (!was_given[each - MEMBERS] &&
        (IS(each->type, "hashaccel_array") || IS(each->type, "hashaccel_tensor")))
      complain_of(each, "left out", "no case gives this array");
  printf("%lu calls were refused\n", refusals);
  destroy_handles(&own), destroy_handles(&others);
  DESTROYS(hashaccel_device_destroy, other);
}
