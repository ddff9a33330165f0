// A call on rows: its keys and its mask.
#include "native.h"

static const View* column_at(const Batch* batch, Py_ssize_t at) {
  return (View*)PyList_GetItem(batch->columns, at);
}

// The type that a column takes if it comes as a list. The last of them serves for the rest.
static PyObject* list_type(PyObject* dtypes, Py_ssize_t column) {
  Py_ssize_t count = dtypes ? PyList_Size(dtypes) : 0;
  return count ? PyList_GetItem(dtypes, Py_MIN(column, count - 1)) : Py_None;
}

static PyObject* view_keys(Call* call, PyObject* keys, PyObject* dtypes) {
  if (!PyTuple_Check(keys)) {
    OWNED viewed = add_columns(call, names.keys, keys, list_type(dtypes, 0), true);
    return viewed && !PyList_Check(viewed) ? Py_BuildValue("[O]", viewed) : Py_XNewRef(viewed);
  }
  OWNED columns = PyList_New(0);
  for (Py_ssize_t at = 0; columns && at < PyTuple_Size(keys); at++) {
    OWNED name = PyUnicode_FromFormat("key column %zd", at);
    View* view =
        name ? add_array(call, name, PyTuple_GetItem(keys, at), list_type(dtypes, at), true) : NULL;
    if (!view || PyList_Append(columns, (PyObject*)view)) return NULL;
  }
  return Py_XNewRef(columns);
}

static hashaccel_column column_of(const Call* call, const View* view) {
  hashaccel_column column = {.data = array_of(call, view), .field_bytes = view->row_bytes};
  const View* validity = (View*)view->validity;
  if (validity) {
    column.validity = array_of(call, validity), column.validity_first_bit = validity->first_bit;
    column.flags = validity->is_bitmap ? 0 : HASHACCEL_COLUMN_VALIDITY_BYTES;
  }
  return column;
}

static bool set_keys(Batch* batch, hashaccel_rows* rows) {
  Py_ssize_t count = PyList_Size(batch->columns);
  if (!count) return INVALID("keys has no columns; pass at least one");
  for (Py_ssize_t at = 0; at < count; at++) {
    const View* view = column_at(batch, at);
    if (!view->rank)
      return INVALID(
          "keys is a scalar, or a tuple of them; pass an array or list with a key to a row");
    if (view->is_bitmap) return INVALID("keys has Arrow booleans; pass them cast to uint8");
    batch->has_nulls |= view->validity != NULL;
  }
  const View* first = column_at(batch, 0);
  batch->count = first->rows;
  if (count == 1 && !batch->has_nulls) {
    rows->keys = array_of(&batch->call, first), rows->key_bytes = first->row_bytes;
    return true;
  }
  if (!(batch->raw_columns = PyMem_Calloc(count, sizeof(hashaccel_column))))
    return PyErr_NoMemory();
  for (Py_ssize_t at = 0; at < count; at++)
    batch->raw_columns[at] = column_of(&batch->call, column_at(batch, at));
  rows->columns = batch->raw_columns, rows->column_count = count;
  return true;
}

static bool set_mask(Batch* batch, hashaccel_rows* rows, PyObject* mask) {
  const View* view =
      add_array(&batch->call, names.mask, mask, type_of_code(HASHACCEL_BOOL)->name, true);
  if (!view) return false;
  bool is_flags = view->type->code == HASHACCEL_BOOL || view->type->code == HASHACCEL_U8;
  if (!is_flags || view->rank != 1 || view->rows != batch->count || view->validity)
    return INVALID("mask is %S of shape %R; pass bool of shape %R, with no nulls", view->dtype,
                   view->shape, batch->shape);
  rows->mask = array_of(&batch->call, view), rows->mask_first_bit = view->first_bit;
  rows->flags = view->is_bitmap ? HASHACCEL_ROWS_BITMAP : 0;
  return true;
}

static int init(Batch* batch, PyObject* given, PyObject* named) {
  PyObject *keys, *mask, *device, *dtypes = NULL;
  if (!PyArg_ParseTuple(given, "OOO|O!", &keys, &mask, &device, &PyList_Type, &dtypes)) return -1;
  PyObject* first = PyTuple_Check(keys) && PyTuple_Size(keys) ? PyTuple_GetItem(keys, 0) : keys;
  hashaccel_rows* rows;
  bool is_ready = start_call(&batch->call, first, device) &&
                  (batch->columns = view_keys(&batch->call, keys, dtypes)) &&
                  (batch->rows = sized(NULL, package.rows)) &&
                  (rows = bytes_of(batch->rows, sizeof *rows)) && set_keys(batch, rows) &&
                  (batch->shape = tuple_of(1, &batch->count)) &&
                  (mask == Py_None || set_mask(batch, rows, mask));
  return is_ready ? 0 : -1;
}

static PyObject* flags(Batch* batch, PyObject* field) {
  hashaccel_array* array = bytes_of(field, sizeof *array);
  PyObject* dtype = type_of_code(HASHACCEL_BOOL)->name;
  return array ? add_output(&batch->call, array, batch->shape, dtype) : NULL;
}

static PyObject* key_types(Batch* batch, PyObject* unused) {
  OWNED all = PyList_New(0);
  for (Py_ssize_t at = 0; all && at < PyList_Size(batch->columns); at++) {
    const View* view = column_at(batch, at);
    OWNED type = *view->unit ? PyUnicode_FromFormat("%U as Arrow's %s", view->dtype, view->unit)
                             : Py_NewRef(view->dtype);
    if (!type) return NULL;
    for (int64_t bytes = 0; bytes < view->row_bytes; bytes += view->type->bytes)
      if (PyList_Append(all, type)) return NULL;
  }
  return Py_XNewRef(all);
}

static void free_batch(PyObject* self) {
  Batch* batch = (Batch*)self;
  PyMem_Free(batch->raw_columns);
  Py_XDECREF(batch->columns);
  Py_XDECREF(batch->rows);
  Py_XDECREF(batch->shape);
  free_call(self);
}

static PyMethodDef methods[] = {
    {"flags", (PyCFunction)flags, METH_O},
    FAST_METHOD("group", group_method),
    {"key_types", (PyCFunction)key_types, METH_NOARGS},
    {0},
};

static PyMemberDef members[] = {
    {"columns", T_OBJECT, offsetof(Batch, columns), READONLY},
    {"rows", T_OBJECT, offsetof(Batch, rows), READONLY},
    {"shape", T_OBJECT, offsetof(Batch, shape), READONLY},
    {"count", T_LONGLONG, offsetof(Batch, count), READONLY},
    {"has_nulls", T_BOOL, offsetof(Batch, has_nulls), READONLY},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_init, init},
    {Py_tp_dealloc, free_batch},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

PyType_Spec batch_spec = {"hashaccel._native.Batch", sizeof(Batch), 0, Py_TPFLAGS_DEFAULT, slots};
