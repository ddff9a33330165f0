// One call's arrays, and the device and stream that it runs on.
#include "native.h"

// None for what is no library's array, such as a list.
static PyObject* kind_of(PyObject* array) {
  return look_up(package.kinds, (PyObject*)Py_TYPE(array));
}

// Python's `device_of`, which is spared for a device that is open.
static PyObject* device_of(PyObject* given) {
  if ((PyObject*)Py_TYPE(given) == package.device_class) return Py_NewRef(given);
  PyObject* opened = PyUnicode_CheckExact(given) ? PyDict_GetItem(package.opened, given) : NULL;
  return opened ? Py_NewRef(opened) : CALL(package.device_of, given);
}

static bool choose_device(Call* call, PyObject* device) {
  call->device = device_of(device);
  return call->device && (call->stream = PyObject_GetAttr(call->device, names.stream));
}

bool start_call(Call* call, PyObject* first, PyObject* device) {
  if (call->first) return PyErr_Format(PyExc_TypeError, "a call starts only once");
  call->first = Py_NewRef(first);
  OWNED kind = kind_of(first);
  if (!kind || !(call->views = PyList_New(0))) return false;
  call->kind = Py_NewRef(kind == Py_None ? package.numpy : kind);
  return device == Py_None || choose_device(call, device);
}

// Moves the call to the stream that this array's library is on.
static bool follow_to_gpu(Call* call, PyObject* name, PyObject* kind, int cuda) {
  OWNED place = PyObject_CallFunction(package.stream_for, "OOOiO", call->device, name, kind, cuda,
                                      call->gpu_kind ? call->stream : Py_None);
  PyObject* stream;
  unsigned long long memory;
  if (!place || !PyArg_ParseTuple(place, "OK", &stream, &memory)) return false;
  Py_XDECREF(call->stream);
  Py_XDECREF(call->gpu_kind);
  call->stream = Py_NewRef(stream), call->gpu_kind = Py_NewRef(kind);
  call->cuda = cuda, call->memory = (const hashaccel_buffer*)memory;
  return true;
}

static const View* as_view(PyObject* object) {
  if (Py_IS_TYPE(object, view_class)) return (View*)object;
  return (View*)PyErr_Format(PyExc_TypeError, "%R is not a view", object);
}

static bool keep(Call* call, PyObject* name, PyObject* kind, PyObject* object, bool packed) {
  const View* view = as_view(object);
  if (!view || PyList_Append(call->views, object)) return false;
  if (packed && view->strides)
    return INVALID("%S has strides %R; pass a contiguous array", name, view->strides);
  if (!call->device) {
    OWNED device =
        view->cuda == ON_HOST ? Py_NewRef(names.cpu) : PyUnicode_FromFormat("cuda:%d", view->cuda);
    if (!device || !choose_device(call, device)) return false;
  }
  return view->cuda == ON_HOST || (kind == call->gpu_kind && view->cuda == call->cuda) ||
         follow_to_gpu(call, name, kind, view->cuda);
}

static PyObject* view_of(PyObject* name, PyObject* kind, PyObject* array, bool packed) {
  if ((PyObject*)Py_TYPE(array) == package.ndarray) return view_numpy(name, array, packed);
  if (PyObject_CheckBuffer(array)) {
    OWNED has_buffers = PyObject_GetAttr(kind, names.has_buffers);
    if (!has_buffers) return NULL;
    OWNED view = has_buffers == Py_True ? view_buffer(array) : Py_NewRef(Py_None);
    if (view != Py_None) return Py_XNewRef(view);
  }
  return CALL_METHOD(kind, names.view, name, array, packed ? Py_True : Py_False);
}

PyObject* add_columns(Call* call, PyObject* name, PyObject* given, PyObject* dtype, bool packed) {
  OWNED kind = kind_of(given);
  if (!kind) return NULL;
  OWNED array = kind == Py_None ? CALL(package.from_list, name, given, dtype) : Py_NewRef(given);
  if (!array) return NULL;
  OWNED viewed = view_of(name, kind, array, packed);
  if (!viewed) return NULL;
  if (!PyList_Check(viewed))
    return keep(call, name, kind, viewed, packed) ? Py_NewRef(viewed) : NULL;
  for (Py_ssize_t at = 0; at < PyList_Size(viewed); at++)
    if (!keep(call, name, kind, PyList_GetItem(viewed, at), packed)) return NULL;
  return Py_NewRef(viewed);
}

View* add_array(Call* call, PyObject* name, PyObject* array, PyObject* dtype, bool packed) {
  OWNED viewed = add_columns(call, name, array, dtype, packed);
  if (!viewed || !PyList_Check(viewed)) return (View*)viewed;
  if (PyList_Size(viewed) == 1) return (View*)PyList_GetItem(viewed, 0);
  return (View*)INVALID("%S has %zd columns; pass one", name, PyList_Size(viewed));
}

hashaccel_array array_of(const Call* call, const View* view) {
  if (view->cuda == ON_HOST)
    return (hashaccel_array){.host = (void*)view->address, .bytes = view->bytes};
  return (hashaccel_array){.buffer = call->memory, .offset = view->address, .bytes = view->bytes};
}

static bool point(const Call* call, PyObject* field, const View* view) {
  hashaccel_array* array = view ? bytes_of(field, sizeof *array) : NULL;
  if (array) *array = array_of(call, view);
  return array;
}

static bool find_host(Call* call) {
  if (call->host_types) return true;
  OWNED host = call->kind == package.numpy ? Py_NewRef(package.numpy_host)
                                           : CALL_METHOD(call->kind, names.host, call->first);
  PyObject *types, *id_type, *hand_over;
  if (!host || !PyArg_UnpackTuple(host, "host", 3, 3, &types, &hand_over, &id_type)) return false;
  call->host_types = Py_NewRef(types), call->id_type = Py_NewRef(id_type);
  call->hand_over = hand_over == Py_None ? NULL : Py_NewRef(hand_over);
  return true;
}

// Takes over an array that its library has made for the call to write.
static PyObject* add_made(Call* call, hashaccel_array* field, PyObject* array) {
  OWNED made = array;
  const View* view = made ? add_array(call, names.a_result, made, Py_None, true) : NULL;
  if (!view) return NULL;
  *field = array_of(call, view);
  return Py_NewRef(made);
}

static PyObject* add_numpy(Call* call, hashaccel_array* field, PyObject* shape,
                           PyObject* numpy_type, const Type* type) {
  OWNED made = new_numpy(shape, numpy_type, type, call->hand_over);
  if (!made || PyList_Append(call->views, made)) return NULL;
  *field = array_of_numpy(made, type);
  return Py_NewRef(made);
}

PyObject* add_output(Call* call, hashaccel_array* field, PyObject* shape, PyObject* dtype) {
  if (!find_host(call)) return NULL;
  PyObject* numpy_type = PyDict_GetItem(call->host_types, dtype);
  if (!numpy_type)
    return add_made(call, field,
                    CALL_METHOD(call->kind, names.new, call->first, shape, dtype, Py_False));
  const Type* type = type_named(names.a_result, dtype);
  return type ? add_numpy(call, field, shape, numpy_type, type) : NULL;
}

PyObject* add_copy(Call* call, hashaccel_array* field, PyObject* array, const View* view) {
  if (view->cuda != ON_HOST) {
    OWNED kind = kind_of(array);
    return kind ? add_made(call, field, CALL_METHOD(kind, names.copy, array)) : NULL;
  }
  OWNED dtype = find_host(call) ? PyObject_GetItem(package.numpy_types, view->dtype) : NULL;
  PyObject* copy = dtype ? add_numpy(call, field, view->shape, dtype, view->type) : NULL;
  if (!copy || !view->bytes) return copy;
  PyThreadState* thread = view->bytes > SMALL_BYTES ? PyEval_SaveThread() : NULL;
  memcpy((void*)field->host, (void*)view->address, view->bytes);
  if (thread) PyEval_RestoreThread(thread);
  return copy;
}

// A call that failed may have queued work too. Its own error is the one to raise.
static bool finish(const Call* call, bool has_run) {
  if (!call->gpu_kind) return has_run;
  PyObject *type, *error, *trace;
  PyErr_Fetch(&type, &error, &trace);
  OWNED finished = CALL_METHOD(call->gpu_kind, names.finish, call->stream);
  if (!has_run) PyErr_Restore(type, error, trace);
  return has_run && finished;
}

bool run_call(Call* call, PyObject* function, uint64_t first, uint64_t second, uint64_t third) {
  uint64_t words[MOST_WORDS] = {0, first, second, third};
  return read_word(call->stream ? call->stream : Py_None, words) &&
         finish(call, invoke_words(function, words));
}

// The methods.

static int init(Call* call, PyObject* given, PyObject* named) {
  PyObject *first, *device;
  bool is_started =
      PyArg_UnpackTuple(given, "Call", 2, 2, &first, &device) && start_call(call, first, device);
  return is_started ? 0 : -1;
}

static PyObject* view_method(Call* call, PyObject* const* given, Py_ssize_t count) {
  if (!takes(count, 3, 4)) return NULL;
  bool packed = count < 4 || given[3] == Py_True;
  return Py_XNewRef((PyObject*)add_array(call, given[0], given[1], given[2], packed));
}

static PyObject* point_method(Call* call, PyObject* const* given, Py_ssize_t count) {
  return takes(count, 2, 2) && point(call, given[0], as_view(given[1])) ? Py_NewRef(Py_None) : NULL;
}

static PyObject* output_method(Call* call, PyObject* const* given, Py_ssize_t count) {
  hashaccel_array* array = takes(count, 3, 3) ? bytes_of(given[0], sizeof *array) : NULL;
  return array ? add_output(call, array, given[1], given[2]) : NULL;
}

static PyObject* run_method(Call* call, PyObject* const* given, Py_ssize_t count) {
  bool has_run = invoke_on(call->stream ? call->stream : Py_None, given, count);
  return finish(call, has_run) ? Py_NewRef(Py_None) : NULL;
}

static PyObject* create_method(Call* call, PyObject* const* given, Py_ssize_t count) {
  OWNED handle = create_on(call->stream ? call->stream : Py_None, given, count);
  return finish(call, handle) ? Py_NewRef(handle) : NULL;
}

static PyObject* result_method(Call* call, PyObject* array) {
  if (!find_host(call)) return NULL;
  bool is_numpy = (PyObject*)Py_TYPE(array) == package.ndarray;
  return is_numpy && call->hand_over ? CALL(call->hand_over, array) : Py_NewRef(array);
}

PyObject* results_of(Call* call, PyObject* const* given, Py_ssize_t count) {
  OWNED all = PyTuple_New(count);
  for (Py_ssize_t at = 0; all && at < count; at++) {
    PyObject* result = result_method(call, given[at]);
    if (!result || PyTuple_SetItem(all, at, result)) return NULL;
  }
  return Py_XNewRef(all);
}

static PyObject* get_id_type(PyObject* self, void* unused) {
  Call* call = (Call*)self;
  return find_host(call) ? Py_NewRef(call->id_type) : NULL;
}

void free_call(PyObject* self) {
  Call* call = (Call*)self;
  Py_XDECREF(call->views);
  Py_XDECREF(call->first);
  Py_XDECREF(call->kind);
  Py_XDECREF(call->host_types);
  Py_XDECREF(call->id_type);
  Py_XDECREF(call->hand_over);
  Py_XDECREF(call->gpu_kind);
  Py_XDECREF(call->stream);
  Py_XDECREF(call->device);
  free_object(self);
}

static PyMethodDef methods[] = {
    FAST_METHOD("view", view_method),
    FAST_METHOD("point", point_method),
    FAST_METHOD("output", output_method),
    FAST_METHOD("run", run_method),
    FAST_METHOD("create", create_method),
    FAST_METHOD("results", results_of),
    FAST_METHOD("pairs", pairs_method),
    FAST_METHOD("reserve_slots", reserve_slots_method),
    {"result", (PyCFunction)result_method, METH_O},
    {0},
};

static PyMemberDef members[] = {
    {"first", T_OBJECT, offsetof(Call, first), READONLY},
    {"kind", T_OBJECT, offsetof(Call, kind), READONLY},
    {"device", T_OBJECT, offsetof(Call, device), READONLY},
    {"stream", T_OBJECT, offsetof(Call, stream), READONLY},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_init, init},
    {Py_tp_dealloc, free_call},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {Py_tp_getset, (PyGetSetDef[]){{"id_type", get_id_type}, {0}}},
    {0},
};

PyType_Spec call_spec = {"hashaccel._native.Call", sizeof(Call), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
