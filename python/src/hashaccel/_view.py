"""Where an array's elements are, whatever library made it."""

import math
from dataclasses import dataclass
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


@dataclass(slots=True)
class View:
    owner: Any
    """Keeps the memory alive."""
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    """In elements, unless they are packed with the last axis fastest."""
    cuda: int | None = None
    """The ordinal of the device that holds it, unless the host does."""
    first_bit: int | None = None
    """For a bitmap, that of row 0."""
    validity: "View | None" = None
    """The rows that are not null."""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * TYPES[self.dtype][1]

    @property
    def bytes(self) -> int:
        if self.first_bit is not None:
            return (self.first_bit + self.shape[0] + 7) // 8
        return math.prod(self.shape) * TYPES[self.dtype][1]
