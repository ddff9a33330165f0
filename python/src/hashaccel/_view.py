"""Where an array's elements are, whatever library made it."""

import math
from typing import Any

from . import _abi as abi
from ._library import InvalidArgument

# Each type's code and bytes.
TYPES = {
    "bool": (abi.BOOL, 1),
    "int8": (abi.I8, 1),
    "uint8": (abi.U8, 1),
    "int16": (abi.I16, 2),
    "uint16": (abi.U16, 2),
    "int32": (abi.I32, 4),
    "uint32": (abi.U32, 4),
    "int64": (abi.I64, 8),
    "uint64": (abi.U64, 8),
    "float16": (abi.F16, 2),
    "bfloat16": (abi.BF16, 2),
    "float32": (abi.F32, 4),
    "float64": (abi.F64, 8),
}


NAMES = {code: name for name, (code, _) in TYPES.items()}


def known_type(name: str, dtype: str) -> str:
    if dtype not in TYPES:
        raise InvalidArgument(f"{name} has the type {dtype}; pass one of {', '.join(TYPES)}")
    return dtype


class View:
    validity: "View | None" = None
    """The rows that are not null."""

    def __init__(
        self,
        owner: Any,
        address: int,
        dtype: str,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        cuda: int | None = None,
        first_bit: int | None = None,
    ) -> None:
        self.owner = owner
        """Keeps the memory alive."""
        self.address, self.dtype, self.shape = address, dtype, shape
        self.strides = strides
        """In elements, unless they are packed with the last axis fastest."""
        self.cuda = cuda
        """The ordinal of the device that holds it, unless the host does."""
        self.first_bit = first_bit
        """For a bitmap, that of row 0."""
        size, rows = TYPES[dtype][1], shape[0] if shape else 1
        self.row_bytes = size if len(shape) < 2 else size * math.prod(shape[1:])
        self.bytes = rows * self.row_bytes if first_bit is None else (first_bit + rows + 7) // 8
