/* Spoils a valid call in every way that its types allow, one at a time. Include it after check.h.
 *
 * The test's harness writes declared.h from hashaccel.h, so a new parameter or field is spoiled
 * with no change here. A case first makes the calls that must be refused, and checks that each has
 * a message and that nothing changed. Then it makes those that must be accepted. */
#include <math.h>
#include <stddef.h>

/* A field of a struct, or a parameter of a function. */
typedef struct {
  const char *owner, *type, *name;
  int is_const;
  size_t offset;
} Member;

typedef struct {
  const char* name;
  hashaccel_status (*call)(const uint64_t*);
} Function;

typedef struct {
  uint64_t words[8];
} Arguments;

#include "declared.h"

/* `lenient` names the pointers that may be null, and the numbers that may be anything. */
#define CASE(function, lenient, ...) run_case(#function, lenient, pack_##function(__VA_ARGS__))
#define COUNT(array) (sizeof array / sizeof *array)
#define IS(text, wanted) (strcmp(text, wanted) == 0)

enum { SLOT = 256, SLOTS = 48, TAIL = 16, UNWRITTEN = 0xa5 };
typedef enum { REFUSED, ACCEPTED, EITHER } Verdict;

/* All that the case's call may read or write, a slot for each array or result. */
static struct {
  uint64_t host[SLOTS][SLOT / 8], before[SLOTS][SLOT / 8];
  struct {
    int is_output;
    uint64_t alignment;
  } slots[SLOTS];
  size_t used;
  /* If set, arrays lie in this copy of `host`. */
  hashaccel_buffer* buffer;
} memory;

/* What a program may add to the checks. */
static struct {
  /* A handle of this type, of another device. */
  const void* (*stranger)(const char* type);
  /* A digest of its tables and plans. */
  uint64_t (*observe)(void);
  /* Where the host reaches `memory.buffer`, or 0. */
  uint64_t mapped;
  /* Whether to leave out the calls that must be accepted. */
  int only_refuses;
} scene;

static struct {
  const Function* function;
  const char* lenient;
  Arguments arguments;
  int is_accepting;
  /* What the walk over the arguments has met. */
  struct {
    const Member* member;
    void* at;
  } handles[SLOTS], arrays[SLOTS], made;
  size_t handle_count, array_count;
} trial;

static char was_given[COUNT(MEMBERS)];
static unsigned long refusals;

/* Host memory for a result. */
static void* room(void) {
  HOLDS(memory.used < SLOTS);
  return memset(memory.host[memory.used++], UNWRITTEN, SLOT);
}

static inline void* sized_room(uint64_t size) {
  void* start = room();
  for (uint64_t bytes = SLOT; bytes < size; bytes += SLOT) room();
  return memcpy(start, &size, sizeof size);
}

static const Function* function_named(const char* name) {
  size_t at = 0;
  while (!IS(FUNCTIONS[at].name, name)) HOLDS(++at < COUNT(FUNCTIONS));
  return &FUNCTIONS[at];
}

static const Member* first_member(const char* owner, size_t length) {
  for (const Member* each = MEMBERS; each < MEMBERS + COUNT(MEMBERS); ++each)
    if (strncmp(each->owner, owner, length) == 0 && !each->owner[length]) return each;
  return NULL;
}

static int is_lenient(const Member* member) {
  char list[256], word[64];
  snprintf(list, sizeof list, " %s ", trial.lenient);
  snprintf(word, sizeof word, " %s ", member->name);
  return strstr(list, word) != NULL;
}

static void complain_of(const Member* member, const char* spoiled, const char* outcome) {
  fprintf(stderr, "%s, with %s of %s %s%s: %s\n", trial.function->name, member->name, member->owner,
          spoiled, memory.buffer ? ", on buffers" : "", outcome);
  exit(EXIT_FAILURE);
}

static void destroy_what_was_made(void) {
  uint64_t* handle = trial.made.member ? *(uint64_t**)trial.made.at : NULL;
  if (!handle) return;
  char name[64];
  const char* type = trial.made.member->type;
  snprintf(name, sizeof name, "%.*s_destroy", (int)strcspn(type, "*"), type);
  function_named(name)->call(handle);
}

/* Makes the call with other bytes at `at`, if this is the pass for its verdict. */
static void attempt(const Member* member, const char* spoiled, Verdict verdict, void* at,
                    const void* bytes, size_t count) {
  if (trial.is_accepting == (verdict == REFUSED)) return;
  hashaccel_table_reserve_scratch(NULL, NULL, 0, 0x5a5a0000, NULL);
  HOLDS(strstr(hashaccel_last_error(), "0x5a5a0000") != NULL);
  hashaccel_tensor valid;
  memcpy(&valid, at, count), memcpy(at, bytes, count);
  const hashaccel_status status = trial.function->call(trial.arguments.words);
  if (status == HASHACCEL_OK) destroy_what_was_made();
  memcpy(at, &valid, count);

  const char* message = hashaccel_last_error();
  if (status == HASHACCEL_OK) {
    if (verdict == REFUSED) complain_of(member, spoiled, "it was accepted");
    OK(hashaccel_stream_wait(stream));
  } else if (verdict == ACCEPTED || status == HASHACCEL_INTERNAL ||
             status == HASHACCEL_DEVICE_FAILED) {
    complain_of(member, spoiled, message);
  } else if (!*message || strstr(message, "0x5a5a0000")) {
    complain_of(member, spoiled, "there was no message");
  } else if (verdict == REFUSED) {
    ++refusals;
    if (memcmp(memory.host, memory.before, memory.used * SLOT) != 0)
      complain_of(member, spoiled, "it was refused, but wrote to host memory");
  }
}

#define TRY(spoiled, verdict, at, type, value) \
  attempt(member, spoiled, verdict, at, (type[]){value}, sizeof(type))
/* The same for the array or tensor at `at`, with the changes that follow made to its `copy`. */
#define TRY_CHANGED(spoiled, verdict, at, type, ...)            \
  do {                                                          \
    type copy = *at;                                            \
    __VA_ARGS__;                                                \
    attempt(member, spoiled, verdict, at, &copy, sizeof(type)); \
  } while (0)

static void spoil_members(const Member* first, char* base);

static void spoil_number(const Member* member, uint64_t* at, Verdict verdict) {
  TRY("at its largest", verdict, at, uint64_t, UINT64_MAX);
  TRY("at 2^63", verdict, at, uint64_t, 1ull << 63);
  TRY("larger by 2^61, which a product drops", verdict, at, uint64_t, *at + (1ull << 61));
}

static void spoil_array(const Member* member, hashaccel_array* at) {
#define ARRAY(spoiled, verdict, ...) TRY_CHANGED(spoiled, verdict, at, hashaccel_array, __VA_ARGS__)
  trial.arrays[trial.array_count].member = member, trial.arrays[trial.array_count++].at = at;
  ARRAY("null", REFUSED, copy.buffer = NULL, copy.host = NULL);
  ARRAY("in both places", REFUSED, copy.buffer = (void*)memory.host, copy.host = memory.host);
  ARRAY("a byte short", REFUSED, --copy.bytes);
  ARRAY("at the largest offset", REFUSED, copy.offset = UINT64_MAX);
  ARRAY("of the most bytes", REFUSED, copy.bytes = UINT64_MAX);
  ARRAY("ending at 2^63", REFUSED, copy.offset = copy.bytes = 1ull << 62);
  ARRAY("misaligned", memory.slots[at->offset / SLOT].alignment > 1 ? REFUSED : ACCEPTED,
        ++copy.offset);
  if (!at->buffer) {
    ARRAY("past the last address", REFUSED, copy.host = (void*)UINTPTR_MAX);
    return;
  }
  ARRAY("past its buffer's end", REFUSED, copy.offset = sizeof memory.host + 8 - (at->bytes & ~7u));
  ARRAY("of a misaligned handle", REFUSED, copy.buffer = (void*)((uintptr_t)at->buffer + 1));
  trial.handles[trial.handle_count].member = member;
  trial.handles[trial.handle_count++].at = &at->buffer;
}

static void spoil_tensor(const Member* member, hashaccel_tensor* at) {
#define STRIDED(spoiled, ...)                                                                \
  TRY_CHANGED(spoiled, REFUSED, at, hashaccel_tensor, copy.flags = HASHACCEL_TENSOR_STRIDED, \
              __VA_ARGS__)
  STRIDED("at the largest start", copy.start = UINT64_MAX);
  STRIDED("with the largest stride", copy.strides[at->rank - 1] = INT64_MAX);
  STRIDED("with the least stride", copy.strides[at->rank - 1] = INT64_MIN);
  if (memory.slots[at->array.offset / SLOT].is_output) STRIDED("over itself", (void)0);
  spoil_members(first_member("hashaccel_tensor", strlen("hashaccel_tensor")), (char*)at);
}

/* Passes a copy of a struct that has exactly `bytes`, states `size`, and ends in a tail of `fill`.
 */
static void resize(const Member* member, const char* spoiled, Verdict verdict, char** at,
                   size_t bytes, uint64_t size, int fill) {
  const uint64_t own = *(uint64_t*)*at;
  char *copy = malloc(bytes), *before = malloc(bytes);
  memset(copy, fill, bytes), memcpy(copy, *at, own < bytes ? own : bytes), memcpy(copy, &size, 8);
  memcpy(before, copy, bytes);
  TRY(spoiled, verdict, at, char*, copy);
  const size_t kept = verdict == REFUSED || member->is_const ? 0 : own;
  if (memcmp(copy + kept, before + kept, bytes - kept) != 0)
    complain_of(member, spoiled, "the call wrote where it must not");
  free(copy), free(before);
}

static void spoil_size(const Member* member, char** at) {
  const uint64_t size = *(uint64_t*)*at;
  resize(member, "with no size", REFUSED, at, 8, 0, 0);
  resize(member, "with a pointer's size", REFUSED, at, 8, 8, 0);
  resize(member, "short", REFUSED, at, size - 8, size - 8, 0);
  resize(member, "of an odd size", REFUSED, at, size + 4, size + 4, 0);
  resize(member, "of the largest size", REFUSED, at, size, UINT64_MAX - 7, 0);
  resize(member, "long, with zeros", ACCEPTED, at, size + TAIL, size + TAIL, 0);
  resize(member, "long, with newer fields", member->is_const ? REFUSED : ACCEPTED, at, size + TAIL,
         size + TAIL, 1);
}

static void spoil_pointer(const Member* member, char** at) {
  const char* type = member->type;
  TRY("null", is_lenient(member) ? ACCEPTED : REFUSED, at, char*, NULL);
  if (IS(type, "char*")) TRY("not text", REFUSED, at, const char*, "\xff/\xfe");
  if (strncmp(type, "hashaccel_", strlen("hashaccel_")) != 0 || !strchr(type, '*')) return;
  if (strstr(type, "**")) return;
  const Member* first = first_member(type, strlen(type) - 1);
  const int is_sized = first && IS(first->name, "size");
  if (is_sized) spoil_size(member, at);
  if (!is_sized) TRY("misaligned", REFUSED, at, char*, *at + 1);
  if (first && member->is_const) spoil_members(first + is_sized, *at);
  if (first) return;
  trial.handles[trial.handle_count].member = member, trial.handles[trial.handle_count++].at = at;
}

static void spoil(const Member* member, void* at) {
  const char* type = member->type;
  const Verdict verdict = is_lenient(member) ? EITHER : REFUSED;
  if (IS(type, "hashaccel_array") || IS(type, "hashaccel_tensor")) {
    hashaccel_array* array = at;
    was_given[member - MEMBERS] |= array->bytes != 0;
    if (!array->bytes) TRY("of bytes with no memory", verdict, &array->bytes, uint64_t, 8);
    if (array->bytes && IS(type, "hashaccel_array")) spoil_array(member, at);
    if (array->bytes && IS(type, "hashaccel_tensor")) spoil_tensor(member, at);
  } else if (strchr(type, '*') || strstr(type, "_function")) {
    was_given[member - MEMBERS] |= *(char**)at != NULL;
    if (*(char**)at) spoil_pointer(member, at);
  } else if (IS(type, "uint64_t") || IS(type, "int64_t")) {
    spoil_number(member, at, verdict);
  } else if (IS(type, "uint64_t[4]") || IS(type, "int64_t[4]")) {
    for (int axis = 0; axis < 4; ++axis) spoil_number(member, (uint64_t*)at + axis, verdict);
  } else if (IS(type, "uint32_t")) {
    TRY("with an unknown top bit", verdict, at, uint32_t, *(uint32_t*)at | 1u << 31);
    TRY("with an unknown bit 8", verdict, at, uint32_t, *(uint32_t*)at | 1u << 8);
  } else if (IS(type, "float")) {
    TRY("NaN", verdict, at, float, NAN);
  } else if (IS(type, "double")) {
    TRY("NaN", verdict, at, double, NAN);
  } else {
    complain_of(member, "as it is", "boundary.h cannot spoil its type");
  }
}

static void spoil_members(const Member* first, char* base) {
  const Member* each = first;
  for (; each < MEMBERS + COUNT(MEMBERS) && IS(each->owner, first->owner); ++each)
    spoil(each, base + each->offset);
}

/* Lays each output over the start of each other array, and over its last word. */
static void overlap_arrays(void) {
  for (size_t output = 0; output < trial.array_count; ++output) {
    const Member* member = trial.arrays[output].member;
    hashaccel_array* at = trial.arrays[output].at;
    if (!memory.slots[at->offset / SLOT].is_output) continue;
    for (size_t each = 0; each < trial.array_count; ++each) {
      const hashaccel_array other = *(hashaccel_array*)trial.arrays[each].at;
      if (each == output) continue;
      ARRAY("over another array", REFUSED, copy.offset = other.offset);
      ARRAY("over another's end", REFUSED, copy.offset = other.offset + ((other.bytes - 1) & ~7u));
      if (at->buffer && scene.mapped)
        ARRAY("on the host, over a buffer", REFUSED,
              copy = hashaccel_host_array((void*)(scene.mapped + other.offset), at->bytes));
    }
  }
}

static void mix_devices(void) {
  for (size_t each = 0; scene.stranger && trial.handle_count > 1 && each < trial.handle_count;
       ++each) {
    const Member* member = trial.handles[each].member;
    const char* type = IS(member->type, "hashaccel_array") ? "hashaccel_buffer*" : member->type;
    TRY("of another device", REFUSED, trial.handles[each].at, const void*, scene.stranger(type));
  }
}

static void run_case(const char* name, const char* lenient, Arguments arguments) {
  const Member *member = first_member(name, strlen(name)), *each = member;
  const size_t bytes = memory.used * SLOT;
  trial.function = function_named(name), trial.lenient = lenient, trial.arguments = arguments;
  trial.made.member = NULL;
  for (; each < MEMBERS + COUNT(MEMBERS) && IS(each->owner, name); ++each)
    if (strstr(each->type, "**"))
      trial.made.member = each, trial.made.at = (char*)trial.arguments.words + each->offset;
  memcpy(memory.before, memory.host, bytes);
  if (memory.buffer) OK(hashaccel_buffer_write(stream, memory.buffer, 0, memory.host, bytes));
  const uint64_t observed = scene.observe ? scene.observe() : 0;

  for (trial.is_accepting = 0; trial.is_accepting < 2 - scene.only_refuses; ++trial.is_accepting) {
    trial.handle_count = trial.array_count = 0;
    TRY("as it is", ACCEPTED, trial.arguments.words, uint64_t, arguments.words[0]);
    spoil_members(member, (char*)trial.arguments.words);
    overlap_arrays();
    mix_devices();
    if (trial.is_accepting) break;
    if (memory.buffer) OK(hashaccel_buffer_read(stream, memory.buffer, 0, memory.host, bytes));
    if (memcmp(memory.host, memory.before, bytes) != 0)
      complain_of(member, "or another spoiled", "a refused call wrote to the buffer");
    if (scene.observe && scene.observe() != observed)
      complain_of(member, "or another spoiled", "a refused call changed a table or plan");
  }
  memory.used = 0;
}
