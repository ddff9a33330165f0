"""JAX's CUDA arrays, with a stand-in for the little of JAX that a table's call uses."""

import ctypes
import sys
from types import SimpleNamespace

import cupy
import hashaccel as ha
import pytest
from hashaccel import _abi as abi
from hashaccel._library import lib


class Sharding:
    device_set = (SimpleNamespace(platform="gpu"),)


class Array:
    __module__ = "jax"
    sharding = Sharding()

    def __init__(self, array):
        self.array, self.device = array, array.device

    def __dlpack__(self, **_):
        return self.array.__dlpack__(-1)

    def block_until_ready(self):
        return self


@pytest.fixture
def made(monkeypatch):
    """The memory of each array that the package has asked JAX for."""
    memories = []

    def zeros(shape, dtype, device):
        array = cupy.zeros(shape, dtype)
        memories.append(array.memory)
        return Array(array)

    jax = SimpleNamespace(
        config=SimpleNamespace(jax_enable_x64=False),
        core=SimpleNamespace(Tracer=type("Tracer", (), {})),
        numpy=SimpleNamespace(zeros=zeros),
    )
    monkeypatch.setitem(sys.modules, "jax", jax)
    with cupy.cuda.Device(1):
        yield memories


def test_a_call_leaves_no_work_queued_even_if_it_fails(made, monkeypatch):
    table = ha.Set("int64", capacity=9, grow=False, device="cuda:1")
    table.insert([7])
    keys, find = Array(cupy.array([3, 7])), lib.table_find
    table.reserve_scratch(keys)
    table.contains(keys)
    assert made.pop().tolist() == [False, True]

    @ctypes.CFUNCTYPE(find.restype, *find.argtypes)
    def queue_and_fail(*given):
        return find(*given) or abi.OUT_OF_MEMORY

    monkeypatch.setattr(lib, "table_find", queue_and_fail)
    with pytest.raises(ha.OutOfMemory):
        table.contains(keys)
    assert made.pop().tolist() == [False, True]
