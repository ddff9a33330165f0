"""Our side's arrays and calls, through the C interface that the Python package binds.

The package's own calls have no arrays on Vulkan, allocate their results, and always ask for flags.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import hashaccel as ha
import torch
from hashaccel import _abi as abi
from hashaccel._library import check, lib
from hashaccel._native import TYPES, Handle, invoke, sized
from torch import Tensor

from .contest import HOME


def type_code(dtype: torch.dtype) -> int:
    return int(TYPES[str(dtype).removeprefix("torch.")][0])


class Array:
    """Rows in a buffer, or in pageable host memory. They start as zeros."""

    def __init__(
        self, stream: Handle, shape: Sequence[int], dtype: torch.dtype, on_host: bool
    ) -> None:
        self.shape, self._dtype, self._stream = tuple(shape), dtype, stream
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._memory: Tensor | Handle = (
            torch.zeros(self.shape, dtype=dtype)
            if on_host
            else Handle(lib.buffer_create, lib.buffer_destroy, stream, shape[0] * self._row_bytes)
        )

    def write(self, rows: Tensor, start: int = 0) -> None:
        if isinstance(self._memory, Tensor):
            self._memory[start : start + len(rows)] = rows
        else:
            self._copy(lib.buffer_write, start, rows.detach().contiguous().cpu())

    def read(self, start: int = 0, stop: int | None = None) -> Tensor:
        if isinstance(self._memory, Tensor):
            return self._memory[start:stop].to(HOME)
        count = len(range(self.shape[0])[start:stop])
        rows = torch.empty((count, *self.shape[1:]), dtype=self._dtype)
        self._copy(lib.buffer_read, start, rows)
        return rows.to(HOME)

    def _copy(self, function: Any, start: int, rows: Tensor) -> None:
        offset = start * self._row_bytes
        check(function(self._stream, self._memory, offset, rows.data_ptr(), rows.nbytes))

    def rows(self, start: int = 0, stop: int | None = None) -> abi.array:
        offset = start * self._row_bytes
        size = len(range(self.shape[0])[start:stop]) * self._row_bytes
        if isinstance(self._memory, Tensor):
            return abi.array(host=self._memory.data_ptr() + offset, bytes=size)
        return abi.array(buffer=self._memory.address, offset=offset, bytes=size)

    def tensor(self) -> abi.tensor:
        return abi.tensor(self.rows(), type_code(self._dtype), len(self.shape), self.shape)


class Stream:
    """A stream with scratch of its own. It keeps its arrays, to which C structs only point."""

    def __init__(self, device: ha.Device, on_host: bool = False) -> None:
        self.handle = Handle(lib.stream_create, lib.stream_destroy, device._handle)
        self._on_host = on_host
        self._arrays: list[Array] = []

    def zeros(self, shape: Sequence[int], dtype: torch.dtype) -> Array:
        self._arrays.append(Array(self.handle, shape, dtype, self._on_host))
        return self._arrays[-1]

    def copy_of(self, tensor: Tensor) -> Array:
        array = self.zeros(tensor.shape, tensor.dtype)
        array.write(tensor)
        return array

    def prepare(self, function: Any, *arguments: Any) -> Callable[[], None]:
        """A call that costs Python about a microsecond."""
        return functools.partial(invoke, function, self.handle, *arguments)

    def create(self, function: Any, destroy: Any, *arguments: Any) -> Handle:
        return Handle(function, destroy, self.handle, *arguments)

    def scratch(self) -> str:
        usage = sized(abi.scratch_usage)
        self.prepare(lib.stream_get_scratch_usage, usage)()
        return f"peak scratch {usage.peak / 2**20:,.1f} MiB"

    def wait(self) -> None:
        check(lib.stream_wait(self.handle))


def in_turn(calls: Sequence[Callable[[], object]]) -> Callable[[], None]:
    def run() -> None:
        for call in calls:
            call()

    return run
