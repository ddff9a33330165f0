"""One call's arrays, and the device and stream that it runs on."""

from ctypes import Structure, byref
from typing import Any

import numpy as np

from . import _abi as abi
from ._device import Device, device_of
from ._kinds import NUMPY, Kind, Shape, from_list, kind_of
from ._library import Handle, InvalidArgument, check, choice, lib
from ._view import TYPES, View

Array = Any
"""An array of NumPy, PyTorch, JAX or CuPy; for tables also of Arrow; or a list."""


class Call:
    """Results are of the kind of the `first` array. By default the call runs where that lives."""

    _on_gpu: Kind | None = None

    def __init__(self, first: Array, device: Device | str | None) -> None:
        self.first, self.kind = first, kind_of(first) or NUMPY
        self._device = device if device is None or type(device) is Device else device_of(device)
        self._views: list[View] = []
        self.stream: Any = self._device and self._device._stream

    @property
    def device(self) -> Device:
        """Known once the first array has been viewed."""
        assert self._device
        return self._device

    def view(self, name: str, array: Array, dtype: str | None = None, packed: bool = True) -> View:
        """Where an array is. `dtype` is that of a list."""
        kind = kind_of(array)
        if kind is None:
            kind, array = NUMPY, from_list(name, array, dtype)
        if plain := kind.plain_type(array):
            return self.add(
                name, View(array, kind.plain_address(array), plain, (*array.shape,)), kind
            )
        view = kind.view(name, array, packed)
        if packed and view.strides:
            raise InvalidArgument(f"{name} has strides {view.strides}; pass a contiguous array")
        return self.add(name, view, kind)

    def add(self, name: str, view: View, kind: Kind) -> View:
        self._views.append(view)
        if self._device is None:
            self._device = device_of("cpu" if view.cuda is None else f"cuda:{view.cuda}")
            self.stream = self._device._stream
        if view.cuda is None:
            return view
        if self._device.name.partition("/")[0] != f"cuda:{view.cuda}":
            raise InvalidArgument(
                f"{name} is on cuda:{view.cuda}, but the call is on {self._device.name}; pass an array that is there or on the CPU"
            )
        stream = self._device._borrow(*kind.stream(view.cuda))
        if self._on_gpu and stream is not self.stream:
            raise InvalidArgument(
                f"{name} is on another CUDA stream than the call's other arrays; pass arrays of one library"
            )
        self._on_gpu, self.stream = kind, stream
        return view

    def point(self, array: abi.array, view: View) -> None:
        """Makes a C array of a packed view."""
        if view.cuda is None:
            array.host = view.address
        else:
            array.buffer, array.offset = self.device._memory.address, view.address
        array.bytes = view.bytes

    def output(self, array: abi.array, shape: Shape, dtype: str) -> Array:
        made = self.kind.new(self.first, shape, dtype, False)
        if self.kind.plain_type(made):
            array.host, array.bytes = self.kind.plain_address(made), made.nbytes
        else:
            self.point(array, self.view("a result", made))
        return made

    def id_type(self, asked: Any) -> str:
        """The type of ids and row numbers."""
        if asked is None:
            return self.kind.id_type
        choice("id_dtype", dtype_name(asked), {"int64": abi.I64, "int32": abi.I32})
        return dtype_name(asked)

    def tensor(self, name: str, array: Array, dtype: str | None = None) -> abi.tensor:
        """A C tensor, which is absent for None."""
        if array is None:
            return abi.tensor()
        view = self.view(name, array, dtype, packed=False)
        if len(view.shape) > 4 or view.validity or view.first_bit is not None:
            raise InvalidArgument(
                f"{name} has shape {view.shape}, or nulls or packed bits; pass plain numbers on up to 4 axes"
            )
        (code, size), rank = TYPES[view.dtype], len(view.shape)
        tensor = abi.tensor(dtype=code, rank=rank, shape=view.shape)
        if view.strides:
            reaches = [
                (length - 1) * stride
                for length, stride in zip(view.shape, view.strides, strict=True)
            ]
            start = -sum(reach for reach in reaches if reach < 0)
            tensor.flags, tensor.strides, tensor.start = abi.TENSOR_STRIDED, view.strides, start
            span = sum(map(abs, reaches)) + 1
            view = View(
                view.owner, view.address - start * size, view.dtype, (span,), None, view.cuda
            )
        self.point(tensor.array, view)
        return tensor

    def updated_tensor(self, name: str, array: Array) -> abi.tensor:
        """A C tensor that the call reads and changes."""
        if not (kind_of(array) or NUMPY).prepare_update(array):
            raise InvalidArgument(
                f"{name} cannot be changed in place; pass a writable array of NumPy, PyTorch or CuPy"
            )
        return self.tensor(name, array)

    def new_tensor(
        self, shape: Shape, dtype: str, zeroed: bool = False
    ) -> tuple[Array, abi.tensor]:
        made = self.kind.new(self.first, shape, dtype, zeroed)
        return made, self.tensor("a result", made)

    def run(self, function: Any, *arguments: Any) -> None:
        """Calls a C function on the stream, with each struct by pointer."""
        pointers = [byref(each) if isinstance(each, Structure) else each for each in arguments]
        check(function(self.stream, *pointers))
        if self._on_gpu and self._on_gpu.waits:
            check(lib.stream_wait(self.stream))

    def create(self, function: Any, destroy: Any, *arguments: Any) -> Handle:
        """The same, for a function that makes a handle."""
        return Handle(self._run_for_handle, destroy, function, *arguments)

    def _run_for_handle(self, *arguments: Any) -> int:
        self.run(*arguments)
        return abi.OK

    def result(self, array: Array) -> Array:
        return None if array is None else self.kind.result(array)


def dtype_name(dtype: Any) -> str:
    """The name of a type of NumPy, PyTorch or JAX."""
    if isinstance(dtype, str) and dtype in TYPES:
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        # NumPy would take None for float64.
        return "None" if dtype is None else str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        return repr(dtype)
