/* hashaccel: bulk hash tables, and attention with any mask and bias, on CUDA, Vulkan and the CPU.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 * Generated from the Rust source by cbindgen; do not edit.
 *
 * Conventions
 *
 * - A call that can fail returns a hashaccel_status, and hashaccel_last_error() has its message.
 *   A refused call changes nothing and writes no output. A fault that only the device can see,
 *   such as a full table or a bad length in a buffer, is no refusal: every output is written.
 * - A struct with a `size` field must have it set to the struct's size. Zero every other field
 *   first: zero means the default, and where zero is a legal value a flag says that it was given.
 *   Later releases add fields only at the end. A pointer to options may be NULL for the defaults.
 * - Every call names a stream. If all of its arrays are buffers it only queues work, and such a
 *   fault is returned by the stream's next wait. If any is host memory, it
 *   waits and reports at once.
 * - An output must not overlap any other array of its call, and all handles of a call must be of
 *   one device. Both are checked. That a pointer is to live memory of the stated size cannot be.
 * - Handles are opaque and may be used from several threads. Each is destroyed once, in any order,
 *   even with work still queued. Destroying NULL does nothing.
 */

#ifndef HASHACCEL_H
#define HASHACCEL_H

#include <stdint.h>

// IEEE single precision.
#define HASHACCEL_F32 1

// IEEE half precision.
#define HASHACCEL_F16 2

// The upper half of a float.
#define HASHACCEL_BF16 3

// int32_t.
#define HASHACCEL_I32 4

// int64_t.
#define HASHACCEL_I64 5

// A byte, true unless it is zero.
#define HASHACCEL_BOOL 6

// double.
#define HASHACCEL_F64 7

// uint32_t.
#define HASHACCEL_U32 8

// uint64_t.
#define HASHACCEL_U64 9

// int8_t.
#define HASHACCEL_I8 10

// uint8_t.
#define HASHACCEL_U8 11

// int16_t.
#define HASHACCEL_I16 12

// uint16_t.
#define HASHACCEL_U16 13

// For hashaccel_tensor.flags: `strides` and `start` are given.
#define HASHACCEL_TENSOR_STRIDED 1

// For hashaccel_attention_options.flags: `scale` is given.
#define HASHACCEL_ATTENTION_SCALE 1

// For hashaccel_attention_options.flags: backward repeats bit for bit on one device, as forward always
// does. It may take longer.
#define HASHACCEL_ATTENTION_DETERMINISTIC 2

// The host's own processors, which use host arrays with no copy.
#define HASHACCEL_DEVICE_CPU 1

// Graphics or compute hardware.
#define HASHACCEL_DEVICE_GPU 2

// A GPU driver that runs on the host's processors, such as lavapipe.
#define HASHACCEL_DEVICE_SOFTWARE_GPU 3

// For hashaccel_mask.flags: keeps j <= i + offset.
#define HASHACCEL_MASK_CAUSAL 1

// For hashaccel_mask.flags: keeps j >= i + offset - window_left.
#define HASHACCEL_MASK_WINDOW_LEFT 2

// For hashaccel_mask.flags: keeps j <= i + offset + window_right.
#define HASHACCEL_MASK_WINDOW_RIGHT 4

// For hashaccel_mask.flags: `top_k` is given.
#define HASHACCEL_MASK_TOP_K 8

// The offset is 0: the first query is at the first key.
#define HASHACCEL_OFFSET_TOP_LEFT 1

// The offset is each entry's KV length minus its query length: the last query is at the last key.
#define HASHACCEL_OFFSET_BOTTOM_RIGHT 2

// The offset is hashaccel_mask.offset.
#define HASHACCEL_OFFSET_NUMBER 3

// The offsets are hashaccel_mask.offsets.
#define HASHACCEL_OFFSET_PER_ENTRY 4

// A tile that keeps no pair, and is never loaded.
#define HASHACCEL_TILE_EMPTY 0

// A tile in which each pair is tested.
#define HASHACCEL_TILE_PARTIAL 1

// A tile that keeps every pair within the lengths, and needs no test.
#define HASHACCEL_TILE_FULL 2

// A tile whose queries keep scattered keys, which the plan lists so that tiles are made of those alone.
#define HASHACCEL_TILE_SCATTERED 3

// The cap of a stream that has none, as a new one does.
#define HASHACCEL_NO_SCRATCH_CAP 18446744073709551615ull

// For hashaccel_work.kind: calls of hashaccel_group.
#define HASHACCEL_WORK_GROUP 1

// Calls of hashaccel_partition.
#define HASHACCEL_WORK_PARTITION 2

// Joins of any kind: making a hashaccel_join_table, and probing it.
#define HASHACCEL_WORK_JOIN 3

// Calls of hashaccel_reserve_slots.
#define HASHACCEL_WORK_SLOTS 4

// For hashaccel_work.flags: keys may come as columns, which need room to be packed.
#define HASHACCEL_WORK_COLUMNS 1

// For hashaccel_work.flags: keys may come as columns that have nulls.
#define HASHACCEL_WORK_NULLS 4

// For hashaccel_work.flags: each group or partition has an output of `ids`, which are otherwise kept
// in scratch.
#define HASHACCEL_WORK_IDS 8

// A table of keys alone.
#define HASHACCEL_SET 1

// A table with a value for each key.
#define HASHACCEL_MAP 2

// A table with an id for each key. New keys take the lowest free ids, in row order.
#define HASHACCEL_INDEX 3

// For hashaccel_table_options.flags: the table refuses new keys when it is full, and does not grow.
#define HASHACCEL_TABLE_FIXED 1

// For hashaccel_table_options.flags: `seed` is given. Otherwise the table draws its own.
#define HASHACCEL_TABLE_SEEDED 2

// For hashaccel_table_options.flags, alone, in hashaccel_table_load: the options give only the kind and
// the types to expect, and the rest is as it was saved.
#define HASHACCEL_TABLE_AS_SAVED 4

// For hashaccel_table_reserve_scratch: keys may come as columns, which need room to be packed.
#define HASHACCEL_SCRATCH_COLUMNS 1

// For each function that reserves scratch: only give the size, as without a cap.
#define HASHACCEL_SCRATCH_SIZE_ONLY 2

// An output that is too short, as when another thread has inserted since the rows were counted, is
// no error. The export then gives its rows, and writes no array.
#define HASHACCEL_EXPORT_IF_ROOM 1

// Nothing. The first row of a new key is the one reported as new, and its value is stored.
#define HASHACCEL_ON_DUPLICATE_FIRST 0

// Nothing. Any one row of a new key is, which can be faster. An index takes this as FIRST.
#define HASHACCEL_ON_DUPLICATE_ANY 1

// Replaces the value. This and the rest are for maps.
#define HASHACCEL_ON_DUPLICATE_LAST 2

// Adds to the value, which is one 32- or 64-bit number of the table's value_dtype. Integers wrap. On
// one device, float sums of the same batches repeat bit for bit.
#define HASHACCEL_ON_DUPLICATE_SUM 3

// Keeps the lesser of such values. -0 is less than +0, and any number replaces a NaN.
#define HASHACCEL_ON_DUPLICATE_MIN 4

// Keeps the greater, likewise.
#define HASHACCEL_ON_DUPLICATE_MAX 5

// Adds one to a 32- or 64-bit integer that starts from zero. The rows have no values.
#define HASHACCEL_ON_DUPLICATE_COUNT 6

// For hashaccel_find_options.flags: `missing_id` is given.
#define HASHACCEL_FIND_MISSING_ID 1

// A left row gives a pair with each right row that has its key.
#define HASHACCEL_JOIN_INNER 0

// The same, or one pair with -1 if there is none.
#define HASHACCEL_JOIN_LEFT 1

// A left row gives a pair with the first right row that has its key, if there is any.
#define HASHACCEL_JOIN_SEMI 2

// A left row gives a pair with -1, if no right row has its key.
#define HASHACCEL_JOIN_ANTI 3

// For hashaccel_join_options.flags: a null matches a null. Both sides must then have columns of the
// same widths. Without it, nulls match nothing.
#define HASHACCEL_JOIN_NULLS_EQUAL 1

// For hashaccel_rows.flags: `mask` is an Arrow validity bitmap, lowest bit first.
#define HASHACCEL_ROWS_BITMAP 1

// For hashaccel_column.flags: `validity` has a byte per row, which is null if that is zero.
#define HASHACCEL_COLUMN_VALIDITY_BYTES 1

// For the flags of hashaccel_slot_requests and hashaccel_slot_outputs: `active`, or `placed`, has a byte
// per row.
#define HASHACCEL_SLOTS_BYTE_FLAGS 1

// Memory on a device.
typedef struct hashaccel_buffer hashaccel_buffer;

// An open CPU or GPU.
typedef struct hashaccel_device hashaccel_device;

// The devices that opened, and the reason for each device or backend that did not.
typedef struct hashaccel_device_list hashaccel_device_list;

// The right side of a join, grouped by key. Any number of left sides may probe it, also at once.
typedef struct hashaccel_join_table hashaccel_join_table;

// A join that is counted. Its pairs are in order of left row and then right row, and can be taken whole
// or in pieces. It needs neither side's keys, and may outlive its join table.
typedef struct hashaccel_matches hashaccel_matches;

// A mask compiled for one device, to share between calls. It does not refer to the mask's arrays.
typedef struct hashaccel_plan hashaccel_plan;

// A queue of work on a device, run in order. Calls on one table or plan keep their order across
// streams. Before one stream uses a buffer that another has work on, wait for the other.
typedef struct hashaccel_stream hashaccel_stream;

// A set, a map or an index. Lookups on it may overlap, and calls that change it take turns.
typedef struct hashaccel_table hashaccel_table;

// Bytes in a buffer or in host memory. All zero means that the array is not given.
typedef struct hashaccel_array {
  // The buffer, or NULL for host memory.
  const struct hashaccel_buffer *buffer;
  // The host memory, which must be writable if the array is an output; or NULL for a buffer.
  const void *host;
  // The array's first byte, from the start of either.
  uint64_t offset;
  // The array's length in bytes.
  uint64_t bytes;
} hashaccel_array;

// Zero for success, or what went wrong. Later releases may add codes.
typedef int32_t hashaccel_status;

// An array with a type and a shape. All zero means that the tensor is not given.
//
// For attention the axes are [batch, head, position, feature], and fewer name the last ones.
typedef struct hashaccel_tensor {
  // The memory, aligned for the type. Without strides the tensor fills it, last axis fastest.
  struct hashaccel_array array;
  // HASHACCEL_F32, or another of the types.
  uint32_t dtype;
  // The number of axes, up to 4.
  uint32_t rank;
  // The size of each axis.
  uint64_t shape[4];
  // The elements from one index to the next on each axis: any numbers, for an input.
  int64_t strides[4];
  // The element of the array at which every index is 0.
  uint64_t start;
  // HASHACCEL_TENSOR_STRIDED, or 0.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} hashaccel_tensor;

// The pairs of query i and key j to keep: those that all of the given parts keep.
//
// Integer tensors are HASHACCEL_I64 or HASHACCEL_I32, and their batch may be 1. What is masked has
// no effect on the output, even NaN, and a query with no key gives zeros.
typedef struct hashaccel_mask {
  // The size of this struct.
  uint64_t size;
  // Any of HASHACCEL_MASK_CAUSAL, _WINDOW_LEFT, _WINDOW_RIGHT and _TOP_K.
  uint32_t flags;
  // One of the HASHACCEL_OFFSET_ values. A causal mask, a window and ALiBi need one, unless there
  // are as many queries as keys, and neither has lengths or is packed.
  uint32_t offset_kind;
  // For HASHACCEL_OFFSET_NUMBER.
  int64_t offset;
  // For HASHACCEL_MASK_WINDOW_LEFT.
  uint64_t window_left;
  // For HASHACCEL_MASK_WINDOW_RIGHT.
  uint64_t window_right;
  // [batch], for HASHACCEL_OFFSET_PER_ENTRY.
  struct hashaccel_tensor offsets;
  // [batch]: keeps i < q_lengths. In a buffer, one out of range counts as 0 and is a fault.
  struct hashaccel_tensor q_lengths;
  // [batch]: keeps j < kv_lengths, likewise.
  struct hashaccel_tensor kv_lengths;
  // [batch + 1], known elsewhere as cu_seqlens: Q and the tensors like it are
  // [1, heads, all positions, features], and entry b has the positions from q_starts[b] to
  // q_starts[b + 1], or the first q_lengths[b] of them. Outputs are left alone outside them.
  struct hashaccel_tensor q_starts;
  // The same for K and V. Either may be packed alone.
  struct hashaccel_tensor kv_starts;
  // With q_starts, the most queries of one entry. It stands for `queries` in the shape of every other
  // part and of the bias, since i counts within a sequence.
  uint64_t longest_queries;
  // The same with kv_starts.
  uint64_t longest_keys;
  // [batch, queries]: keeps the pairs whose ids are equal and not negative.
  struct hashaccel_tensor q_segments;
  // [batch, keys], given together with q_segments.
  struct hashaccel_tensor kv_segments;
  // [batch, keys] or [batch, heads or KV heads, 1, keys]: keeps span_starts[j] <= i < span_ends[j].
  struct hashaccel_tensor span_starts;
  // Given together with span_starts, in its shape.
  struct hashaccel_tensor span_ends;
  // HASHACCEL_BOOL, broadcast from [batch or 1, heads or KV heads or 1, queries or 1, keys].
  struct hashaccel_tensor keep;
  // HASHACCEL_U8: like keep, with eight keys in each byte of the last axis, lowest bit first.
  struct hashaccel_tensor keep_bits;
  // [batch]: the key, 0 to keys, at which the columns of keep and keep_bits begin, which may then be
  // any number. They keep every key before it, and none past their last column.
  struct hashaccel_tensor key_starts;
  // HASHACCEL_BOOL, broadcast like keep: keeps a pair if [i / block_queries, j / block_keys] is true.
  // It has just enough rows and columns to cover the pairs.
  struct hashaccel_tensor blocks;
  // With blocks, the queries of one: any positive number.
  uint64_t block_queries;
  // With blocks, the keys of one.
  uint64_t block_keys;
  // For HASHACCEL_MASK_TOP_K: of the keys that the other parts keep for a query, keeps this many with
  // the largest bias. Ties go to the higher key. NaN and minus infinity are never kept.
  uint64_t top_k;
  // What top_k chooses by, in place of the call's dense bias, and broadcast like it. It is not added
  // to the scores. A plan needs it.
  struct hashaccel_tensor top_k_bias;
} hashaccel_mask;

// What is added to each score, after the softcap. Minus infinity masks its pair; any finite bias is
// only a number.
typedef struct hashaccel_bias {
  // The size of this struct.
  uint64_t size;
  // HASHACCEL_F32 or the queries' type, broadcast from
  // [batch or 1, heads or KV heads or 1, queries or 1, keys].
  struct hashaccel_tensor dense;
  // HASHACCEL_F32, [heads] or [batch, heads]: adds -slope * |i + offset - j|, with the mask's offset.
  struct hashaccel_tensor alibi_slopes;
} hashaccel_bias;

// The inputs of attention. Q, K and V are all f32, all f16 or all bf16, and sums are in f32.
typedef struct hashaccel_attention_inputs {
  // The size of this struct.
  uint64_t size;
  // [batch, heads, queries, head size], with a head size of 1 to 256.
  struct hashaccel_tensor q;
  // [batch or 1, KV heads, keys, head size]. Head h uses KV head h / (heads / KV heads).
  struct hashaccel_tensor k;
  // [batch or 1, KV heads, keys, value size], with a value size of 1 to 256.
  struct hashaccel_tensor v;
  // The pairs to keep, or NULL.
  const struct hashaccel_mask *mask;
  // A compiled mask in its place, or NULL.
  const struct hashaccel_plan *plan;
  // What is added to the scores, or NULL.
  const struct hashaccel_bias *bias;
  // HASHACCEL_F32, [heads]: a logit, neither scaled nor capped, that joins each row's softmax and has
  // no value.
  struct hashaccel_tensor sinks;
  // HASHACCEL_I32 or HASHACCEL_I64, [batch, columns]: K and V are then
  // [pages, KV heads, page size, features], and key j is position j % page size of the page in column
  // j / page size. A page out of range counts as masked, and is a fault if the mask keeps a key in it.
  struct hashaccel_tensor page_table;
  // With page_table, the most keys of one entry. By default, all that its columns hold.
  uint64_t paged_keys;
} hashaccel_attention_inputs;

// The options of attention.
typedef struct hashaccel_attention_options {
  // The size of this struct.
  uint64_t size;
  // Any of HASHACCEL_ATTENTION_SCALE and _DETERMINISTIC.
  uint32_t flags;
  // The factor on each product of a query and a key. By default, 1 / sqrt(head size).
  float scale;
  // Turns each scaled product x into softcap * tanh(x / softcap). Zero for none.
  float softcap;
  // Zero.
  uint32_t reserved;
} hashaccel_attention_options;

// The outputs of attention. Backward and merge take them too, and pass over `lse`.
typedef struct hashaccel_attention_outputs {
  // The size of this struct.
  uint64_t size;
  // [batch, heads, queries, value size], in the queries' type or HASHACCEL_F32.
  struct hashaccel_tensor out;
  // HASHACCEL_F32, [batch, heads, queries, 2], optional as an output: each row's largest score, and
  // its sum of exp(score - largest). With no key and no sink they are minus infinity and zero.
  struct hashaccel_tensor stats;
  // HASHACCEL_F32, [batch, heads, queries], optional: each row's log-sum-exp, in base e.
  struct hashaccel_tensor lse;
} hashaccel_attention_outputs;

// The gradient that backward takes, and those that it gives.
//
// Each that it gives is optional, has the shape of its input, and is overwritten. All are in the
// queries' type or HASHACCEL_F32.
typedef struct hashaccel_attention_gradients {
  // The size of this struct.
  uint64_t size;
  // The input: the gradient of `out`.
  struct hashaccel_tensor dout;
  // The gradient of Q.
  struct hashaccel_tensor dq;
  // The gradient of K, which must then have the batch of Q, if only by a stride of 0.
  struct hashaccel_tensor dk;
  // The gradient of V, likewise.
  struct hashaccel_tensor dv;
  // The gradient of the dense bias, summed over the axes on which its shape broadcasts.
  struct hashaccel_tensor dbias;
  // The gradient of the sinks, in HASHACCEL_F32.
  struct hashaccel_tensor dsinks;
} hashaccel_attention_gradients;

// A device, or why it is absent. The text lives as long as the handle that it came from.
typedef struct hashaccel_device_info {
  // The size of this struct.
  uint64_t size;
  // Such as "vulkan:0"; or the backend's name, if it has no device.
  const char *name;
  // Its hardware and driver, for people. NULL if it is absent.
  const char *label;
  // The plugin file that its backend came from. NULL if it is absent.
  const char *plugin;
  // Why it is absent, and what to install. NULL if it opened.
  const char *reason;
  // The bytes of memory that it has, or 0 if that is unknown.
  uint64_t memory;
  // HASHACCEL_DEVICE_CPU, _GPU or _SOFTWARE_GPU. Zero if it is absent.
  uint32_t kind;
  // Zero.
  uint32_t reserved;
} hashaccel_device_info;

// Gives the address of `bytes` of device memory, at a multiple of 64, or 0 if memory is short.
// No work that is still queued, on any stream, may use them.
typedef uint64_t (*hashaccel_allocate_function)(void *context, uint64_t bytes);

// Takes an allocation back. All work on it is done.
typedef void (*hashaccel_deallocate_function)(void *context, uint64_t address, uint64_t bytes);

// A source of a CUDA device's memory. Its functions are called from within calls on the device,
// on any thread, with the device's primary context current. They must not call this library.
typedef struct hashaccel_allocator {
  // The size of this struct.
  uint64_t size;
  // Their first argument. It must be valid until the device and all made on it are destroyed.
  void *context;
  // Required.
  hashaccel_allocate_function allocate;
  // Required.
  hashaccel_deallocate_function deallocate;
} hashaccel_allocator;

// The kernels that a call of attention runs on, and why. Each text ends in a zero byte.
typedef struct hashaccel_attention_path {
  // The size of this struct.
  uint64_t size;
  // On the CPU its instruction set, such as "avx2". On a GPU "portable", "decode", or on tensor
  // cores "cooperative", "mma" or "hopper". It is "none" if the call has no query, and "unknown"
  // if a plugin does not say. Later releases may add names, and choose otherwise.
  char name[32];
  // Why the call takes this path and no faster one, for people.
  char reason[256];
} hashaccel_attention_path;

// The sizes of the calls that a plan is for, and the room that it keeps for updates.
//
// With any of the max_ fields, there is room for lengths, offsets and packing in every batch entry. For
// other parts there is room only if the first mask has them, with as many heads. An axis of such a part
// grows with the batch or the queries if it is as long as they are at first, but a bias of top_k with
// one row stays one per key, as does a keep with no key_starts. There is no room for a larger top_k, or
// for more blocks than those of the first size come to. An update passes over the max_ fields.
typedef struct hashaccel_plan_options {
  // The size of this struct.
  uint64_t size;
  // The batch entries.
  uint64_t batch;
  // The query heads.
  uint64_t heads;
  // The heads of K and V. By default, as many.
  uint64_t kv_heads;
  // The queries of each entry; or if they are packed, all the positions of Q.
  uint64_t queries;
  // The keys of each entry; or if they are packed, all the positions of K.
  uint64_t keys;
  // The most batch entries. By default, those of the first mask.
  uint64_t max_batch;
  // The most queries of one entry, likewise.
  uint64_t max_queries;
  // The most keys of one entry, likewise.
  uint64_t max_keys;
} hashaccel_plan_options;

// A count of a plan's tiles. Batch entries and heads that share a mask are counted once.
//
// Forward computes the partial, full and listed ones.
typedef struct hashaccel_plan_info {
  // The size of this struct.
  uint64_t size;
  // The queries of one tile, which depend on the device and the release.
  uint64_t tile_queries;
  // The keys of one tile, likewise.
  uint64_t tile_keys;
  // The tiles that are HASHACCEL_TILE_EMPTY.
  uint64_t empty_tiles;
  // The tiles that are HASHACCEL_TILE_PARTIAL.
  uint64_t partial_tiles;
  // The tiles that are HASHACCEL_TILE_FULL.
  uint64_t full_tiles;
  // The tiles that are HASHACCEL_TILE_SCATTERED.
  uint64_t scattered_tiles;
  // The tiles into which the kept keys of the scattered ones are gathered.
  uint64_t listed_tiles;
  // The bytes of device memory that the plan owns.
  uint64_t bytes;
} hashaccel_plan_info;

// The scratch of a stream, in bytes.
typedef struct hashaccel_scratch_usage {
  // The size of this struct.
  uint64_t size;
  // The most that it may take, or HASHACCEL_NO_SCRATCH_CAP.
  uint64_t cap;
  // What it holds now, reserved or left by earlier calls.
  uint64_t held;
  // The most that it has held since its cap was last set.
  uint64_t peak;
} hashaccel_scratch_usage;

// The calls that scratch is for, by their shapes alone. A number that its kind does not use is zero.
//
// A group or partition that has an output of `rows` and none of `offsets` takes scratch for them besides.
typedef struct hashaccel_work {
  // The size of this struct.
  uint64_t size;
  // HASHACCEL_WORK_GROUP, _PARTITION, _JOIN or _SLOTS.
  uint32_t kind;
  // Any of HASHACCEL_WORK_COLUMNS, _NULLS and _IDS. One that does not apply has no effect.
  uint32_t flags;
  // The most rows of a call. For a join, those of its left side.
  uint64_t rows;
  // The most rows of a join's right side.
  uint64_t right_rows;
  // The bytes of a key, for all but slots.
  uint64_t key_bytes;
  // Those of a partition.
  uint64_t shards;
  // For slots, the number of buckets.
  uint64_t buckets;
  // For slots, those of one bucket.
  uint32_t bucket_size;
  // Zero.
  uint32_t reserved;
} hashaccel_work;

// How to make a table. Keys are compared as bytes, and no key or value is reserved.
typedef struct hashaccel_table_options {
  // The size of this struct.
  uint64_t size;
  // HASHACCEL_SET, HASHACCEL_MAP or HASHACCEL_INDEX.
  uint32_t kind;
  // Any of HASHACCEL_TABLE_FIXED and HASHACCEL_TABLE_SEEDED.
  uint32_t flags;
  // The bytes of a key: 1 to 256.
  uint64_t key_bytes;
  // For a map, the bytes of a value: 1 to 256.
  uint64_t value_bytes;
  // The distinct keys that it takes without growing. It is not rounded up.
  uint64_t capacity;
  // The share of slots in use at capacity, up to 0.95. By default 0.8, or less for a small table.
  double load;
  // The seed of its hash, which changes no answer.
  uint64_t seed;
  // The type of the numbers in a key, for snapshots. By default HASHACCEL_U8.
  uint32_t key_dtype;
  // The same for a map's values. Sums, minima, maxima and counts need it.
  uint32_t value_dtype;
} hashaccel_table_options;

// The outputs of an export, each optional. They may be longer than its rows.
typedef struct hashaccel_export_outputs {
  // The size of this struct.
  uint64_t size;
  // Each row's key. A free id's is zeros.
  struct hashaccel_array keys;
  // From a map: each row's value.
  struct hashaccel_array values;
  // From an index: a byte for each id, 1 if a key has it and else 0.
  struct hashaccel_array live;
  // 0, or HASHACCEL_EXPORT_IF_ROOM.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} hashaccel_export_outputs;

// What a table holds, and its size.
typedef struct hashaccel_table_info {
  // The size of this struct.
  uint64_t size;
  // The keys that it holds.
  uint64_t length;
  // The keys that it takes without growing.
  uint64_t capacity;
  // The bytes of device memory that it owns.
  uint64_t bytes;
  // HASHACCEL_SET, HASHACCEL_MAP or HASHACCEL_INDEX.
  uint32_t kind;
  // HASHACCEL_TABLE_FIXED, or 0.
  uint32_t flags;
  // The bytes of a key.
  uint64_t key_bytes;
  // The bytes of a map's value, or 0.
  uint64_t value_bytes;
  // The type of the numbers in a key.
  uint32_t key_dtype;
  // The type of the numbers in a map's value, or 0.
  uint32_t value_dtype;
} hashaccel_table_info;

// The work that a table's lookups take, in buckets of 64 bytes. It varies with the seed, the device
// and the release.
typedef struct hashaccel_probe_lengths {
  // The size of this struct.
  uint64_t size;
  // The mean to find one of its keys, or 0 if it is empty.
  double mean;
  // The most to find any of them.
  uint64_t max;
  // An estimate of the mean to miss an absent key.
  double mean_miss;
} hashaccel_probe_lengths;

// One column of keys. Columns mean their packed form: each row's fields side by side, with no padding.
//
// A table whose keys may hold nulls needs room for a bit per column, in whole bytes, after the fields.
// A null's field is then zeros and its bit is set, lowest first, so nulls equal each other.
typedef struct hashaccel_column {
  // A field per row.
  struct hashaccel_array data;
  // The bytes of a field.
  uint64_t field_bytes;
  // Optional: an Arrow validity bitmap, lowest bit first, in which a null's bit is clear.
  struct hashaccel_array validity;
  // The bitmap's bit for row 0.
  uint64_t validity_first_bit;
  // HASHACCEL_COLUMN_VALIDITY_BYTES, or 0.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} hashaccel_column;

// A batch, which acts as if its rows ran one at a time, in order.
//
// In a buffer, keys and values of 8 bytes start at a multiple of 8, and those of other multiples of 4
// at a multiple of 4. On the host they may lie anywhere.
typedef struct hashaccel_rows {
  // The size of this struct.
  uint64_t size;
  // A key per row, unless there are `columns`. Its length gives the number of rows.
  struct hashaccel_array keys;
  // To insert into a map, a value per row.
  struct hashaccel_array values;
  // Optional: a byte per row, which takes part unless that is zero. A masked row changes nothing,
  // and reports not new, not found, value zero and id -1.
  struct hashaccel_array mask;
  // With HASHACCEL_ROWS_BITMAP, the bit of row 0.
  uint64_t mask_first_bit;
  // HASHACCEL_ROWS_BITMAP, or 0.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
  // The bytes of one of `keys`, 1 to 256. For a table's call, the table's by default.
  uint64_t key_bytes;
  // The keys as columns, in place of `keys` and `key_bytes`.
  const struct hashaccel_column *columns;
  // How many there are, up to 32.
  uint64_t column_count;
} hashaccel_rows;

// The options of an insert.
typedef struct hashaccel_insert_options {
  // The size of this struct.
  uint64_t size;
  // What a row does to a key that is already there: one of HASHACCEL_ON_DUPLICATE_FIRST and the rest.
  uint32_t on_duplicate;
  // Zero.
  uint32_t reserved;
} hashaccel_insert_options;

// The outputs of a batch, each optional, with an element per row. A flag is a byte, 0 or 1.
typedef struct hashaccel_row_outputs {
  // The size of this struct.
  uint64_t size;
  // From an insert: whether the row added its key.
  struct hashaccel_array is_new;
  // From an insert: whether a full, fixed table refused the row. All rows of a key share one fate.
  struct hashaccel_array refused;
  // From an insert with MIN or MAX: for each key that the batch added or improved, the first row
  // with its final value.
  struct hashaccel_array won;
  // From a find: whether the row's key is there.
  struct hashaccel_array found;
  // From an erase: whether the row removed its key. Of the rows with one key, the first does.
  struct hashaccel_array erased;
  // From a map: the value that a find found or an erase removed, or zero.
  struct hashaccel_array values;
  // From an index: the row's id, or the id that it freed, or -1.
  struct hashaccel_array ids;
  // The type of `ids`: HASHACCEL_I64, which is the default, or HASHACCEL_I32.
  uint32_t id_dtype;
  // Zero.
  uint32_t reserved;
} hashaccel_row_outputs;

// The options of a find. They do not apply to masked rows.
typedef struct hashaccel_find_options {
  // The size of this struct.
  uint64_t size;
  // For a map, host memory with the value for a key that is not there, in place of zero.
  const void *missing_value;
  // For an index, the id for a key that is not there, in place of -1.
  int64_t missing_id;
  // HASHACCEL_FIND_MISSING_ID, or 0.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} hashaccel_find_options;

// Row numbers in groups: those of group g are rows[offsets[g]] up to rows[offsets[g + 1]], in order.
// Each output is optional.
typedef struct hashaccel_group_outputs {
  // The size of this struct.
  uint64_t size;
  // Where each group starts, and then where the last ends. It has room for one more than the shards
  // of a partition, or than the rows of a batch that is grouped. The rest is left alone.
  struct hashaccel_array offsets;
  // An element per row: the rows of the groups, and then -1 for each that is masked.
  struct hashaccel_array rows;
  // Each row's group, or -1.
  struct hashaccel_array ids;
  // The type of all three: HASHACCEL_I64, which is the default, or HASHACCEL_I32.
  uint32_t id_dtype;
  // Zero.
  uint32_t reserved;
} hashaccel_group_outputs;

// How to make a join table.
typedef struct hashaccel_join_options {
  // The size of this struct.
  uint64_t size;
  // HASHACCEL_JOIN_NULLS_EQUAL, or 0.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} hashaccel_join_options;

// Pairs of row numbers. Each output is optional, and both have one length.
typedef struct hashaccel_pair_outputs {
  // The size of this struct.
  uint64_t size;
  // Each pair's left row.
  struct hashaccel_array left;
  // Each pair's right row, or -1.
  struct hashaccel_array right;
  // The type of both: HASHACCEL_I64, which is the default, or HASHACCEL_I32.
  uint32_t id_dtype;
  // Zero.
  uint32_t reserved;
} hashaccel_pair_outputs;

// The caller's buckets, which a reservation updates in place. The arrays are of uint32_t.
typedef struct hashaccel_buckets {
  // The size of this struct.
  uint64_t size;
  // Each bucket's slots in use, for a power of two of buckets. One past `bucket_size` counts as full.
  struct hashaccel_array fill;
  // Optional: a word for each bucket, 2^fill - 1, in which each slot taken sets its bit.
  struct hashaccel_array occupancy;
  // The slots of a bucket: 1 to 32.
  uint32_t bucket_size;
  // Zero.
  uint32_t reserved;
} hashaccel_buckets;

// The rows that want a slot. The arrays are of uint32_t.
typedef struct hashaccel_slot_requests {
  // The size of this struct.
  uint64_t size;
  // Each row's first bucket. One out of range counts as not active, and is a fault.
  struct hashaccel_array start;
  // Each row's step from one bucket to the next.
  struct hashaccel_array step;
  // Optional: the rows that take part, unless their element is zero.
  struct hashaccel_array active;
  // The buckets that a row tries, its start included. By default, and at most, their number.
  uint64_t max_probes;
  // HASHACCEL_SLOTS_BYTE_FLAGS, or 0.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} hashaccel_slot_requests;

// Where each row was placed. Each output is optional, and of uint32_t.
typedef struct hashaccel_slot_outputs {
  // The size of this struct.
  uint64_t size;
  // The row's bucket, or its start if it was not placed.
  struct hashaccel_array bucket;
  // Its slot in that bucket, or 0.
  struct hashaccel_array slot;
  // 1 if it was placed, or else 0.
  struct hashaccel_array placed;
  // HASHACCEL_SLOTS_BYTE_FLAGS, or 0.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} hashaccel_slot_outputs;

// Any function of Vulkan's, as a PFN_vkVoidFunction.
typedef void (*hashaccel_vulkan_function)(void);

// The caller's Vulkan handles.
typedef struct hashaccel_vulkan_device {
  // The size of this struct.
  uint64_t size;
  // The instance's vkGetInstanceProcAddr, or NULL for that of the system's loader.
  hashaccel_vulkan_function get_instance_proc_addr;
  // A VkInstance made for Vulkan 1.2 or later.
  void *instance;
  // One of its VkPhysicalDevices.
  void *physical_device;
  // The VkDevice.
  void *device;
  // The VkDeviceCreateInfo that it was made with. It is read only during the call.
  const void *create_info;
  // The family of the queue to share, which must compute.
  uint32_t queue_family;
  // The queue's index in that family.
  uint32_t queue_index;
} hashaccel_vulkan_device;

// What a VkDevice must be made with. The names live for ever.
typedef struct hashaccel_vulkan_requirements {
  // The size of this struct.
  uint64_t size;
  // The features to enable, by their names in the specification.
  const char *const *features;
  // The device extensions to enable.
  const char *const *extensions;
  // The length of `features`.
  uint32_t feature_count;
  // The length of `extensions`.
  uint32_t extension_count;
  // The least apiVersion of the instance.
  uint32_t api_version;
  // The family of queues that suits best. Any that computes will do.
  uint32_t queue_family;
} hashaccel_vulkan_requirements;

// The call succeeded.
#define HASHACCEL_OK 0

// An argument is not allowed.
#define HASHACCEL_INVALID_ARGUMENT 1

// The device, or this release, lacks the feature or is past one of its limits.
#define HASHACCEL_UNSUPPORTED 2

// An allocation failed. Every table still holds what it held.
#define HASHACCEL_OUT_OF_MEMORY 3

// A fixed table refused some rows. Every output was still written.
#define HASHACCEL_TABLE_FULL 4

// The device, its driver or its plugin is absent or could not be opened.
#define HASHACCEL_UNAVAILABLE 5

// The device or its driver failed while working.
#define HASHACCEL_DEVICE_FAILED 6

// A fault in hashaccel or in a plugin.
#define HASHACCEL_INTERNAL 7

// A file could not be read or written.
#define HASHACCEL_IO 8

// A file is not a snapshot, or not as it was saved.
#define HASHACCEL_DAMAGED 9

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// An array in host memory.
struct hashaccel_array hashaccel_host_array(const void *host, uint64_t bytes);

// An array in a buffer.
struct hashaccel_array hashaccel_buffer_array(const struct hashaccel_buffer *buffer,
                                              uint64_t offset,
                                              uint64_t bytes);

// Makes a buffer on the stream's device, and queues setting it to zero.
hashaccel_status hashaccel_buffer_create(const struct hashaccel_stream *stream,
                                         uint64_t bytes,
                                         struct hashaccel_buffer **buffer);

// Copies from the host to a buffer, and waits.
hashaccel_status hashaccel_buffer_write(const struct hashaccel_stream *stream,
                                        struct hashaccel_buffer *buffer,
                                        uint64_t offset,
                                        const void *host,
                                        uint64_t bytes);

// Waits as hashaccel_stream_wait does, and copies from a buffer to the host even after a fault.
hashaccel_status hashaccel_buffer_read(const struct hashaccel_stream *stream,
                                       const struct hashaccel_buffer *buffer,
                                       uint64_t offset,
                                       void *host,
                                       uint64_t bytes);

// Frees a buffer once the work queued on it is done.
void hashaccel_buffer_destroy(struct hashaccel_buffer *buffer);

// softmax(softcap(scale * q k') + bias) v, over the pairs that the mask keeps. `options` may be NULL.
hashaccel_status hashaccel_attention_forward(const struct hashaccel_stream *stream,
                                             const struct hashaccel_attention_inputs *inputs,
                                             const struct hashaccel_attention_options *options,
                                             const struct hashaccel_attention_outputs *outputs);

// The gradients of a call of forward, given its inputs, its options, and its `out` and `stats`. It
// takes no page table.
//
// If `attended` is a merge of that result with others, they are the share of this call's keys.
hashaccel_status hashaccel_attention_backward(const struct hashaccel_stream *stream,
                                              const struct hashaccel_attention_inputs *inputs,
                                              const struct hashaccel_attention_options *options,
                                              const struct hashaccel_attention_outputs *attended,
                                              const struct hashaccel_attention_gradients *gradients);

// Joins two results of the same queries over disjoint sets of keys. Each `out` is of any float type.
//
// To merge in place, give `outputs` the very `out` and `stats` of `a`. Arrays of zeros are the result of
// no keys, so any number of parts can be added to them in turn. Give sinks to only one of the parts.
hashaccel_status hashaccel_attention_merge(const struct hashaccel_stream *stream,
                                           const struct hashaccel_attention_outputs *a,
                                           const struct hashaccel_attention_outputs *b,
                                           const struct hashaccel_attention_outputs *outputs);

// The library's version, such as "0.1.0".
const char *hashaccel_version(void);

// The message of the last call that failed on this thread, valid until the next one does. Never NULL.
const char *hashaccel_last_error(void);

// Adds a folder in which to look for plugins, for the devices opened from now on.
//
// The backend NAME is the file libhashaccel_NAME.so. It is loaded when first needed: from these
// folders in order, then from those in HASHACCEL_PLUGIN_PATH, then from beside this library.
hashaccel_status hashaccel_add_plugin_folder(const char *folder);

// Tries to open every device of every backend, and lists the results.
hashaccel_status hashaccel_device_list_create(struct hashaccel_device_list **list);

// The number of entries in a list.
uint64_t hashaccel_device_list_length(const struct hashaccel_device_list *list);

// Describes one entry of a list.
hashaccel_status hashaccel_device_list_get(const struct hashaccel_device_list *list,
                                           uint64_t index,
                                           struct hashaccel_device_info *info);

// Frees a list.
void hashaccel_device_list_destroy(struct hashaccel_device_list *list);

// Opens "cpu", "vulkan" or "cuda", with an optional ":N" and settings, as in "cpu/threads=4".
//
// "auto" or NULL opens the device that HASHACCEL_DEVICE names, or else the fastest one present.
hashaccel_status hashaccel_device_open(const char *name, struct hashaccel_device **device);

// Describes an open device.
hashaccel_status hashaccel_device_get_info(const struct hashaccel_device *device,
                                           struct hashaccel_device_info *info);

// The device's default stream, which is valid until this handle is destroyed. NULL for NULL.
const struct hashaccel_stream *hashaccel_device_stream(const struct hashaccel_device *device);

// Destroys the handle. The device closes once all that was made on it is gone too.
void hashaccel_device_destroy(struct hashaccel_device *device);

// Makes a stream, whose work may overlap that of the device's others.
hashaccel_status hashaccel_stream_create(const struct hashaccel_device *device,
                                         struct hashaccel_stream **stream);

// Waits for the work queued so far, and returns a fault that it raised, once.
hashaccel_status hashaccel_stream_wait(const struct hashaccel_stream *stream);

// Destroys a stream. For a device's default stream it does nothing.
void hashaccel_stream_destroy(struct hashaccel_stream *stream);

// Opens "cuda" or "cuda:N" so that all its device memory comes from `allocator`. The result shares
// no table, plan or buffer with any other opening of the card.
hashaccel_status hashaccel_device_open_with_allocator(const char *name,
                                                      const struct hashaccel_allocator *allocator,
                                                      struct hashaccel_device **device);

// Borrows a CUstream or cudaStream_t of the device's primary context. NULL, 1 and 2 are CUDA's
// default streams. The result has scratch and faults of its own, so keep it.
//
// While the stream is captured in a graph, calls on buffers are recorded, and those that would wait
// are refused. The result and those buffers must outlive every replay: see docs/interop.md.
hashaccel_status hashaccel_stream_wrap_cuda(const struct hashaccel_device *device,
                                            void *cu_stream,
                                            struct hashaccel_stream **stream);

// Borrows the caller's memory at a CUDA device pointer, or on the CPU at a host pointer. It must stay
// allocated until the work on it is done, and destroying the handle does not free it.
//
// With address 0 and INT64_MAX bytes, an array's offset is its address, so one handle serves all.
hashaccel_status hashaccel_buffer_wrap(const struct hashaccel_stream *stream,
                                       uint64_t address,
                                       uint64_t bytes,
                                       struct hashaccel_buffer **buffer);

// Where the caller's own kernels find a buffer: a CUDA device pointer, a VkDeviceAddress, or a host
// pointer. Their work must be done before the buffer is destroyed. 0 for NULL.
uint64_t hashaccel_buffer_address(const struct hashaccel_buffer *buffer);

// The path that forward takes, or backward if `gradients` is not NULL. Of those, only `dout` counts.
//
// The inputs are checked and prepared as for that call, so host arrays are copied to a GPU and a mask
// is planned. No attention is computed.
hashaccel_status hashaccel_attention_get_path(const struct hashaccel_stream *stream,
                                              const struct hashaccel_attention_inputs *inputs,
                                              const struct hashaccel_attention_options *options,
                                              const struct hashaccel_attention_gradients *gradients,
                                              struct hashaccel_attention_path *path);

// Compiles a mask, or NULL for one that keeps everything.
hashaccel_status hashaccel_plan_create(const struct hashaccel_stream *stream,
                                       const struct hashaccel_mask *mask,
                                       const struct hashaccel_plan_options *options,
                                       struct hashaccel_plan **plan);

// Compiles another mask, perhaps for other sizes, in a plan's memory. If the mask's arrays are buffers,
// it neither allocates on the device nor waits. A mask that the plan has no room for is refused.
hashaccel_status hashaccel_plan_update(const struct hashaccel_stream *stream,
                                       struct hashaccel_plan *plan,
                                       const struct hashaccel_mask *mask,
                                       const struct hashaccel_plan_options *options);

// Waits for a plan, and counts its tiles.
hashaccel_status hashaccel_plan_get_info(const struct hashaccel_stream *stream,
                                         const struct hashaccel_plan *plan,
                                         struct hashaccel_plan_info *info);

// Waits for a plan, and writes a HASHACCEL_TILE_ value for each tile of one batch entry and query head
// to host memory, row by row. `count` is queries / tile_queries times keys / tile_keys, each rounded up.
hashaccel_status hashaccel_plan_get_tiles(const struct hashaccel_stream *stream,
                                          const struct hashaccel_plan *plan,
                                          uint64_t entry,
                                          uint64_t head,
                                          uint8_t *tiles,
                                          uint64_t count);

// Frees a plan once the work queued on it is done.
void hashaccel_plan_destroy(struct hashaccel_plan *plan);

// Limits the memory that calls on the stream work in, frees what is past that, and starts the peak
// afresh. A call that is short of scratch takes a slower path, with the same results. If none fits,
// it changes nothing, and its HASHACCEL_OUT_OF_MEMORY names the cap and the bytes needed.
hashaccel_status hashaccel_stream_set_scratch_cap(const struct hashaccel_stream *stream,
                                                  uint64_t bytes);

// Reports the stream's scratch. It does not wait.
hashaccel_status hashaccel_stream_get_scratch_usage(const struct hashaccel_stream *stream,
                                                    struct hashaccel_scratch_usage *usage);

// Readies the stream for these calls, which then take no further scratch, and gives its bytes unless
// `bytes` is NULL. Under a cap it takes what fits. `flags` is HASHACCEL_SCRATCH_SIZE_ONLY, or 0.
//
// After that, a partition or a reservation of slots on buffers allocates no device memory.
hashaccel_status hashaccel_stream_reserve_scratch(const struct hashaccel_stream *stream,
                                                  const struct hashaccel_work *work,
                                                  uint32_t flags,
                                                  uint64_t *bytes);

// The same for forward with these inputs and options, or for backward if `gradients` is not NULL. All
// are checked, but nothing is copied, planned or written. It holds whatever the arrays later contain.
//
// After that, such a call with a plan and on buffers neither allocates nor waits on a GPU, but for
// backward with no keys at all.
hashaccel_status hashaccel_attention_reserve_scratch(const struct hashaccel_stream *stream,
                                                     const struct hashaccel_attention_inputs *inputs,
                                                     const struct hashaccel_attention_options *options,
                                                     const struct hashaccel_attention_gradients *gradients,
                                                     uint32_t flags,
                                                     uint64_t *bytes);

// Makes an empty table on the stream's device.
hashaccel_status hashaccel_table_create(const struct hashaccel_stream *stream,
                                        const struct hashaccel_table_options *options,
                                        struct hashaccel_table **table);

// Makes a table of a snapshot that was saved on any device.
//
// With NULL for `options` it is whatever was saved, with its capacity and load, and fixed if it was.
// Otherwise the file must hold what they describe, and their capacity is raised to what it needs.
hashaccel_status hashaccel_table_load(const struct hashaccel_stream *stream,
                                      const char *path,
                                      const struct hashaccel_table_options *options,
                                      struct hashaccel_table **table);

// Waits as hashaccel_stream_wait does, and writes a snapshot: a safetensors file. An old file is
// replaced atomically, or left whole.
hashaccel_status hashaccel_table_save(const struct hashaccel_stream *stream,
                                      const struct hashaccel_table *table,
                                      const char *path);

// Waits as hashaccel_stream_wait does, copies out what the table holds, and gives the rows of that.
// Either of `outputs` and `rows` may be NULL.
//
// A set or map has a row for each key, in no specified order. An index has a row for each id, up to
// the highest that is live.
hashaccel_status hashaccel_table_export(const struct hashaccel_stream *stream,
                                        const struct hashaccel_table *table,
                                        const struct hashaccel_export_outputs *outputs,
                                        uint64_t *rows);

// Raises the capacity, even of a fixed table, to `capacity` keys in all.
hashaccel_status hashaccel_table_reserve(const struct hashaccel_stream *stream,
                                         struct hashaccel_table *table,
                                         uint64_t capacity);

// Readies the stream for the table's batches of up to `rows` rows, and gives the bytes of scratch that
// those need, unless `bytes` is NULL. `flags` has any of HASHACCEL_SCRATCH_COLUMNS and _SIZE_ONLY.
//
// After that, calls on buffers neither allocate nor wait, while the table is fixed and keeps its capacity.
hashaccel_status hashaccel_table_reserve_scratch(const struct hashaccel_stream *stream,
                                                 const struct hashaccel_table *table,
                                                 uint64_t rows,
                                                 uint32_t flags,
                                                 uint64_t *bytes);

// Removes every key, and keeps the capacity.
hashaccel_status hashaccel_table_clear(const struct hashaccel_stream *stream,
                                       struct hashaccel_table *table);

// Waits as hashaccel_stream_wait does, and describes the table even after a fault.
hashaccel_status hashaccel_table_get_info(const struct hashaccel_stream *stream,
                                          const struct hashaccel_table *table,
                                          struct hashaccel_table_info *info);

// Waits for the table's work, and visits all of it to measure its probes.
hashaccel_status hashaccel_table_get_probe_lengths(const struct hashaccel_stream *stream,
                                                   const struct hashaccel_table *table,
                                                   struct hashaccel_probe_lengths *lengths);

// Frees a table once the work queued on it is done.
void hashaccel_table_destroy(struct hashaccel_table *table);

// Adds a batch's keys. `options` and `outputs` may be NULL.
//
// After HASHACCEL_TABLE_FULL, reserving more and sending the refused rows again completes the job.
hashaccel_status hashaccel_table_insert(const struct hashaccel_stream *stream,
                                        struct hashaccel_table *table,
                                        const struct hashaccel_rows *rows,
                                        const struct hashaccel_insert_options *options,
                                        const struct hashaccel_row_outputs *outputs);

// Looks a batch's keys up. `options` may be NULL.
hashaccel_status hashaccel_table_find(const struct hashaccel_stream *stream,
                                      const struct hashaccel_table *table,
                                      const struct hashaccel_rows *rows,
                                      const struct hashaccel_find_options *options,
                                      const struct hashaccel_row_outputs *outputs);

// Removes a batch's keys. `outputs` may be NULL.
hashaccel_status hashaccel_table_erase(const struct hashaccel_stream *stream,
                                       struct hashaccel_table *table,
                                       const struct hashaccel_rows *rows,
                                       const struct hashaccel_row_outputs *outputs);

// Gives each distinct key's rows, with the groups in order of first appearance, and waits for their
// number. Nulls equal each other. Either of `outputs` and `groups` may be NULL.
hashaccel_status hashaccel_group(const struct hashaccel_stream *stream,
                                 const struct hashaccel_rows *rows,
                                 const struct hashaccel_group_outputs *outputs,
                                 uint64_t *groups);

// Splits rows among `shards` groups, from 1 to 2^31 - 1, and keeps their order.
//
// On every machine and in every release, a key goes to the shard ((h >> 32) * shards) >> 32, where h is
// the XXH64 of its bytes with seed 0. A null counts as zeros, and has no bit of its own.
hashaccel_status hashaccel_partition(const struct hashaccel_stream *stream,
                                     const struct hashaccel_rows *rows,
                                     uint64_t shards,
                                     const struct hashaccel_group_outputs *outputs);

// Groups the right side of a join, and waits. Masked rows take no part. `options` may be NULL.
hashaccel_status hashaccel_join_table_create(const struct hashaccel_stream *stream,
                                             const struct hashaccel_rows *right,
                                             const struct hashaccel_join_options *options,
                                             struct hashaccel_join_table **table);

// Looks the left side's keys up for a join of this kind, such as HASHACCEL_JOIN_INNER, and waits for the
// number of pairs. A masked row gives no pair, in any kind of join.
hashaccel_status hashaccel_join_table_probe(const struct hashaccel_stream *stream,
                                            const struct hashaccel_join_table *table,
                                            const struct hashaccel_rows *left,
                                            uint32_t kind,
                                            struct hashaccel_matches **matches);

// Frees a join table.
void hashaccel_join_table_destroy(struct hashaccel_join_table *table);

// Makes a join table of `right` with the default options, and probes it once with `left`.
hashaccel_status hashaccel_join(const struct hashaccel_stream *stream,
                                const struct hashaccel_rows *left,
                                const struct hashaccel_rows *right,
                                uint32_t kind,
                                struct hashaccel_matches **matches);

// Gives the number of a join's pairs, none of which has been made.
hashaccel_status hashaccel_matches_get_count(const struct hashaccel_matches *matches,
                                             uint64_t *pairs);

// Fills the outputs with the pairs from `first` on, of which there must be as many.
hashaccel_status hashaccel_matches_write(const struct hashaccel_stream *stream,
                                         const struct hashaccel_matches *matches,
                                         uint64_t first,
                                         const struct hashaccel_pair_outputs *outputs);

// Frees a join's matches once the work queued on them is done.
void hashaccel_matches_destroy(struct hashaccel_matches *matches);

// Gives each row a slot in the caller's own buckets, the same on every device. `outputs` may be NULL.
//
// It runs in rounds. The rows that wait at a bucket take its next free slots in row order, and the rest
// move to (bucket + step) mod buckets, until no row can be placed.
hashaccel_status hashaccel_reserve_slots(const struct hashaccel_stream *stream,
                                         const struct hashaccel_buckets *buckets,
                                         const struct hashaccel_slot_requests *requests,
                                         const struct hashaccel_slot_outputs *outputs);

// Says what to make a VkDevice with, or why the physical device will not do. `vulkan` needs only
// its instance and physical device.
//
// Unless `features` is NULL, this also turns the features on in it. It is a VkPhysicalDeviceFeatures2
// whose chain has a VkPhysicalDeviceVulkan12Features, or the structs that that replaces.
hashaccel_status hashaccel_vulkan_get_requirements(const struct hashaccel_vulkan_device *vulkan,
                                                   void *features,
                                                   struct hashaccel_vulkan_requirements *requirements);

// Works on the caller's VkDevice, which must outlive the result and all that is made on it. Any call
// on those may submit to the queue, so no other thread may use the queue meanwhile.
hashaccel_status hashaccel_device_wrap_vulkan(const struct hashaccel_vulkan_device *vulkan,
                                              struct hashaccel_device **device);

// Borrows a VkCommandBuffer of a wrapped device. Calls on buffers are then recorded in it, outside
// any render pass, and those that would wait are refused. Waiting for the result, or reading a buffer
// on it, follows all that has been submitted to the queue.
//
// The result and the calls' buffers must outlive every run: see docs/interop.md, also for barriers.
hashaccel_status hashaccel_stream_wrap_vulkan(const struct hashaccel_device *device,
                                              void *command_buffer,
                                              struct hashaccel_stream **stream);

// Borrows a part of a bound VkBuffer of a wrapped device. Its size must be a multiple of 4, and its
// usage include SHADER_DEVICE_ADDRESS, STORAGE_BUFFER, TRANSFER_SRC and TRANSFER_DST. It must outlive
// the work on it.
hashaccel_status hashaccel_buffer_wrap_vulkan(const struct hashaccel_stream *stream,
                                              void *vk_buffer,
                                              uint64_t offset,
                                              uint64_t bytes,
                                              struct hashaccel_buffer **buffer);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* HASHACCEL_H */
