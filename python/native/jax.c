// Handing NumPy arrays to JAX. JAX's own code fills the processor's caches, so Python between two
// of its calls would run at half its speed.
#include "native.h"

// The lengths of small results vary from call to call, so each has a set of its own.
enum { SETS = 1024, WAYS = 6, MOST_AXES = 4 };

// JAX's description of the arrays of one type and shape.
typedef struct {
  PyObject *description, *dtype;
  int rank;
  int64_t shape[MOST_AXES];
} Form;

// Making a description costs as much as the rest of a hand-over, so the latest are kept.
static PyObject* description_of(PyObject* describe, const NumPyArray* array) {
  static Form sets[SETS][WAYS];
  Form* known = sets[array->rank ? array->shape[0] % SETS : 0];
  for (const Form* form = known; form < known + WAYS; form++)
    if (has_form(array, form->dtype, form->rank, form->shape)) return Py_NewRef(form->description);

  OWNED shape = tuple_of(array->rank, array->shape);
  PyObject* description = shape ? CALL(describe, shape, array->dtype) : NULL;
  if (!description || array->rank > MOST_AXES) return description;
  Form made = {Py_NewRef(description), Py_NewRef(array->dtype), array->rank},
       dropped = known[WAYS - 1];
  for (int axis = 0; axis < array->rank; axis++) made.shape[axis] = array->shape[axis];
  memmove(known + 1, known, (WAYS - 1) * sizeof *known);
  known[0] = made;
  Py_XDECREF(dropped.description);
  Py_XDECREF(dropped.dtype);
  return description;
}

static PyObject* hand_over(PyObject* bound, PyObject* array) {
  PyObject *put, *describe, *sharding, *devices, *otherwise;
  if (!PyArg_UnpackTuple(bound, "jax_hand_over", 5, 5, &put, &describe, &sharding, &devices,
                         &otherwise))
    return NULL;
  if ((PyObject*)Py_TYPE(array) != package.ndarray)
    return PyErr_Format(PyExc_TypeError, "%R is not NumPy's", array);
  OWNED description = description_of(describe, (NumPyArray*)array);
  OWNED shards = description ? PyTuple_Pack(1, array) : NULL;
  PyObject* made =
      shards ? CALL(put, description, sharding, shards, devices, /* committed */ Py_True) : NULL;
  return made || !forgive_error() ? made : CALL(otherwise, array);
}

PyObject* jax_hand_over(PyObject* module, PyObject* given) {
  static PyMethodDef function = {"hand_over", hand_over, METH_O};
  return PyCFunction_New(&function, given);
}
