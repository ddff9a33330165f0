// Making NumPy's arrays through its table of C functions, which needs none of its headers.
#include "native.h"

// JAX copies memory that starts anywhere else. PyTorch and Arrow align their own so.
enum { ALIGNMENT = 64 };

// So many of the latest small arrays are kept, to be used again once their library lets go of them.
enum { RECENT = 16 };

// These are the same in NumPy 1 and 2.
enum { ABI_VERSION = 0, NEW_FROM_DESCR = 94, SET_BASE_OBJECT = 282, WRITEABLE = 0x400 };

// Each takes over the reference in its second argument, even if it fails.
static PyObject* (*new_from_descr)(PyObject* ndarray, PyObject* dtype, int rank,
                                   const int64_t* shape, const int64_t* strides, void* data,
                                   int flags, PyObject* prototype);
static int (*set_base_object)(PyObject* array, PyObject* base);

bool load_numpy(void) {
  OWNED core = PyImport_ImportModule("numpy._core._multiarray_umath");
  if (!core && PyErr_ExceptionMatches(PyExc_ModuleNotFoundError)) {
    PyErr_Clear();
    core = PyImport_ImportModule("numpy.core._multiarray_umath");
  }
  OWNED capsule = core ? PyObject_GetAttrString(core, "_ARRAY_API") : NULL;
  void** functions = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
  if (!functions) return false;
  unsigned (*abi_version)(void) = functions[ABI_VERSION];
  if (abi_version() >> 24 > 2) {
    PyErr_SetString(PyExc_ImportError,
                    "this hashaccel knows NumPy 1 and 2; upgrade it, or install numpy<3");
    return false;
  }
  new_from_descr = functions[NEW_FROM_DESCR], set_base_object = functions[SET_BASE_OBJECT];
  return true;
}

// With no `data`, the array owns new memory.
static PyObject* array_at(void* data, PyObject* dtype, int rank, const int64_t* shape) {
  return new_from_descr(package.ndarray, Py_NewRef(dtype), rank, shape, NULL, data,
                        data ? WRITEABLE : 0, NULL);
}

static PyObject* aligned_array(PyObject* dtype, int rank, const int64_t* shape, int64_t room) {
  OWNED base = array_at(NULL, dtype, 1, &room);
  if (!base) return NULL;
  char* start = ((NumPyArray*)base)->data;
  OWNED array = array_at(start + -(uintptr_t)start % ALIGNMENT, dtype, rank, shape);
  return array && !set_base_object(array, Py_NewRef(base)) ? Py_NewRef(array) : NULL;
}

// A slice of the array refers to its base, and not to it.
static bool is_unused(const NumPyArray* array) {
  return Py_REFCNT((PyObject*)array) == 1 && Py_REFCNT(array->base) == 1;
}

static PyObject* recent_array(PyObject* dtype, int rank, const int64_t* shape, int64_t room) {
  static PyObject* recent[RECENT];
  static int oldest;
  for (int at = 0; at < RECENT; at++) {
    const NumPyArray* array = (NumPyArray*)recent[at];
    if (array && is_unused(array) && has_form(array, dtype, rank, shape))
      return Py_NewRef(recent[at]);
  }
  PyObject* array = aligned_array(dtype, rank, shape, room);
  OWNED dropped = recent[oldest];
  recent[oldest] = Py_XNewRef(array), oldest = (oldest + 1) % RECENT;
  return array;
}

PyObject* new_numpy(PyObject* shape, PyObject* dtype, const Type* type, bool to_hand_over) {
  int64_t lengths[NUMPY_AXES], bytes = type->bytes;
  Py_ssize_t rank = PyTuple_Size(shape);
  if (rank < 0) return NULL;
  bool fits = rank <= NUMPY_AXES;
  for (int axis = 0; fits && axis < rank; axis++) {
    lengths[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    if (lengths[axis] == -1 && PyErr_Occurred()) return NULL;
    fits = !__builtin_mul_overflow(bytes, lengths[axis], &bytes) && bytes < INT64_MAX - ALIGNMENT;
  }
  if (!fits) return PyErr_Format(PyExc_MemoryError, "no array can have the shape %R", shape);
  if (!to_hand_over) return array_at(NULL, dtype, rank, lengths);
  int64_t room = (bytes + ALIGNMENT) / type->bytes;
  return (bytes <= SMALL_BYTES ? recent_array : aligned_array)(dtype, rank, lengths, room);
}

hashaccel_array array_of_numpy(PyObject* array, const Type* type) {
  const NumPyArray* raw = (NumPyArray*)array;
  uint64_t bytes = type->bytes;
  for (int axis = 0; axis < raw->rank; axis++) bytes *= raw->shape[axis];
  return (hashaccel_array){.host = raw->data, .bytes = bytes};
}
