// hashaccel._native: the work that every call repeats, which would take Python longer than a small
// batch takes the library. _native.pyi says what each name does.
//
// It keeps to the stable ABI of Python 3.11, and holds no lock. A function that fails returns NULL
// or false, with an exception set.
#pragma once

#define Py_LIMITED_API 0x030b0000
#include <Python.h>
#include <hashaccel.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>

// At exit, Python ends a daemon thread by unwinding it, which would drop references without the
// GIL.
#ifdef __EXCEPTIONS
#error "build this with -fno-exceptions"
#endif

static inline void drop(PyObject** object) { Py_XDECREF(*object); }

// A reference that ends with its scope.
#define OWNED __attribute__((cleanup(drop))) PyObject*

#define FAST_METHOD(name, function) \
  { name, (PyCFunction)(void (*)(void))function, METH_FASTCALL, NULL }
#define CALL(function, ...) PyObject_CallFunctionObjArgs(function, __VA_ARGS__, NULL)
#define CALL_METHOD(object, ...) PyObject_CallMethodObjArgs(object, __VA_ARGS__, NULL)
#define INVALID(...) PyErr_Format(package.invalid_argument, __VA_ARGS__)

// module.c

// What the package gave to `bind`.
extern struct Package {
  PyObject *invalid_argument, *check, *rows, *device_class, *opened, *device_of, *stream_for;
  PyObject *kinds, *from_list, *numpy, *numpy_host, *ndarray, *numpy_names, *numpy_types;
} package;

// Strings that are made once.
extern struct Names {
  PyObject *copy, *view, *has_buffers, *host, *new, *finish, *stream;
  PyObject *cpu, *keys, *mask, *a_result;
  PyObject *fill, *occupancy, *start, *step, *active;
} names;

extern PyTypeObject *view_class, *handle_class, *call_class;
extern PyType_Spec view_spec, handle_spec, call_spec, batch_spec;

bool takes(Py_ssize_t given, Py_ssize_t least, Py_ssize_t most);
// `dict[key]`, without the detour through Python that a subclass takes for a key that it has.
PyObject* look_up(PyObject* dict, PyObject* key);
// Clears the exception, unless it is one such as KeyboardInterrupt.
bool forgive_error(void);
void free_object(PyObject* object);

// view.c

typedef struct {
  const char* text;
  uint32_t code;
  int64_t bytes;
  int dlpack_family;
  const char *arrow_format, *buffer_format;
  PyObject* name;
} Type;

enum { TYPE_COUNT = 13, ON_HOST = -1 };
extern Type types[TYPE_COUNT];
const Type* type_of_code(uint32_t code);
// `name` is that of the array, for the error.
const Type* type_named(PyObject* name, PyObject* dtype);

typedef struct {
  PyObject ob_base;
  PyObject *owner, *dtype, *shape, *strides, *validity;
  const Type* type;
  uint64_t address;
  int64_t rows, row_bytes, bytes, start, first_bit;
  int rank, cuda;
  char is_bitmap;
  // What an Arrow time or decimal counts in, as the start of a format. Otherwise empty.
  char unit[16];
  // Held, if the view came from one.
  Py_buffer buffer;
} View;

PyObject* tuple_of(int count, const int64_t* numbers);
// `strides` are in elements, and NULL if the array is packed.
PyObject* new_view(PyObject* owner, uint64_t address, const Type* type, int rank,
                   const int64_t* shape, const int64_t* strides);
PyObject* view_numpy(PyObject* name, PyObject* array, bool packed);
// None unless the array has a buffer that is packed and of a known type.
PyObject* view_buffer(PyObject* array);
PyObject* numpy_view(PyObject* module, PyObject* const* given, Py_ssize_t count);
PyObject* dlpack_view(PyObject* module, PyObject* const* given, Py_ssize_t count);

// numpy.c

// How an array starts in the ABI of NumPy 1 and 2, on which every module built for them relies. The
// strides are in bytes.
typedef struct {
  PyObject ob_base;
  void* data;
  int rank;
  int64_t *shape, *strides;
  PyObject *base, *dtype;
} NumPyArray;
_Static_assert(sizeof(intptr_t) == sizeof(int64_t), "NumPy's sizes are read as 64 bits");

enum { NUMPY_AXES = 64, SMALL_BYTES = 64 << 10 };

static inline bool has_form(const NumPyArray* array, PyObject* dtype, int rank,
                            const int64_t* shape) {
  bool is_same = array->dtype == dtype && array->rank == rank;
  for (int axis = 0; is_same && axis < rank; axis++) is_same = array->shape[axis] == shape[axis];
  return is_same;
}

bool load_numpy(void);
// `dtype` is NumPy's for the type. An array to hand over is aligned, and must reach no caller as it
// is.
PyObject* new_numpy(PyObject* shape, PyObject* dtype, const Type* type, bool to_hand_over);
// `array` must be NumPy's, and packed.
hashaccel_array array_of_numpy(PyObject* array, const Type* type);

// arrow.c

PyObject* arrow_views(PyObject* module, PyObject* const* given, Py_ssize_t count);

// library.c

// Every argument of the library's functions is an integer or a pointer, and so goes in a register
// of its own. A function of fewer arguments ignores the rest.
enum { MOST_WORDS = 6 };
bool read_word(PyObject* given, uint64_t* word);
bool invoke_words(PyObject* function, const uint64_t words[MOST_WORDS]);
// The bytes of a ctypes object, which stay where they are while it lives. It must have `least`.
void* bytes_of(PyObject* object, size_t least);
PyObject* sized(PyObject* module, PyObject* struct_class);
PyObject* invoke(PyObject* module, PyObject* const* given, Py_ssize_t count);
PyObject* number_from(PyObject* module, PyObject* const* given, Py_ssize_t count);
// In these two, `stream` may be NULL. Otherwise it goes before the C function's other arguments.
bool invoke_on(PyObject* stream, PyObject* const* given, Py_ssize_t count);
PyObject* create_on(PyObject* stream, PyObject* const* given, Py_ssize_t count);

// call.c

typedef struct {
  PyObject ob_base;
  PyObject *first, *kind, *device, *stream;
  // Keeps every array and output alive.
  PyObject* views;
  // The kind's `Host`, from the first output on.
  PyObject *host_types, *id_type, *hand_over;
  // Set by the first array that is on a GPU: its kind, its device, and all of that device's memory.
  PyObject* gpu_kind;
  int cuda;
  const hashaccel_buffer* memory;
} Call;

bool start_call(Call* call, PyObject* first, PyObject* device);
void free_call(PyObject* call);
// A view of an array, or a list with one for each of its columns.
PyObject* add_columns(Call* call, PyObject* name, PyObject* array, PyObject* dtype, bool packed);
// The call keeps the view, so the caller only borrows it.
View* add_array(Call* call, PyObject* name, PyObject* array, PyObject* dtype, bool packed);
hashaccel_array array_of(const Call* call, const View* view);
// These two make a new array, and point `field` at it.
PyObject* add_output(Call* call, hashaccel_array* field, PyObject* shape, PyObject* dtype);
PyObject* add_copy(Call* call, hashaccel_array* field, PyObject* array, const View* view);
bool run_call(Call* call, PyObject* function, uint64_t first, uint64_t second, uint64_t third);
// Invokes a function on the stream, with three integers or pointers.
#define RUN(call, function, a, b, c) \
  run_call(call, function, (uint64_t)(a), (uint64_t)(b), (uint64_t)(c))
PyObject* results_of(Call* call, PyObject* const* arrays, Py_ssize_t count);

// batch.c

typedef struct {
  Call call;
  // A list of views, the ctypes struct that describes them, and the shape of one number for each
  // row.
  PyObject *columns, *rows, *shape;
  hashaccel_column* raw_columns;
  int64_t count;
  char has_nulls;
} Batch;

// rows.c

PyObject* group_method(Batch* batch, PyObject* const* given, Py_ssize_t count);
PyObject* pairs_method(Call* call, PyObject* const* given, Py_ssize_t count);
PyObject* reserve_slots_method(Call* call, PyObject* const* given, Py_ssize_t count);

// jax.c

PyObject* jax_hand_over(PyObject* module, PyObject* given);
