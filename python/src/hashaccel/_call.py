"""One call's arrays, and the device and stream that it runs on.

`Call` and `Batch` are native. This gives them the rest of the package, and adds ids and tensors.
"""

from typing import Any

import numpy as np

from . import _abi as abi
from ._device import Device, _opened, device_of
from ._kinds import KINDS, NUMPY, Kind, kind_of
from ._library import InvalidArgument, check, choice
from ._lists import from_list
from ._native import TYPES, Call, Handle, bind
from ._types import NUMPY_NAMES, NUMPY_TYPES, Array, Shape, dtype_name

_ID_TYPES = {"int64": "int64", "int32": "int32"}


def id_type(call: Call, asked: Any) -> str:
    """The type of ids and row numbers."""
    return call.id_type if asked is None else choice("id_dtype", dtype_name(asked), _ID_TYPES)


class TensorCall(Call):
    def tensor(self, name: str, array: Array, dtype: str | None = None) -> abi.tensor:
        """A C tensor, which is absent for None."""
        if array is None:
            return abi.tensor()
        view = self.view(name, array, dtype, False)
        if len(view.shape) > 4 or view.validity or view.is_bitmap:
            raise InvalidArgument(
                f"{name} has shape {view.shape}, or nulls or packed bits; pass plain numbers on up to 4 axes"
            )
        tensor = abi.tensor(dtype=TYPES[view.dtype][0], rank=len(view.shape), shape=view.shape)
        if view.strides:
            tensor.flags, tensor.strides, tensor.start = (
                abi.TENSOR_STRIDED,
                view.strides,
                view.start,
            )
        self.point(tensor.array, view)
        return tensor

    def updated_tensor(self, name: str, array: Array) -> abi.tensor:
        """A C tensor that the call reads and changes."""
        if not kind_of(array).prepare_update(array):
            raise InvalidArgument(
                f"{name} cannot be changed in place; pass a writable array of NumPy, PyTorch or CuPy"
            )
        return self.tensor(name, array)

    def new_tensor(
        self, shape: Shape, dtype: str, zeroed: bool = False
    ) -> tuple[Array, abi.tensor]:
        made = self.kind.new(self.first, shape, dtype, zeroed)
        return made, self.tensor("a result", made)


def _stream_for(
    device: Device, name: str, kind: Kind, ordinal: int, others: Handle | None
) -> tuple[Handle, int]:
    """The stream of a call with this CUDA array, and its device's memory. `others` is that of any before it."""
    if device.name.partition("/")[0] != f"cuda:{ordinal}":
        raise InvalidArgument(
            f"{name} is on cuda:{ordinal}, but the call is on {device.name}; pass an array that is there or on the CPU"
        )
    stream = device._borrow(*kind.stream(ordinal))
    if others and stream is not others:
        raise InvalidArgument(
            f"{name} is on another CUDA stream than the call's other arrays; pass arrays of one library"
        )
    return stream, device._memory.address


bind(
    invalid_argument=InvalidArgument,
    check=check,
    rows=abi.rows,
    device_class=Device,
    opened=_opened,
    device_of=device_of,
    stream_for=_stream_for,
    kinds=KINDS,
    from_list=from_list,
    numpy=NUMPY,
    numpy_host=NUMPY.host(None),
    ndarray=np.ndarray,
    numpy_names=NUMPY_NAMES,
    numpy_types=NUMPY_TYPES,
)
