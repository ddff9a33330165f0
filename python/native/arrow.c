// Reading arrays and record batches through Arrow's C data interface.
#include "native.h"

typedef struct Schema {
  const char *format, *name, *metadata;
  int64_t flags, child_count;
  struct Schema **children, *dictionary;
  void (*release)(struct Schema*);
  void* private_data;
} Schema;

typedef struct Array {
  int64_t length, null_count, offset, buffer_count, child_count;
  const void** buffers;
  struct Array **children, *dictionary;
  void (*release)(struct Array*);
  void* private_data;
} Array;

// What a stream starts with.
typedef struct Stream {
  int (*get_schema)(struct Stream*, Schema*);
  int (*get_next)(struct Stream*, Array*);
} Stream;

// What a stream gave, to be released with the last view of it.
typedef struct {
  Schema schema;
  Array data, second;
} Chunk;

enum { MOST_AXES = 16 };

static bool starts(const char* text, const char* start) {
  return !strncmp(text, start, strlen(start));
}

// The first null from `at` on, or `end`. Both count from the buffers' start. The array's own count
// may be -1 for unknown, or take in nulls that lie outside a parent's slice.
static int64_t next_null(const Array* data, int64_t at, int64_t end) {
  const uint8_t* valid = data->null_count && data->buffer_count ? data->buffers[0] : NULL;
  while (valid && at < end) {
    if (valid[at / 8] == 0xff)
      at = at / 8 * 8 + 8;
    else if (valid[at / 8] >> at % 8 & 1)
      at++;
    else
      return at;
  }
  return end;
}

static bool has_nulls(const Array* data, int64_t first, int64_t rows) {
  return next_null(data, first, first + rows) < first + rows;
}

// A stream of no chunks leaves its array as zeros, which serves as each of its children too.
static const Array* child(const Array* data, int64_t at) {
  return data->children ? data->children[at] : data;
}

static int64_t list_length(const Schema* schema) { return atoll(schema->format + strlen("+w:")); }

// Dates, times and durations are taken as the integers that hold them.
static const Type* number_type(const char* format) {
  for (const Type* type = types; type < types + TYPE_COUNT; type++)
    if (type->arrow_format && !strcmp(format, type->arrow_format)) return type;
  if (starts(format, "tdD") || starts(format, "tts") || starts(format, "ttm"))
    return type_of_code(HASHACCEL_I32);
  if (starts(format, "td") || starts(format, "tt") || starts(format, "ts") || starts(format, "tD"))
    return type_of_code(HASHACCEL_I64);
  return NULL;
}

// The bytes of a fixed-size binary or a decimal, or -1 for any other format.
static int fixed_bytes(const char* format) {
  int bytes, precision, scale, bits = 128;
  if (sscanf(format, "w:%d", &bytes) == 1) return bytes;
  return sscanf(format, "d:%d,%d,%d", &precision, &scale, &bits) >= 2 ? bits / 8 : -1;
}

// Neither a time zone nor a precision changes what the bytes mean.
static void note_unit(View* view, const char* format) {
  int scale;
  if (sscanf(format, "d:%*d,%d", &scale) == 1)
    snprintf(view->unit, sizeof view->unit, "d:_,%d", scale);
  if (starts(format, "t")) snprintf(view->unit, sizeof view->unit, "%.3s", format);
}

static PyObject* new_bitmap(PyObject* owner, const void* bits, int64_t first, int64_t rows) {
  View* view =
      (View*)new_view(owner, (uintptr_t)bits, type_of_code(HASHACCEL_BOOL), 1, &rows, NULL);
  if (view) view->is_bitmap = true, view->first_bit = first, view->bytes = (first + rows + 7) / 8;
  return (PyObject*)view;
}

// The numbers of a column, whose fixed-size lists become axes. `first` counts from its buffers'
// start.
static PyObject* numbers(PyObject* name, PyObject* owner, const Schema* schema, const Array* data,
                         int64_t first, int64_t rows) {
  int64_t shape[MOST_AXES] = {rows};
  int rank = 1;
  for (; starts(schema->format, "+w:") && rank < MOST_AXES - 1; rank++) {
    shape[rank] = list_length(schema);
    schema = schema->children[0], data = child(data, 0);
    first = first * shape[rank] + data->offset;
    if (!strcmp(schema->format, "b"))
      return INVALID("%S has lists of booleans; pass lists of numbers", name);
  }
  if (schema->dictionary)
    return INVALID("%S is dictionary-encoded; pass its indices, or decode it", name);
  const void* start = data->buffer_count > 1 ? data->buffers[1] : NULL;
  const Type* type = number_type(schema->format);
  if (type && type->code == HASHACCEL_BOOL) return new_bitmap(owner, start, first, rows);
  int64_t bytes = type ? type->bytes : fixed_bytes(schema->format);
  if (bytes < 0)
    return INVALID("%S has the Arrow format '%s'; pass a type of fixed width", name,
                   schema->format);
  if (!type) type = type_of_code(HASHACCEL_U8), shape[rank++] = bytes;
  PyObject* view = new_view(owner, (uintptr_t)start + first * bytes, type, rank, shape, NULL);
  if (view) note_unit((View*)view, schema->format);
  return view;
}

// Whether a list that is not null has a null at any depth. What lies under a null list means
// nothing.
static bool has_holes(const Schema* schema, const Array* lists, int64_t first, int64_t rows) {
  const Array* data = lists;
  for (int64_t start = first, per_row = 1; starts(schema->format, "+w:");) {
    int64_t length = list_length(schema);
    schema = schema->children[0], data = child(data, 0);
    start = start * length + data->offset, per_row *= length;
    for (int64_t at = start, end = start + rows * per_row; (at = next_null(data, at, end)) < end;) {
      int64_t row = (at - start) / per_row;
      if (!has_nulls(lists, first + row, 1)) return true;
      at = start + (row + 1) * per_row;
    }
  }
  return false;
}

static bool add_column(PyObject* views, PyObject* name, PyObject* owner, const Schema* schema,
                       const Array* data, int64_t skipped, int64_t rows) {
  int64_t first = skipped + data->offset;
  OWNED view = numbers(name, owner, schema, data, first, rows);
  if (!view) return false;
  if (has_holes(schema, data, first, rows))
    return INVALID("%S has lists of nulls; pass lists of numbers, or make the whole list null",
                   name);
  if (has_nulls(data, first, rows) &&
      !(((View*)view)->validity = new_bitmap(owner, data->buffers[0], first, rows)))
    return false;
  return !PyList_Append(views, view);
}

static PyObject* columns(PyObject* name, PyObject* owner, const Schema* schema, const Array* data) {
  OWNED views = PyList_New(0);
  if (!views) return NULL;
  if (strcmp(schema->format, "+s"))
    return add_column(views, name, owner, schema, data, 0, data->length) ? Py_NewRef(views) : NULL;
  if (has_nulls(data, data->offset, data->length))
    return INVALID("%S is a struct array with null rows; pass its flatten() as a tuple", name);
  for (int64_t at = 0; at < schema->child_count; at++)
    if (!add_column(views, name, owner, schema->children[at], child(data, at), data->offset,
                    data->length))
      return NULL;
  return Py_NewRef(views);
}

static void release_chunk(PyObject* owner) {
  // The producer may run Python here, which must not see the error that a refused array raised.
  PyObject *type, *error, *trace;
  PyErr_Fetch(&type, &error, &trace);
  Chunk* chunk = PyCapsule_GetPointer(owner, NULL);
  if (chunk->schema.release) chunk->schema.release(&chunk->schema);
  if (chunk->data.release) chunk->data.release(&chunk->data);
  if (chunk->second.release) chunk->second.release(&chunk->second);
  PyMem_Free(chunk);
  PyErr_Restore(type, error, trace);
}

static PyObject* columns_of_stream(PyObject* name, PyObject* capsule) {
  Stream* stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
  if (!stream) return NULL;
  Chunk* chunk = PyMem_Calloc(1, sizeof *chunk);
  if (!chunk) return PyErr_NoMemory();
  OWNED owner = PyCapsule_New(chunk, NULL, release_chunk);
  if (!owner) return PyMem_Free(chunk), NULL;

  // The producer may wait for other threads that run Python.
  PyThreadState* thread = PyEval_SaveThread();
  bool failed = stream->get_schema(stream, &chunk->schema) ||
                stream->get_next(stream, &chunk->data) ||
                (chunk->data.release && stream->get_next(stream, &chunk->second));
  PyEval_RestoreThread(thread);
  if (failed) return INVALID("%S could not be read; pass one array or record batch", name);
  if (chunk->second.release)
    return INVALID("%S is in several chunks; pass one, as from combine_chunks() or rechunk()",
                   name);
  // The end of a stream sets only `release`.
  if (!chunk->data.release) chunk->data = (Array){0};
  return columns(name, owner, &chunk->schema, &chunk->data);
}

PyObject* arrow_views(PyObject* module, PyObject* const* given, Py_ssize_t count) {
  if (!takes(count, 2, 3)) return NULL;
  if (count == 2) return columns_of_stream(given[0], given[1]);
  const Schema* schema = PyCapsule_GetPointer(given[1], "arrow_schema");
  const Array* data = schema ? PyCapsule_GetPointer(given[2], "arrow_array") : NULL;
  return data ? columns(given[0], given[2], schema, data) : NULL;
}
