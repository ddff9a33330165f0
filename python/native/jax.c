// Handing a NumPy array to JAX. JAX's own code fills the processor's caches, so Python between two
// of its calls would run at half its speed.
#include "native.h"

static PyObject* form_of(PyObject* forms, const NumPyArray* array) {
  OWNED key = PyTuple_New(1 + array->rank);
  if (!key || PyTuple_SetItem(key, 0, Py_NewRef(array->dtype))) return NULL;
  for (int axis = 0; axis < array->rank; axis++) {
    PyObject* length = PyLong_FromLongLong(array->shape[axis]);
    if (!length || PyTuple_SetItem(key, 1 + axis, length)) return NULL;
  }
  return look_up(forms, key);
}

PyObject* put_in_jax(PyObject* module, PyObject* const* given, Py_ssize_t count) {
  if (!takes(count, 6, 6)) return NULL;
  PyObject *put = given[0], *forms = given[1], *sharding = given[2], *devices = given[3];
  PyObject *otherwise = given[4], *array = given[5];
  if ((PyObject*)Py_TYPE(array) != package.ndarray)
    return PyErr_Format(PyExc_TypeError, "%R is not NumPy's", array);
  OWNED form = form_of(forms, (NumPyArray*)array);
  OWNED shards = form ? PyTuple_Pack(1, array) : NULL;
  PyObject* made =
      shards ? CALL(put, form, sharding, shards, devices, /* committed */ Py_True) : NULL;
  return made || !forgive_error() ? made : CALL(otherwise, array);
}
