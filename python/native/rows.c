// The calls that have the most arrays: groups, partitions, a join's pairs and slot reservation.
#include "native.h"

static PyObject* shape_of(int64_t length) { return tuple_of(1, &length); }

// The start of an array. A copy lets go of the rest, if that is most of it.
static PyObject* cut(Call* call, PyObject* array, int64_t length, int64_t room) {
  if (length == room) return Py_NewRef(array);
  OWNED start = PySequence_GetSlice(array, 0, length);
  if (!start || 2 * length > room) return Py_XNewRef(start);
  const View* view = add_array(call, names.a_result, start, Py_None, true);
  return view ? add_copy(call, &(hashaccel_array){0}, start, view) : NULL;
}

// `rows[:offsets[groups]]`
static PyObject* grouped_rows(PyObject* rows, PyObject* offsets, uint64_t groups) {
  OWNED at = PyLong_FromUnsignedLongLong(groups);
  OWNED last = at ? PyObject_GetItem(offsets, at) : NULL;
  OWNED end = last ? PyNumber_Long(last) : NULL;
  return end ? PySequence_GetSlice(rows, 0, PyLong_AsSsize_t(end)) : NULL;
}

PyObject* group_method(Batch* batch, PyObject* const* given, Py_ssize_t count) {
  uint64_t shards;
  if (!takes(count, 3, 3) || !read_word(given[1], &shards)) return NULL;
  PyObject *function = given[0], *dtype = given[2];
  const Type* id = type_named(names.a_result, dtype);
  const hashaccel_rows* keys = id ? bytes_of(batch->rows, sizeof *keys) : NULL;
  if (!keys) return NULL;

  Call* call = &batch->call;
  uint64_t most = shards ? shards : (uint64_t)batch->count, groups = most;
  hashaccel_group_outputs out = {.size = sizeof out, .id_dtype = id->code};
  OWNED shape = shape_of(most + 1);
  OWNED room = shape ? add_output(call, &out.offsets, shape, dtype) : NULL;
  OWNED rows = room ? add_output(call, &out.rows, batch->shape, dtype) : NULL;
  OWNED ids = rows ? add_output(call, &out.ids, batch->shape, dtype) : NULL;
  if (!ids) return NULL;
  bool has_run =
      shards ? RUN(call, function, keys, shards, &out) : RUN(call, function, keys, &out, &groups);

  OWNED offsets = has_run ? cut(call, room, groups + 1, most + 1) : NULL;
  if (!offsets) return NULL;
  OWNED kept = keys->mask.bytes ? grouped_rows(rows, offsets, groups) : Py_NewRef(rows);
  return kept ? results_of(call, (PyObject*[]){offsets, kept, ids}, 3) : NULL;
}

PyObject* pairs_method(Call* call, PyObject* const* given, Py_ssize_t count) {
  uint64_t matches, start, pairs;
  if (!takes(count, 5, 5) || !read_word(given[1], &matches) || !read_word(given[2], &start) ||
      !read_word(given[3], &pairs))
    return NULL;
  PyObject *function = given[0], *dtype = given[4];
  const Type* id = type_named(names.a_result, dtype);
  if (!id) return NULL;

  hashaccel_pair_outputs out = {.size = sizeof out, .id_dtype = id->code};
  OWNED shape = shape_of(pairs);
  OWNED left = shape ? add_output(call, &out.left, shape, dtype) : NULL;
  OWNED right = left ? add_output(call, &out.right, shape, dtype) : NULL;
  if (!right || !RUN(call, function, matches, start, &out)) return NULL;
  return results_of(call, (PyObject*[]){left, right}, 2);
}

static const View* slot_view(Call* call, PyObject* name, PyObject* array, bool may_be_bool) {
  const Type* word = type_of_code(HASHACCEL_U32);
  const View* view = add_array(call, name, array, word->name, true);
  if (!view) return NULL;
  bool has_type = view->type == word || (may_be_bool && view->type->code == HASHACCEL_BOOL);
  if (has_type && view->rank == 1 && !view->validity && !view->is_bitmap) return view;
  return (View*)INVALID(
      "%S is %S of shape %R; pass one axis of uint32%s, with no nulls or packed bits", name,
      view->dtype, view->shape, may_be_bool ? " or bool" : "");
}

// A copy, for the call to change.
static PyObject* add_levels(Call* call, hashaccel_array* field, PyObject* name, PyObject* array) {
  const View* view = slot_view(call, name, array, false);
  return view ? add_copy(call, field, array, view) : NULL;
}

// Gives the view of `start`, which has the shape of the outputs.
static const View* add_requests(Call* call, hashaccel_slot_requests* requests, PyObject* start,
                                PyObject* step, PyObject* active) {
  const View* starts = slot_view(call, names.start, start, false);
  const View* steps = starts ? slot_view(call, names.step, step, false) : NULL;
  if (!steps) return NULL;
  requests->start = array_of(call, starts), requests->step = array_of(call, steps);
  if (active == Py_None) return starts;
  const View* flags = slot_view(call, names.active, active, true);
  if (!flags) return NULL;
  requests->active = array_of(call, flags);
  requests->flags = flags->type->code == HASHACCEL_BOOL ? HASHACCEL_SLOTS_BYTE_FLAGS : 0;
  return starts;
}

PyObject* reserve_slots_method(Call* call, PyObject* const* given, Py_ssize_t count) {
  uint64_t bucket_size, max_probes;
  if (!takes(count, 8, 8) || !read_word(given[6], &bucket_size) ||
      !read_word(given[7], &max_probes))
    return NULL;
  PyObject *function = given[0], *old_fill = given[1], *old_occupancy = given[2];

  hashaccel_buckets buckets = {.size = sizeof buckets, .bucket_size = bucket_size};
  OWNED fill = add_levels(call, &buckets.fill, names.fill, old_fill);
  if (!fill) return NULL;
  OWNED occupancy = old_occupancy == Py_None
                        ? Py_NewRef(Py_None)
                        : add_levels(call, &buckets.occupancy, names.occupancy, old_occupancy);
  hashaccel_slot_requests requests = {.size = sizeof requests, .max_probes = max_probes};
  const View* rows = occupancy ? add_requests(call, &requests, given[3], given[4], given[5]) : NULL;

  hashaccel_slot_outputs out = {.size = sizeof out, .flags = HASHACCEL_SLOTS_BYTE_FLAGS};
  PyObject *word = type_of_code(HASHACCEL_U32)->name, *flag = type_of_code(HASHACCEL_BOOL)->name;
  OWNED bucket = rows ? add_output(call, &out.bucket, rows->shape, word) : NULL;
  OWNED slot = bucket ? add_output(call, &out.slot, rows->shape, word) : NULL;
  OWNED placed = slot ? add_output(call, &out.placed, rows->shape, flag) : NULL;
  if (!placed || !RUN(call, function, &buckets, &requests, &out)) return NULL;
  return results_of(call, (PyObject*[]){fill, occupancy, bucket, slot, placed}, 5);
}
