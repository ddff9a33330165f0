// Calling the functions that ctypes has loaded, and owning the handles that they make.
#include "native.h"

typedef hashaccel_status (*Function)(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
typedef void (*Destroy)(void*);

typedef struct {
  PyObject ob_base;
  void* address;
  Destroy destroy;
  PyObject* keeps;
} Handle;

static void* measured_bytes_of(PyObject* object, size_t least, size_t* length) {
  Py_buffer buffer;
  // NumPy's scalars have bytes too, but unlike those of ctypes they are read-only.
  if (PyObject_GetBuffer(object, &buffer, PyBUF_WRITABLE)) return NULL;
  void* bytes = buffer.buf;
  *length = buffer.len;
  PyBuffer_Release(&buffer);
  return *length >= least ? bytes : PyErr_Format(PyExc_TypeError, "%R is too small", object);
}

void* bytes_of(PyObject* object, size_t least) {
  size_t length;
  return measured_bytes_of(object, least, &length);
}

PyObject* sized(PyObject* module, PyObject* struct_class) {
  OWNED made = PyObject_CallNoArgs(struct_class);
  size_t length;
  uint64_t* size = made ? measured_bytes_of(made, sizeof *size, &length) : NULL;
  if (!size) return NULL;
  *size = length;
  return Py_NewRef(made);
}

bool read_word(PyObject* given, uint64_t* word) {
  if (given == Py_None) {
    *word = 0;
  } else if (Py_IS_TYPE(given, handle_class)) {
    *word = (uintptr_t)((Handle*)given)->address;
  } else if (PyIndex_Check(given)) {
    OWNED number = PyNumber_Index(given);
    *word = number ? PyLong_AsUnsignedLongLong(number) : 0;
  } else if (PyBytes_Check(given)) {
    *word = (uintptr_t)PyBytes_AsString(given);
  } else {
    *word = (uintptr_t)bytes_of(given, 0);
  }
  return !PyErr_Occurred();
}

bool invoke_words(PyObject* function, const uint64_t words[MOST_WORDS]) {
  const Function* address = bytes_of(function, sizeof *address);
  if (!address) return false;
  PyThreadState* thread = PyEval_SaveThread();
  hashaccel_status status = (*address)(words[0], words[1], words[2], words[3], words[4], words[5]);
  PyEval_RestoreThread(thread);
  if (status == HASHACCEL_OK) return true;
  OWNED checked = PyObject_CallFunction(package.check, "i", status);
  return checked;
}

// `last` may be NULL. Otherwise it goes after the other arguments.
static bool run(PyObject* function, PyObject* stream, PyObject* const* given, Py_ssize_t count,
                void* last) {
  if (!takes(count, 0, MOST_WORDS - !!stream - !!last)) return false;
  uint64_t words[MOST_WORDS] = {0}, *next = words;
  if (stream && !read_word(stream, next++)) return false;
  for (Py_ssize_t at = 0; at < count; at++)
    if (!read_word(given[at], next++)) return false;
  if (last) *next = (uintptr_t)last;
  return invoke_words(function, words);
}

bool invoke_on(PyObject* stream, PyObject* const* given, Py_ssize_t count) {
  return takes(count, 1, 1 + MOST_WORDS) && run(given[0], stream, given + 1, count - 1, NULL);
}

PyObject* invoke(PyObject* module, PyObject* const* given, Py_ssize_t count) {
  return invoke_on(NULL, given, count) ? Py_NewRef(Py_None) : NULL;
}

PyObject* number_from(PyObject* module, PyObject* const* given, Py_ssize_t count) {
  uint64_t number;
  bool has_run = takes(count, 1, MOST_WORDS) && run(given[0], NULL, given + 1, count - 1, &number);
  return has_run ? PyLong_FromUnsignedLongLong(number) : NULL;
}

PyObject* create_on(PyObject* stream, PyObject* const* given, Py_ssize_t count) {
  if (!takes(count, 2, 1 + MOST_WORDS)) return NULL;
  const Destroy* destroy = bytes_of(given[1], sizeof *destroy);
  OWNED made = destroy ? PyType_GenericAlloc(handle_class, 0) : NULL;
  if (!made) return NULL;
  Handle* handle = (Handle*)made;
  handle->destroy = *destroy;
  return run(given[0], stream, given + 2, count - 2, &handle->address) ? Py_NewRef(made) : NULL;
}

static PyObject* new_handle(PyTypeObject* type, PyObject* tuple, PyObject* named) {
  PyObject* given[1 + MOST_WORDS];
  Py_ssize_t count = PyTuple_Size(tuple);
  if (!takes(count, 2, 1 + MOST_WORDS)) return NULL;
  for (Py_ssize_t at = 0; at < count; at++) given[at] = PyTuple_GetItem(tuple, at);
  return create_on(NULL, given, count);
}

static void free_handle(PyObject* self) {
  Handle* handle = (Handle*)self;
  if (handle->address) {
    PyThreadState* thread = PyEval_SaveThread();
    handle->destroy(handle->address);
    PyEval_RestoreThread(thread);
  }
  Py_XDECREF(handle->keeps);
  free_object(self);
}

static PyMemberDef members[] = {
    {"address", T_ULONGLONG, offsetof(Handle, address), READONLY},
    {"_as_parameter_", T_ULONGLONG, offsetof(Handle, address), READONLY},
    {"keeps", T_OBJECT, offsetof(Handle, keeps), 0},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, new_handle},
    {Py_tp_dealloc, free_handle},
    {Py_tp_members, members},
    {0},
};

PyType_Spec handle_spec = {"hashaccel._native.Handle", sizeof(Handle), 0, Py_TPFLAGS_DEFAULT,
                           slots};
