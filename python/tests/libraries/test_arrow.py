"""Arrow's nulls, slices, vectors and record batches as keys."""

import ctypes
import gc
import itertools

import hashaccel as ha
import jax.numpy as jnp
import pyarrow as pa
import pytest


def test_arrow_slices_keep_their_nulls_and_mask_bits():
    keys = pa.array([9, 9, 9, 0, None, 5, None, 0, 6])[3:]
    mask = pa.array([False] * 11 + [True] * 5 + [False])[11:]
    ids, _ = ha.Index("int64", nullable=True).insert(keys, mask)
    assert ids.to_pylist() == [0, 1, 2, 1, 0, -1]
    assert ha.join_count(keys, keys) == 6


@pytest.mark.parametrize("whole", [pa.record_batch, pa.table])
def test_arrow_columns_of_each_fixed_width_make_a_key(whole):
    rows = whole(
        {
            "day": pa.array([0, 1, 1, 1, 1, 1, 1], pa.date32()),
            "time": pa.array([0, 1, 2, 1, 1, 1, 1], pa.timestamp("ms")),
            "code": pa.array([b"ab"] * 3 + [b"ac"] + [b"ab"] * 3, pa.binary(2)),
            "price": pa.array([1, 1, 1, 1, None, 1, 1], pa.decimal128(9, 2)),
            "point": pa.array([[1, 2]] * 5 + [[1, 3], [1, 2]], pa.list_(pa.int16(), 2)),
        }
    )
    assert ha.group(rows[1:]).ids.to_pylist() == [0, 1, 2, 3, 4, 0]
    assert ha.group(rows["time"]).ids.to_pylist() == [0, 1, 2, 1, 1, 1, 1]
    assert ha.group(pa.Table.from_batches([], rows.schema)).offsets.to_pylist() == [0]
    points = ha.Set(("int16", 2))
    points.insert(rows["point"])
    assert sorted(points.keys(like=rows).to_pylist()) == [[1, 2], [1, 3]]


PAIR = pa.list_(pa.int32(), 2)


def test_a_null_arrow_vector_is_a_null_key():
    vectors = pa.array([[1, 2], None, [0, 0], None, [1, 2], [3, None]], PAIR)
    index = ha.Index(("int32", 2), nullable=True)
    assert index.insert(vectors[:5])[0].to_pylist() == [0, 1, 2, 1, 0]
    assert index.find(pa.record_batch({"a": vectors})[1:4]).to_pylist() == [1, 2, 1]
    for rows in (vectors[:1], vectors[2:3], vectors[4:5]):
        assert ha.Set(("int32", 2)).insert(rows).to_pylist() == [True]
    with pytest.raises(ha.InvalidArgument, match="lists of nulls"):
        index.find(vectors[1:])


@pytest.mark.parametrize("hole", [[[1, 2], None], [[1, 2], [3, None]]])
def test_only_a_null_within_a_row_of_the_slice_is_refused(hole):
    whole = [[1, 2], [3, 4]]
    rows = pa.array([whole, None] * 10 + [hole] + [None, whole] * 10, pa.list_(PAIR, 2))
    for start, stop in itertools.combinations(range(len(rows) + 1), 2):
        if start <= 20 < stop:
            with pytest.raises(ha.InvalidArgument, match="lists of nulls"):
                ha.group(rows[start:stop])
        else:
            part = rows[start:stop]
            assert ha.join_count(part, part) == (len(part) - part.null_count) ** 2


class Exported:
    """An array in a form that Arrow allows, and that pyarrow does not give."""

    def __init__(self, array):
        self.capsules, pointer = array.__arrow_c_array__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype = ctypes.c_void_p
        self.raw = ArrowArray.from_address(
            pointer(ctypes.py_object(self.capsules[1]), b"arrow_array")
        )

    def __arrow_c_array__(self):
        return self.capsules


class ArrowArray(ctypes.Structure):
    pass


ArrowArray._fields_ = [
    *(
        (name, ctypes.c_int64)
        for name in ("length", "null_count", "offset", "n_buffers", "n_children")
    ),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(ArrowArray))),
]


def uncounted(array):
    exported = Exported(array)
    exported.raw.null_count, exported.raw.buffers[0] = -1, array.buffers()[0].address
    return exported


def test_a_list_of_arrow_s_null_type_may_have_no_buffers():
    exported = Exported(pa.array([[None, None]], pa.list_(pa.null(), 2)))
    exported.raw.children[0].contents.buffers = None
    with pytest.raises(ha.InvalidArgument, match="format 'n'"):
        ha.group(exported)


def test_a_bitmap_with_no_null_in_the_slice_is_no_obstacle():
    def valid(*numbers):
        return uncounted(pa.array([None, *numbers, None])[1:-1])

    table = ha.Map("int64", "int64")
    assert table.insert(valid(4, 5), valid(6, 7), valid(True, False)).tolist() == [True, False]
    assert table.find(valid({"a": 4}, {"a": 5}))[0].tolist() == [6, 0]
    with pytest.raises(ha.InvalidArgument, match="keys has nulls"):
        table.find(uncounted(pa.array([4] * 30 + [None])))


def test_a_join_reads_an_arrow_stream_once():
    def stream():
        return pa.table({"a": pa.array([3, 7], pa.int8())}).to_reader()

    assert ha.join_count(stream(), [7]) == ha.join_count([7], stream()) == 1


def test_a_pop_is_refused_if_arrow_could_not_take_its_values():
    table = ha.Map("int64", jnp.bfloat16)
    table.insert([4], [1.5])
    with pytest.raises(ha.InvalidArgument, match="bfloat16, which Arrow lacks"):
        table.pop(pa.array([4]))
    assert len(table) == 1


def test_a_join_refuses_unlike_units_and_scales():
    for left, right in [
        (pa.timestamp("s"), pa.timestamp("ms")),
        (pa.timestamp("s"), pa.duration("s")),
        (pa.decimal128(9, 2), pa.decimal128(9, 4)),
    ]:
        with pytest.raises(ha.InvalidArgument, match="pass the right keys' types"):
            ha.join_count(pa.array([1], left), pa.array([1], right))
    for left, right in [
        (pa.timestamp("s", "UTC"), pa.timestamp("s", "+01:00")),
        (pa.timestamp("s"), pa.int64()),
        (pa.int64(), pa.timestamp("s")),
        (pa.decimal128(9, 2), pa.decimal128(12, 2)),
    ]:
        assert ha.join_count(pa.array([1], left), pa.array([1], right)) == 1


def test_arrow_memory_is_let_go():
    gc.collect()
    before = pa.total_allocated_bytes()
    ha.Set("int64").insert(pa.chunked_array([list(range(1000))]))
    ha.Set("int64").insert(pa.array(range(1000)))
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        (pa.chunked_array([[1], [2]]), "combine_chunks"),
        (pa.array(["a"]), "pass a type of fixed width"),
        (pa.array([1]).dictionary_encode(), "pass its indices"),
        (pa.array([True]), "Arrow booleans"),
        (pa.array([[1, None]], pa.list_(pa.int8(), 2)), "lists of nulls"),
        (pa.array([None]), "format 'n'"),
        (pa.array([{"a": None}]), "format 'n'"),
        (pa.array([{"a": 1}, None]), "struct array with null rows"),
        ((pa.record_batch({"a": [1], "b": [2]}),), "column 0 has 2 columns; pass one"),
        (pa.table({}), "no columns"),
    ],
)
def test_other_arrow_arrays_are_refused(keys, advice):
    with pytest.raises(ha.InvalidArgument, match=advice):
        ha.group(keys)
