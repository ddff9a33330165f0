"""Sets, maps and indexes on NumPy arrays, against dicts."""

import copy
import ctypes
import dataclasses
import itertools
import operator
import pickle
import sys
import threading

import hashaccel as ha
import numpy as np
import pytest
from hashaccel._library import lib
from hashaccel._native import invoke
from numpy.testing import assert_array_equal


def as_dict(table):
    keys, values = table.items()
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def test_devices_are_listed_by_name():
    found = {device.name: device for device in ha.devices()}
    assert found["cpu:0"].kind == "cpu" and found["vulkan:0"].label
    assert ha.Set("int32", device=found["vulkan:0"]).device.name == "vulkan:0"
    assert not found.keys() & ha.absent_devices().keys()
    assert ha.__version__.count(".") == 2


def test_a_map_acts_as_a_dict_filled_row_by_row(device, rng, tmp_path):
    table, model = ha.Map("uint64", "int64", capacity=140, grow=True, device=device), {}
    assert table.capacity == 140
    pool = np.append(rng.integers(0, 2**64, 400, np.uint64), np.array([0, 2**64 - 1], np.uint64))
    for _ in range(3):
        keys, values, mask = rng.choice(pool, 500), rng.integers(-9, 9, 500), rng.random(500) < 0.8
        new = table.insert(keys, values, mask=mask, on_duplicate="first")
        for row, key in enumerate(keys.tolist()):
            assert new[row] == (mask[row] and key not in model)
            if new[row]:
                model[key] = values[row]
        got, found = table.find(pool)
        assert found.dtype == bool and found.tolist() == [key in model for key in pool.tolist()]
        assert got.tolist() == [model.get(key, 0) for key in pool.tolist()]
        gone = rng.choice(pool, 100)
        assert table.erase(gone).tolist() == [model.pop(k, None) is not None for k in gone.tolist()]
        assert len(table) == len(model) and as_dict(table) == model

    table.save(tmp_path / "map")
    loaded = ha.load(tmp_path / "map", device="cpu")
    assert repr(loaded) == "Map('uint64', 'int64', device='cpu:0')" and as_dict(loaded) == model
    table.reserve(5000)
    statistics = table.statistics()
    assert (statistics.size, statistics.capacity) == (len(model), 5000)
    assert 1 <= statistics.mean_probes <= statistics.max_probes and statistics.bytes > 5000 * 16
    table.clear()
    assert (len(table), table.capacity) == (0, 5000)


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32"])
@pytest.mark.parametrize(
    ("rule", "combine"),
    [("last", lambda _, new: new), ("sum", operator.add), ("min", min), ("max", max)],
)
def test_duplicates_follow_their_rule(rule, combine, dtype, rng):
    keys, values, model = rng.integers(0, 30, 300), rng.integers(0, 50, 300).astype(dtype), {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        model[key] = combine(model[key], value) if key in model else value
    table = ha.Map(np.int64, dtype, device="cpu")
    table.insert(keys, values, on_duplicate=rule)
    assert as_dict(table) == model


def test_counts_winners_misses_and_pops():
    table = ha.Map("int32", "int64", seed=0, load=0.5)
    table.insert([4, 4, 9], on_duplicate="count")
    assert as_dict(table) == {4: 2, 9: 1}
    inserted = table.insert_with([4, 4, 9, 4], [1, 0, 5, 0], on_duplicate="min")
    assert inserted.won.tolist() == [False, True, False, False] and inserted.ids is None
    assert table.insert([6, 6], [3, 3], on_duplicate="any").sum() == 1
    for missing in (-7, np.int64(-7)):
        assert table.find([9, 5, 5], [True, True, False], missing=missing)[0].tolist() == [1, -7, 0]
    assert_array_equal(table.pop([9, 9]), [[1, 0], [True, False]])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "float64"])
def test_wide_values_of_any_type_come_back(dtype, rng):
    table, values = ha.Map(dtype, (dtype, 5)), rng.integers(0, 2, (2, 5)).astype(dtype)
    keys = np.array([0, 1], dtype)
    table.insert(keys, values)
    assert table.value_dtype == (dtype, 5)
    assert_array_equal(table.find(keys[::-1])[0], values[::-1], strict=True)


def test_a_set_reports_first_rows(device):
    table = ha.Set("int32", device=device)
    assert table.insert(np.array([5, -1, 5], np.int32)).tolist() == [True, True, False]
    assert table.contains([-1, 6]).tolist() == [True, False]
    assert sorted(table.keys()) == [-1, 5]


def test_an_index_numbers_wide_keys_and_reuses_ids(device, rng):
    index, model = ha.Index(("int32", 3), device=device), {}
    voxels = rng.integers(-2, 3, (300, 3), np.int32)
    ids, new = index.insert(voxels)
    assert ids.tolist() == [model.setdefault(tuple(voxel), len(model)) for voxel in voxels]
    assert_array_equal(index.keys()[0], voxels[new], strict=True)
    assert_array_equal(index.find(tuple(voxels.T)), ids, strict=True)
    assert_array_equal(index.find(voxels, id_dtype="int32"), ids.astype(np.int32), strict=True)
    assert index.find([[9, 9, 9]], missing=0).tolist() == [0]
    assert index.pop(voxels[new][[7, 2, 7]]).tolist() == [7, 2, -1]
    assert np.flatnonzero(~index.keys()[1]).tolist() == [2, 7]
    assert index.insert([[9, 9, 9], [8, 8, 8]])[0].tolist() == [2, 7]


def test_unlike_columns_and_nulls_make_one_key(tmp_path):
    index = ha.Index(["int64", ("uint8", 2)])
    columns = ([7, 7, 7], [[1, 2], [1, 3], [1, 2]])
    assert index.insert(columns)[0].tolist() == [0, 1, 0]
    assert index.find(index.keys()[0]).tolist() == [0, 1]
    index.save(tmp_path / "index")
    arrays = np.array(columns[0]), np.array(columns[1], np.uint8)
    assert ha.load(tmp_path / "index").find(arrays).tolist() == [0, 1, 0]

    index = ha.Index("int64", nullable=True)
    assert index.insert(np.ma.array([0, 1, 2], mask=[0, 1, 1]))[0].tolist() == [0, 1, 1]
    assert index.find(np.array([0, 1])).tolist() == [0, -1]
    assert index.find([]).shape == (0,)


@pytest.mark.parametrize("mask", [None, np.ones(2000, bool)])
def test_a_full_table_marks_the_rows_to_send_again(mask, device):
    table, keys = ha.Map("int64", "int64", capacity=10, grow=False, device=device), np.arange(2000)
    assert table.reserve_scratch(keys, size_only=True) == table.reserve_scratch(keys)
    with pytest.raises(ha.TableFull) as raised:
        table.insert(keys, -keys, mask)
    full = raised.value
    assert isinstance(full, ha.Error)
    assert_array_equal(full.refused, ~table.contains(keys))
    assert_array_equal(full.outputs.new, ~full.refused)
    table.reserve(2000)
    table.insert(keys, -keys, full.refused)
    assert_array_equal(table.find(keys)[0], -keys)


def test_a_full_index_gives_its_ids_with_the_error():
    index, keys = ha.Index("int64", capacity=10, grow=False), np.arange(2000)
    assert_array_equal(index.insert(keys[:10]), [keys[:10], [True] * 10])
    with pytest.raises(ha.TableFull) as raised:
        index.insert(keys)
    assert_array_equal(raised.value.outputs.ids, index.find(keys))
    assert_array_equal(raised.value.refused, index.find(keys) == -1)


@pytest.mark.parametrize("none", [[], np.empty((0, 3), np.int32)])
def test_no_rows_are_a_batch(none):
    table = ha.Map(("int32", 3), ("float32", 2))
    assert table.insert(none, []).shape == table.erase(none).shape == (0,)
    assert table.find(none)[0].shape == table.items()[1].shape == (0, 2)


def test_arrays_may_be_strided_read_only_or_unaligned():
    index, keys = ha.Index("int64"), np.arange(10)
    index.insert(keys)
    unaligned = np.frombuffer(b"\0" + keys.tobytes(), np.int64, offset=1)
    for given in (keys[::-2], np.broadcast_to(keys[3], 4), unaligned):
        assert_array_equal(index.find(given), given)


def test_options_on_loading_replace_the_saved_ones(tmp_path):
    table, keys = ha.Map("int64", ("float32", 2), capacity=9, grow=False), np.arange(2000)
    table.insert([5], [[1, 2]])
    table.save(path := tmp_path / "map")
    types = "int64", ("float32", 2)
    roomy = ha.Map.load_with(path, *types, capacity=1000, load=0.25, seed=1, device="vulkan")
    assert (roomy.capacity, roomy.device.name, as_dict(roomy)) == (1000, "vulkan:0", {5: [1, 2]})
    assert roomy.statistics().bytes >= 4 * 1000 * 16
    assert roomy.insert(keys, np.zeros((2000, 2), np.float32)).sum() == 1999
    with pytest.raises(ha.TableFull):
        ha.Map.load_with(path, *types, grow=False).insert(keys, np.zeros((2000, 2), np.float32))
    with pytest.raises(ha.InvalidArgument, match=r"holds a Map<i64, \[f32; 2\]>, not a Set<i64>"):
        ha.Set.load_with(path, "int64")

    index = ha.Index(["int64", "uint8"])
    index.insert(([7, 7], [1, 2]))
    index.save(path)
    assert ha.Index.load_with(path, ["int64", "uint8"]).find(([7], [2])).tolist() == [1]


@pytest.mark.parametrize("masked", [False, True])
def test_arrays_give_what_lists_do(masked, rng):
    for make in (lambda: ha.Map(("int8", 2), ("float32", 3)), lambda: ha.Index(("int8", 2))):
        of_arrays, of_lists = make(), make()
        for verb in ("insert", "find", "pop", "insert_with", "erase", "contains"):
            given = {"keys": rng.integers(0, 6, (30, 2), np.int8)}
            if masked:
                given["mask"] = rng.random(30) < 0.7
            if isinstance(of_arrays, ha.Map) and verb.startswith("insert"):
                given["values"] = rng.random((30, 3), np.float32)
            want = getattr(of_lists, verb)(**{name: each.tolist() for name, each in given.items()})
            got = getattr(of_arrays, verb)(**given)
            np.testing.assert_equal(
                *map(vars, (got, want)) if verb == "insert_with" else (got, want)
            )


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_what_owns_a_handle_is_not_copied_by_accident(duplicate):
    tables = ha.Set("int32"), ha.Map("int32", "int32"), ha.Index("int32")
    joined, x = ha.JoinTable([1]), np.ones((2, 4), np.float32)
    for owner in (*tables, joined, joined.probe([1]), joined.device, ha.Mask().plan(x, x)):
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            duplicate(owner)


def test_reports_can_gain_fields():
    table, x = ha.Set("int32"), np.ones((2, 4), np.float32)
    for report in (table.statistics(), table.device.scratch_usage(), ha.Mask().plan(x, x).tiles()):
        with pytest.raises(TypeError, match="not iterable"):
            iter(report)
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(report, dataclasses.fields(report)[0].name, 0)


@pytest.mark.parametrize("yes", [np.True_, np.int64(1), 2])
def test_any_true_value_sets_a_flag(yes, device):
    opened, keys = ha.Device(device), np.arange(50_000)
    table = ha.Set("int64", capacity=np.uint32(len(keys)), seed=np.int8(3), device=opened)
    size, held = table.reserve_scratch(keys, size_only=True), opened.scratch_usage().held
    assert table.reserve_scratch(keys, size_only=yes) == size
    assert opened.scratch_usage().held == held
    nulls = np.ma.array([1], mask=[1])
    assert ha.Set("int64", nullable=yes, grow=yes).insert(nulls)[0]
    assert ha.join_count(nulls, nulls, nulls_equal=yes) == 1


def test_numpy_s_scalars_never_reach_c_as_pointers():
    table = ha.Set("int64")
    invoke(lib.table_reserve, table._stream, table._handle, np.int64(77))
    assert table.capacity == 77
    for scalar in (np.float64(1), np.float32(1)):
        with pytest.raises(BufferError):
            invoke(lib.table_reserve, table._stream, table._handle, scalar)


@pytest.mark.parametrize("erases", [False, True])
@pytest.mark.parametrize("kind", [ha.Set, ha.Map, ha.Index])
def test_an_export_outlasts_another_thread_s_inserts(kind, erases, device, monkeypatch):
    """That thread adds a key just before each export, and may take it out just after."""
    is_map, export, fresh = kind is ha.Map, lib.table_export, itertools.count(1)
    table, seen = kind(*["int64"] * (1 + is_map), device=device), []
    table.insert(*[[0]] * (1 + is_map))

    @ctypes.CFUNCTYPE(export.restype, *export.argtypes)
    def race(stream, handle, outputs, rows):
        if not outputs:
            return export(stream, handle, outputs, rows)
        key = [next(fresh)]
        table.insert(*[key] * (1 + is_map))
        seen[:] = [0, *key] if erases else range(key[0] + 1)
        status = export(stream, handle, outputs, rows)
        if erases:
            table.erase(key)
        return status

    monkeypatch.setattr(lib, "table_export", race)
    got = table.items() if is_map else table.keys()
    assert sorted(got if kind is ha.Set else got[0]) == seen
    assert kind is ha.Set or got[1].tolist() == (got[0].tolist() if is_map else [True] * len(seen))


def test_an_export_s_other_errors_are_raised(monkeypatch):
    table, export = ha.Set("int64"), lib.table_export

    @ctypes.CFUNCTYPE(export.restype, *export.argtypes)
    def lose_the_table(stream, handle, outputs, rows):
        return export(stream, None if outputs else handle, outputs, rows)

    monkeypatch.setattr(lib, "table_export", lose_the_table)
    with pytest.raises(ha.InvalidArgument, match="table"):
        table.keys()


def test_another_thread_runs_during_a_call():
    """With no forced switches, the other thread can run only if a call lets go of the GIL."""
    table, keys = ha.Set("int64", device="cpu/threads=1"), np.arange(1 << 19)
    gate, ran, interval = threading.Lock(), [], sys.getswitchinterval()
    gate.acquire()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    sys.setswitchinterval(1000)
    try:
        other.start()
        gate.release()
        assert not ran
        for _ in range(200):
            table.contains(keys)
            if ran:
                break
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_scratch_cap_is_kept_and_named(device):
    opened, keys = ha.Device(device), np.arange(1000, dtype=np.int16)
    table = ha.Set("int16", device=opened)
    opened.set_scratch_cap(100)
    try:
        with pytest.raises(ha.OutOfMemory, match="cap is 100;"):
            table.insert(keys)
        opened.set_scratch_cap(12_000)
        table.insert(keys)
        usage = opened.scratch_usage()
        assert usage.held <= usage.peak
        assert 4000 <= usage.peak <= usage.cap == 12_000
    finally:
        opened.set_scratch_cap(None)
    assert (len(table), opened.scratch_usage().cap) == (1000, None)
