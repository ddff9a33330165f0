// The module, and what it knows of the package around it.
#include "native.h"

struct Package package;
struct Names names;
PyTypeObject *view_class, *handle_class, *call_class;

bool takes(Py_ssize_t given, Py_ssize_t least, Py_ssize_t most) {
  if (least <= given && given <= most) return true;
  PyErr_Format(PyExc_TypeError, "takes %zd to %zd arguments, not %zd", least, most, given);
  return false;
}

PyObject* look_up(PyObject* dict, PyObject* key) {
  PyObject* found = PyDict_GetItemWithError(dict, key);
  return found || PyErr_Occurred() ? Py_XNewRef(found) : PyObject_GetItem(dict, key);
}

bool forgive_error(void) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
  PyErr_Clear();
  return true;
}

void free_object(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
  Py_DECREF(type);
}

// A reference that is held for good, and its name.
typedef struct {
  PyObject** object;
  const char* text;
} Slot;

static PyObject* bind(PyObject* module, PyObject* given, PyObject* named) {
  const Slot all[] = {
      {&package.invalid_argument, "invalid_argument"},
      {&package.check, "check"},
      {&package.rows, "rows"},
      {&package.device_class, "device_class"},
      {&package.opened, "opened"},
      {&package.device_of, "device_of"},
      {&package.stream_for, "stream_for"},
      {&package.kinds, "kinds"},
      {&package.from_list, "from_list"},
      {&package.numpy, "numpy"},
      {&package.numpy_host, "numpy_host"},
      {&package.ndarray, "ndarray"},
      {&package.numpy_names, "numpy_names"},
      {&package.numpy_types, "numpy_types"},
  };
  for (size_t at = 0; at < sizeof all / sizeof *all; at++)
    if (!(*all[at].object = PyMapping_GetItemString(named, all[at].text))) return NULL;
  return Py_NewRef(Py_None);
}

static bool make_names(void) {
  const Slot all[] = {
      {&names.copy, "copy"},
      {&names.view, "view"},
      {&names.has_buffers, "has_buffers"},
      {&names.new, "new"},
      {&names.host, "host"},
      {&names.finish, "finish"},
      {&names.stream, "_stream"},
      {&names.cpu, "cpu"},
      {&names.keys, "keys"},
      {&names.mask, "mask"},
      {&names.a_result, "a result"},
      {&names.fill, "fill"},
      {&names.occupancy, "occupancy"},
      {&names.start, "start"},
      {&names.step, "step"},
      {&names.active, "active"},
  };
  for (size_t at = 0; at < sizeof all / sizeof *all; at++)
    if (!(*all[at].object = PyUnicode_InternFromString(all[at].text))) return false;
  return true;
}

static bool add_types(PyObject* module) {
  OWNED all = PyDict_New();
  if (!all) return false;
  for (Type* type = types; type < types + TYPE_COUNT; type++) {
    type->name = PyUnicode_InternFromString(type->text);
    OWNED facts = type->name ? Py_BuildValue("IL", type->code, (long long)type->bytes) : NULL;
    if (!facts || PyDict_SetItem(all, type->name, facts)) return false;
  }
  return !PyModule_AddObjectRef(module, "TYPES", all);
}

static PyTypeObject* add_class(PyObject* module, PyType_Spec* spec, PyTypeObject* base) {
  PyTypeObject* made = (PyTypeObject*)PyType_FromSpecWithBases(spec, (PyObject*)base);
  return made && !PyModule_AddType(module, made) ? made : NULL;
}

static PyMethodDef functions[] = {
    {"bind", (PyCFunction)(void (*)(void))bind, METH_VARARGS | METH_KEYWORDS, NULL},
    {"sized", sized, METH_O, NULL},
    FAST_METHOD("invoke", invoke),
    FAST_METHOD("number_from", number_from),
    FAST_METHOD("numpy_view", numpy_view),
    FAST_METHOD("dlpack_view", dlpack_view),
    FAST_METHOD("arrow_views", arrow_views),
    {"jax_hand_over", jax_hand_over, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "hashaccel._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
  OWNED module = PyModule_Create(&definition);
  bool is_made = module && make_names() && load_numpy() && add_types(module) &&
                 (view_class = add_class(module, &view_spec, NULL)) &&
                 (handle_class = add_class(module, &handle_spec, NULL)) &&
                 (call_class = add_class(module, &call_spec, NULL)) &&
                 add_class(module, &batch_spec, call_class);
  return is_made ? Py_NewRef(module) : NULL;
}
