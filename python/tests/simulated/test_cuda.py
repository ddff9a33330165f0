"""CUDA arrays, with a stand-in for CuPy. Run these under backend-cuda/tests/simulator/with."""

import os
import subprocess
import sys

import cupy
import hashaccel as ha
import numpy as np
import pytest
from reference import assert_close, attend


@pytest.fixture(autouse=True)
def second_card():
    with cupy.cuda.Device(1):
        yield


def test_calls_only_queue_work_on_the_current_stream():
    table = ha.Map("int64", "int64", capacity=9, grow=False, device="cuda:1")
    keys, values = cupy.array([7, 3, 7, 8]), cupy.array([1, 2, 3, 4])
    with cupy.cuda.Stream():
        table.reserve_scratch(keys)
        new = table.insert(keys[:3], values[:3])
        got, found = table.find(keys)
        assert isinstance(got, cupy.ndarray) and got.device.id == 1
        assert not new.memory.any() and not found.memory.any()
        assert got.get().tolist() == [1, 2, 1, 0] and new.get().tolist() == [True, True, False]
    # The caller has dropped that stream by now.
    table.device.wait()
    assert table.find(keys[::-2])[0].get().tolist() == [0, 2]
    assert table.find(keys, [False, True, True, True])[0].get().tolist() == [0, 2, 1, 0]
    assert sorted(table.items(like=keys)[0].get()) == sorted(table.items()[0]) == [3, 7]


def test_a_full_table_is_raised_by_the_next_wait():
    table = ha.Map("int64", "int64", capacity=1, grow=False, device="cuda:1")
    keys = cupy.array(np.arange(300))
    for wait in (table.device.wait, table.__len__):
        inserted = table.insert_with(keys, keys)
        with pytest.raises(ha.TableFull):
            wait()
        assert inserted.refused.get().sum() == 300 - len(table)


def test_groups_joins_and_slots_stay_on_the_card():
    keys, zero = cupy.array([7, 3, 7]), cupy.array(np.zeros(1, np.uint32))
    assert [each.get().tolist() for each in ha.group(keys)] == [[0, 2, 3], [0, 2, 1], [0, 1, 0]]
    assert [each.get().tolist() for each in ha.join(keys[:2], keys)] == [[0, 0, 1], [0, 2, 1]]
    slots = ha.reserve_slots(zero, zero, zero, zero, bucket_size=1)
    assert [each.get().item() for each in (*slots, zero)] == [1, 1, 0, 0, True, 0]


def test_a_join_runs_where_its_first_array_is():
    keys, host = cupy.array([7, 3]), np.array([3, 5, 7])
    for left, right in ((keys, host), (keys, [3, 5, 7]), ((keys, [1, 1]), (host, [1, 1, 1]))):
        assert [each.get().tolist() for each in ha.join(left, right)] == [[0, 1], [2, 0]]
        assert ha.join_count(left, right) == 2
    assert [each.tolist() for each in ha.join([3, 5, 7], keys)] == [[0, 2], [1, 0]]
    assert ha.join_count(host, keys, device="cuda:1") == 2
    with pytest.raises(ha.InvalidArgument, match="is on cuda:1, but the call is on cpu:0"):
        ha.join(host, keys)


def test_attention_runs_where_its_arrays_are(rng):
    x = rng.standard_normal((1, 2, 9, 8), np.float32)
    on_card = cupy.array(x)
    plan = ha.Mask(kv_lengths=cupy.array([6])).plan(on_card, on_card)
    assert plan.device.name == "cuda:1"
    out = ha.attention(on_card, on_card[:, :, ::-1], on_card, plan)
    assert_close(out.get(), attend(x, x[:, :, ::-1], x, np.arange(9) < 6)[0])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_array_of_another_device_is_refused(device):
    advice = f"keys is on cuda:1, but the call is on {device}:0; pass an array that is there"
    with pytest.raises(ha.InvalidArgument, match=advice):
        ha.Set("int64", device=device).insert(cupy.array([1]))


def test_nvrtc_is_found_in_any_folder_of_packages():
    """NVRTC_SITE has PyPI's package, and the backend's own search is given no way to it."""
    program = """
import sys, hashaccel
sys.path += sys.argv[1:]
hashaccel.absent_devices()
print(open("/proc/self/maps").read())
"""
    site, kept = os.environ["NVRTC_SITE"], ("LD_LIBRARY_PATH", "PYTHONPATH", "HASHACCEL_CACHE_DIR")
    bare = {name: os.environ[name] for name in kept if name in os.environ}

    def builtins_loaded(*folders):
        """Only the backend loads these, from beside the NVRTC that it chose."""
        maps = subprocess.check_output(
            [sys.executable, "-c", program, *folders], env=bare, text=True
        )
        return any(site in line and "libnvrtc-builtins" in line for line in maps.splitlines())

    assert builtins_loaded(site) and not builtins_loaded()


def test_scratch_is_reserved_on_the_stream_of_the_arrays():
    device, keys = ha.Device("cuda:1"), cupy.array(np.arange(300))
    with cupy.cuda.Stream():
        before = device.scratch_usage().held
        size = ha.reserve_scratch(ha.Work.partition(300, 8, 4), keys)
        ha.partition(keys, 4)
        assert device.scratch_usage().held == before + size
