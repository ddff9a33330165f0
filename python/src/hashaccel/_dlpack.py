"""Reading a DLPack capsule."""

import ctypes
from typing import Any

from ._library import InvalidArgument
from ._view import View, known_type

HOST_DEVICES = (1, 3)  # the CPU, and CUDA's page-locked memory
CUDA_DEVICES = (2, 13)  # CUDA, and its managed memory
_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6

# In a versioned capsule the tensor follows a version, a context, a deleter and flags.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_api: Any = ctypes.pythonapi
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", _api))
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", _api)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("family", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def view_on(name: str, array: Any, stream: int | None) -> View:
    """The array, once its work so far is ordered before `stream`."""
    try:
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = array.__dlpack__(stream=stream)
    except (BufferError, RuntimeError) as error:
        raise InvalidArgument(
            f"{name} cannot be shared: {error}; pass a dense array of numbers on one device"
        ) from error
    return view_of(name, capsule)


def view_of(name: str, capsule: Any) -> View:
    """The capsule is only borrowed: it frees its tensor when the view is dropped."""
    form = _capsule_name(capsule)
    tensor = _Tensor.from_address(capsule_pointer(capsule, form) + _TENSOR_OFFSETS[form])
    if tensor.device_type not in HOST_DEVICES + CUDA_DEVICES:
        raise InvalidArgument(f"{name} is on neither the CPU nor a CUDA device; move it to one")
    dtype = (
        "bool"
        if tensor.family == _BOOL
        else f"{_FAMILIES.get(tensor.family, 'unknown')}{tensor.bits}"
    )
    dtype = known_type(name, dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}")
    shape = tuple(tensor.shape[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else None
    cuda = tensor.device_id if tensor.device_type in CUDA_DEVICES else None
    return View(
        capsule,
        tensor.data + tensor.byte_offset,
        dtype,
        shape,
        _unless_packed(shape, strides),
        cuda,
    )


def _unless_packed(
    shape: tuple[int, ...], strides: tuple[int, ...] | None
) -> tuple[int, ...] | None:
    packed = 1
    if strides and 0 not in shape:
        for size, stride in zip(shape[::-1], strides[::-1], strict=True):
            if size != 1 and stride != packed:
                return strides
            packed *= size
    return None
