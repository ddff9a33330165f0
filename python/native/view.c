// Where an array's elements are, as its NumPy object, its buffer or a DLPack capsule says.
#include "native.h"

enum { DL_INT, DL_UINT, DL_FLOAT, DL_BFLOAT = 4, DL_COMPLEX, DL_BOOL };

Type types[TYPE_COUNT] = {
    {"bool", HASHACCEL_BOOL, 1, DL_BOOL, "b", "?"},
    {"int8", HASHACCEL_I8, 1, DL_INT, "c", "b"},
    {"uint8", HASHACCEL_U8, 1, DL_UINT, "C", "B"},
    {"int16", HASHACCEL_I16, 2, DL_INT, "s", "h"},
    {"uint16", HASHACCEL_U16, 2, DL_UINT, "S", "H"},
    {"int32", HASHACCEL_I32, 4, DL_INT, "i", "i"},
    {"uint32", HASHACCEL_U32, 4, DL_UINT, "I", "I"},
    {"int64", HASHACCEL_I64, 8, DL_INT, "l", "q"},
    {"uint64", HASHACCEL_U64, 8, DL_UINT, "L", "Q"},
    {"float16", HASHACCEL_F16, 2, DL_FLOAT, "e", "e"},
    {"bfloat16", HASHACCEL_BF16, 2, DL_BFLOAT, NULL, NULL},
    {"float32", HASHACCEL_F32, 4, DL_FLOAT, "f", "f"},
    {"float64", HASHACCEL_F64, 8, DL_FLOAT, "g", "d"},
};

const Type* type_of_code(uint32_t code) {
  const Type* type = types;
  while (type->code != code) type++;
  return type;
}

static PyObject* refuse_type(PyObject* name, PyObject* dtype) {
  char known[TYPE_COUNT * sizeof ", bfloat16"] = "";
  for (int at = 0; at < TYPE_COUNT; at++) strcat(strcat(known, at ? ", " : ""), types[at].text);
  return INVALID("%S has the type %S; pass one of %s", name, dtype, known);
}

const Type* type_named(PyObject* name, PyObject* dtype) {
  // Nearly every name is interned, as ours are.
  for (const Type* type = types; type < types + TYPE_COUNT; type++)
    if (type->name == dtype) return type;
  for (const Type* type = types; PyUnicode_Check(dtype) && type < types + TYPE_COUNT; type++)
    if (!PyUnicode_Compare(type->name, dtype)) return type;
  return (Type*)refuse_type(name, dtype);
}

PyObject* tuple_of(int count, const int64_t* numbers) {
  OWNED tuple = PyTuple_New(count);
  for (int at = 0; tuple && at < count; at++) {
    PyObject* number = PyLong_FromLongLong(numbers[at]);
    if (!number || PyTuple_SetItem(tuple, at, number)) return NULL;
  }
  return Py_XNewRef(tuple);
}

// Whether the elements lie end to end with the last axis fastest, when one takes `step`.
static bool is_packed(int rank, const int64_t* shape, const int64_t* strides, uint64_t step) {
  bool packed = true;
  for (int axis = rank - 1; strides && axis >= 0; step *= shape[axis--]) {
    if (!shape[axis]) return true;
    packed &= shape[axis] == 1 || (uint64_t)strides[axis] == step;
  }
  return packed;
}

PyObject* new_view(PyObject* owner, uint64_t address, const Type* type, int rank,
                   const int64_t* shape, const int64_t* strides) {
  OWNED made = PyType_GenericAlloc(view_class, 0);
  View* view = (View*)made;
  if (!view || !(view->shape = tuple_of(rank, shape))) return NULL;
  view->owner = Py_NewRef(owner), view->dtype = Py_NewRef(type->name), view->type = type;
  view->rank = rank, view->cuda = ON_HOST;
  view->rows = rank ? shape[0] : 1, view->row_bytes = type->bytes;
  for (int axis = 1; axis < rank; axis++) view->row_bytes *= shape[axis];
  view->bytes = view->rows * view->row_bytes;
  if (strides) {
    if (!(view->strides = tuple_of(rank, strides))) return NULL;
    view->bytes = type->bytes;
    for (int axis = 0; axis < rank; axis++) {
      int64_t reach = (shape[axis] - 1) * strides[axis];
      view->bytes += llabs(reach) * type->bytes;
      if (reach < 0) view->start -= reach;
    }
  }
  view->address = address - view->start * type->bytes;
  return Py_NewRef(made);
}

PyObject* view_numpy(PyObject* name, PyObject* array, bool packed) {
  if (!PyObject_TypeCheck(array, (PyTypeObject*)package.ndarray))
    return PyErr_Format(PyExc_TypeError, "%S is not NumPy's", name);
  const NumPyArray* raw = (NumPyArray*)array;
  OWNED dtype = look_up(package.numpy_names, raw->dtype);
  const Type* type = dtype ? type_named(name, dtype) : NULL;
  if (!type) return NULL;
  if (is_packed(raw->rank, raw->shape, raw->strides, type->bytes))
    return new_view(array, (uintptr_t)raw->data, type, raw->rank, raw->shape, NULL);

  int64_t strides[NUMPY_AXES];
  bool must_copy = packed || raw->rank > NUMPY_AXES;
  for (int axis = 0; !must_copy && axis < raw->rank; axis++) {
    strides[axis] = raw->strides[axis] / type->bytes;
    must_copy = raw->strides[axis] % type->bytes;
  }
  if (!must_copy)
    return new_view(array, (uintptr_t)raw->data, type, raw->rank, raw->shape, strides);
  OWNED copy = CALL_METHOD(package.ndarray, names.copy, array);
  return copy ? view_numpy(name, copy, packed) : NULL;
}

PyObject* numpy_view(PyObject* module, PyObject* const* given, Py_ssize_t count) {
  return takes(count, 3, 3) ? view_numpy(given[0], given[1], given[2] == Py_True) : NULL;
}

static const Type* type_of_format(const char* format) {
  format += *format == '=';
  for (const Type* type = types; type < types + TYPE_COUNT; type++)
    if (type->buffer_format && *type->buffer_format == *format && !format[1]) return type;
  return NULL;
}

PyObject* view_buffer(PyObject* array) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(array, &buffer, PyBUF_ND | PyBUF_FORMAT))
    return forgive_error() ? Py_NewRef(Py_None) : NULL;
  const Type* type = type_of_format(buffer.format);
  PyObject* view = type ? new_view(array, (uintptr_t)buffer.buf, type, buffer.ndim,
                                   (const int64_t*)buffer.shape, NULL)
                        : Py_NewRef(Py_None);
  if (type && view)
    ((View*)view)->buffer = buffer;
  else
    PyBuffer_Release(&buffer);
  return view;
}

typedef struct {
  uint64_t data;
  int32_t device_type, device_id, rank;
  uint8_t family, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct {
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  DLTensor tensor;
} DLVersioned;

enum { DL_CPU = 1, DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED = 13 };

static PyObject* refuse_dlpack_type(PyObject* name, const DLTensor* raw) {
  static const char* families[] = {"int", "uint", "float", "unknown", "bfloat", "complex", "bool"};
  const char* family = raw->family <= DL_BOOL ? families[raw->family] : "unknown";
  OWNED dtype =
      PyUnicode_FromFormat(raw->lanes == 1 ? "%s%d" : "%s%dx%d", family, raw->bits, raw->lanes);
  return dtype ? refuse_type(name, dtype) : NULL;
}

PyObject* dlpack_view(PyObject* module, PyObject* const* given, Py_ssize_t count) {
  if (!takes(count, 2, 2)) return NULL;
  PyObject *name = given[0], *capsule = given[1];
  const DLTensor* raw =
      PyCapsule_IsValid(capsule, "dltensor_versioned")
          ? &((DLVersioned*)PyCapsule_GetPointer(capsule, "dltensor_versioned"))->tensor
          : PyCapsule_GetPointer(capsule, "dltensor");
  if (!raw) return NULL;
  bool on_cuda = raw->device_type == DL_CUDA || raw->device_type == DL_CUDA_MANAGED;
  if (!on_cuda && raw->device_type != DL_CPU && raw->device_type != DL_CUDA_HOST)
    return INVALID("%S is on neither the CPU nor a CUDA device; move it to one", name);
  const Type* type = types;
  while (type->dlpack_family != raw->family || 8 * type->bytes != raw->bits || raw->lanes != 1)
    if (++type == types + TYPE_COUNT) return refuse_dlpack_type(name, raw);

  const int64_t* strides = is_packed(raw->rank, raw->shape, raw->strides, 1) ? NULL : raw->strides;
  PyObject* view =
      new_view(capsule, raw->data + raw->byte_offset, type, raw->rank, raw->shape, strides);
  if (view && on_cuda) ((View*)view)->cuda = raw->device_id;
  return view;
}

static PyObject* get_on_host(PyObject* self, void* unused) {
  return PyBool_FromLong(((View*)self)->cuda == ON_HOST);
}

static void free_view(PyObject* self) {
  View* view = (View*)self;
  PyBuffer_Release(&view->buffer);
  Py_XDECREF(view->owner);
  Py_XDECREF(view->dtype);
  Py_XDECREF(view->shape);
  Py_XDECREF(view->strides);
  Py_XDECREF(view->validity);
  free_object(self);
}

static PyMemberDef members[] = {
    {"address", T_ULONGLONG, offsetof(View, address), READONLY},
    {"dtype", T_OBJECT, offsetof(View, dtype), READONLY},
    {"shape", T_OBJECT, offsetof(View, shape), READONLY},
    {"strides", T_OBJECT, offsetof(View, strides), READONLY},
    {"start", T_LONGLONG, offsetof(View, start), READONLY},
    {"row_bytes", T_LONGLONG, offsetof(View, row_bytes), READONLY},
    {"bytes", T_LONGLONG, offsetof(View, bytes), READONLY},
    {"is_bitmap", T_BOOL, offsetof(View, is_bitmap), READONLY},
    {"validity", T_OBJECT, offsetof(View, validity), 0},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, free_view},
    {Py_tp_members, members},
    {Py_tp_getset, (PyGetSetDef[]){{"on_host", get_on_host}, {0}}},
    {0},
};

PyType_Spec view_spec = {"hashaccel._native.View", sizeof(View), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
