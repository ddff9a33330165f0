"""CUDA tensors, with a stand-in for the little of PyTorch that a table's call uses."""

import sys
from types import SimpleNamespace

import cupy
import hashaccel as ha
import pytest


class Tensor:
    __module__ = "torch"
    is_cpu = False

    def __init__(self, array):
        self.array, self.device = array, array.device

    def __dlpack__(self, **_):
        raise AssertionError("this export would order the streams")

    def is_neg(self):
        return False


@pytest.fixture
def streams(monkeypatch):
    """PyTorch's current stream on each card."""
    current = {}
    torch = SimpleNamespace(
        int64="int64",
        bool="bool",
        from_numpy=lambda array: array,
        to_dlpack=lambda tensor: tensor.array.__dlpack__(-1),
        empty=lambda size, dtype, device: Tensor(cupy.empty(size, dtype)),
        cuda=SimpleNamespace(
            current_stream=lambda ordinal: SimpleNamespace(
                cuda_stream=current[ordinal].ptr, keeps=current[ordinal]
            )
        ),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    with cupy.cuda.Device(1):
        yield current


def test_calls_queue_work_on_pytorch_s_current_stream(streams):
    table = ha.Map("int64", "int64", capacity=9, grow=False, device="cuda:1")
    table.insert([7], [5])
    keys, first, second = Tensor(cupy.array([3, 7])), cupy.cuda.Stream(), cupy.cuda.Stream()
    for current, other in ((first, second), (second, first)):
        streams[1] = current
        table.reserve_scratch(keys)
        values, _ = table.find(keys)
        with other:
            assert values.array.get().tolist() == [0, 0]
        with current:
            assert values.array.get().tolist() == [0, 5]

    with pytest.raises(ha.InvalidArgument, match="values is on another CUDA stream"):
        table.insert(keys, cupy.array([1, 2]))
