"""A list's numbers reach the library as they are, or are refused."""

import math

import hashaccel as ha
import numpy as np
import pytest
from numpy.testing import assert_array_equal

WIDE = [1, 2**63, 2**63 + 1]


@pytest.mark.parametrize(
    "keys",
    [
        WIDE,
        [[0, key] for key in WIDE],
        ([0, 0, 0], WIDE),
        [1, np.uint64(2**53), np.uint64(2**53 + 1)],
        [np.int64(-1), np.uint64(2**53), np.uint64(2**53 + 1)],
        [np.array([1]), np.array([2**63], np.uint64), np.array([2**63 + 1], np.uint64)],
        [0.5, 2**53, 2**53 + 2],
    ],
)
def test_keys_that_differ_stay_apart(keys):
    assert ha.group(keys).ids.tolist() == [0, 1, 2]
    assert_array_equal(ha.join(keys, keys), [[0, 1, 2]] * 2)
    assert ha.join_count(keys, keys) == len(ha.JoinTable(keys).probe(keys)) == 3


@pytest.mark.parametrize(
    ("keys", "dtype"),
    [(WIDE, "uint64"), ([-1, 2], "int64"), ([1, 2.5], "float64"), ([np.int8(1)], "int8")],
)
def test_a_list_goes_to_the_shards_of_its_array(keys, dtype):
    assert_array_equal(ha.partition(keys, 999).ids, ha.partition(np.array(keys, dtype), 999).ids)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ([-1, 2**63], "from -1 to 9223372036854775808, which neither int64 nor uint64 holds"),
        ([[-1, 2**63]], "neither int64 nor uint64"),
        (([0], [2**64]), "key column 1 .* neither int64 nor uint64"),
        ([-(2**63) - 1], "neither int64 nor uint64"),
        ([0.5, 2**53 + 1], "not float64, such as 9007199254740993"),
        ([[0.5], [np.int64(2**53 + 1)]], "not float64, such as 9007199254740993"),
        ([0.5, 2**70], "the type object"),
        ([[1], [2, 3]], "not an array of numbers"),
    ],
)
def test_numbers_that_no_type_holds_are_refused(keys, advice):
    with pytest.raises(ha.InvalidArgument, match=advice):
        ha.group(keys)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [
        ("float64", 2**53 + 1),
        ("float32", np.int64(2**24 + 1)),
        ("float32", 1e39),
        ("float16", 70_000),
        ("float32", None),
        ("float32", "1.5"),
        ("uint64", np.int64(-1)),
        ("int64", np.uint64(2**63)),
        ("bool", 2),
    ],
)
def test_a_table_s_type_changes_no_number(dtype, number):
    table = ha.Map(dtype, dtype)
    for mistake in (
        lambda: table.insert([number], [0]),
        lambda: table.insert([0], [number]),
        lambda: table.find([0], missing=[number]),
    ):
        with pytest.raises(ha.InvalidArgument, match=f"not.* {dtype}"):
            mistake()


def test_floats_are_rounded():
    table, values = ha.Map("int8", "float32"), [0.1, -math.inf, math.nan, 2**30, True]
    table.insert(range(5), values)
    assert_array_equal(table.find(range(5))[0], np.array(values, np.float32))


VECTORS = np.array([[1, 2], [3, 4]], np.int16)


@pytest.mark.parametrize(
    ("one", "other", "pairs"),
    [
        (np.array([7], np.uint64), [3, 5, 7], [[0], [2]]),
        (np.array([0.1], np.float32), [3, 0.1], [[0], [1]]),
        ([2**63, 5], [5], [[1], [0]]),
        ([1.5, 2], [2, 3], [[1], [0]]),
        (VECTORS, [[3, 4]], [[1], [0]]),
        (VECTORS, ([3], [4]), [[1], [0]]),
        (tuple(VECTORS.T), [[3, 4]], [[1], [0]]),
        ((VECTORS, np.array([5, 6], np.uint8)), ([[3, 4]], [6]), [[1], [0]]),
        ((np.array([1, 2], np.int8), [5, 6]), ([2], np.array([6], np.uint16)), [[1], [0]]),
        (np.arange(3), [], [[], []]),
        (VECTORS, [], [[], []]),
        ((VECTORS, np.ones(2)), ([], []), [[], []]),
        ([[2**63, 1]], [], [[], []]),
        ([], [], [[], []]),
    ],
)
def test_a_list_on_either_side_of_a_join_takes_the_other_s_types(one, other, pairs):
    assert_array_equal(ha.join(one, other), pairs)
    assert_array_equal(ha.join(other, one), pairs[::-1])
    assert ha.join_count(one, other) == ha.join_count(other, one) == len(pairs[0])


def test_lists_take_a_join_table_s_types():
    table = ha.JoinTable((VECTORS, np.array([5, 6], np.uint8)), nulls_equal=True)
    assert_array_equal(table.probe(([[3, 4]], [6])).pairs(), [[0], [1]])
    assert len(table.probe([], "left")) == 0
    assert len(ha.JoinTable([]).probe(np.arange(3), "anti")) == 3
