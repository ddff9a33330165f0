"""Groups, partitions, joins and slots, against loops."""

import itertools

import hashaccel as ha
import numpy as np
import pytest
from numpy.testing import assert_array_equal


def lists(groups):
    return [groups.rows[a:b].tolist() for a, b in itertools.pairwise(groups.offsets)]


def test_groups_are_in_order_of_first_appearance(device, rng):
    keys, mask, model = rng.integers(0, 20, 200), rng.random(200) < 0.8, {}
    for row in np.flatnonzero(mask):
        model.setdefault(keys[row], []).append(row)
    groups = ha.group(keys, mask, device=device)
    assert lists(groups) == list(model.values()) and len(groups.rows) == mask.sum()
    assert_array_equal(groups.ids[mask], [list(model).index(key) for key in keys[mask]])
    assert (groups.ids[~mask] == -1).all()


def test_a_shard_follows_from_the_documented_hash():
    # The XXH64 of "a" is d24ec4f1a98c6e5b.
    shards = ha.partition(np.frombuffer(b"aba", np.uint8), 1000, id_dtype=np.int32)
    assert shards.ids.dtype == np.int32 and len(shards.offsets) == 1001
    assert lists(shards)[0xD24EC4F1 * 1000 >> 32] == [0, 2]


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
def test_a_join_matches_nested_loops(how, device, rng):
    left, right = rng.integers(0, 40, 90), rng.integers(0, 40, 60)
    left_mask, right_mask, pairs = rng.random(90) < 0.9, rng.random(60) < 0.9, []
    for row in np.flatnonzero(left_mask):
        found = np.flatnonzero((right == left[row]) & right_mask).tolist()
        kinds = {
            "inner": found,
            "left": found or [-1],
            "semi": found[:1],
            "anti": [-1] * (not found),
        }
        pairs += [(row, other) for other in kinds[how]]
    options = {"how": how, "left_mask": left_mask, "right_mask": right_mask, "device": device}
    assert_array_equal(ha.join(left, right, **options), np.transpose(pairs))
    assert ha.join_count(left, right, **options) == len(pairs)
    matches = ha.JoinTable(right, right_mask, device=device).probe(left, how, left_mask)
    assert_array_equal(matches.pairs(3, -2), np.transpose(pairs[3:-2]))


def test_a_count_passes_32_bits():
    same = np.zeros(70_000, np.int32)
    assert ha.join_count(same, same) == 70_000**2


def test_a_vector_is_masked_whole_or_not_at_all():
    vectors = [[1, 0], [2, 0], [3, 0]]
    assert ha.group(np.ma.array(vectors, mask=[[1, 1], [1, 1], [0, 0]])).ids.tolist() == [0, 0, 1]
    with pytest.raises(ha.InvalidArgument, match="partly masked"):
        ha.group(np.ma.array(vectors, mask=[[0, 1], [0, 1], [0, 0]]))


def test_nulls_match_only_on_request():
    keys = np.ma.array([1, 2], mask=[0, 1])
    assert_array_equal(ha.join(keys, keys, "left"), [[0, 1], [0, -1]])
    assert_array_equal(ha.join(keys, keys, nulls_equal=True), [[0, 1], [0, 1]])


def test_no_rows_group_and_join():
    none, some = np.empty(0, np.int64), np.arange(2)
    assert ha.group(none).offsets.tolist() == [0]
    assert ha.partition(none, 2).offsets.tolist() == [0, 0, 0]
    assert_array_equal(ha.join(some, none, "anti"), [[0, 1], [-1, -1]])
    assert ha.join(none, some)[0].shape == (0,)


@pytest.mark.parametrize("flag", [bool, np.uint32])
def test_rows_take_slots_in_rounds(flag, device):
    fill, occupancy = np.array([[1, 0, 2, 0], [1, 0, 3, 0]], np.uint32)
    start, step = np.array([[0, 0, 1, 2, 3], [1, 1, 1, 2, 1]], np.uint32)
    active = np.array([1, 1, 1, 1, 0], flag)
    slots = ha.reserve_slots(
        fill, occupancy, start, step, active, bucket_size=2, max_probes=None, device=device
    )
    assert [each.tolist() for each in slots] == [
        [2, 2, 2, 0],
        [3, 3, 3, 0],
        [0, 1, 1, 2, 3],
        [1, 1, 0, 0, 0],
        [True, True, True, False, False],
    ]
    assert fill.tolist() == [1, 0, 2, 0] and occupancy.tolist() == [1, 0, 3, 0]
    once = ha.reserve_slots(fill, None, start, step, bucket_size=2, max_probes=1, device=device)
    assert once.occupancy is None and once.placed.tolist() == [True, False, True, False, True]
