"""Reading arrays and record batches through Arrow's C data interface."""

import ctypes
import re
from typing import Any

from ._dlpack import capsule_pointer
from ._library import InvalidArgument
from ._view import View

_NUMBERS = {
    "b": "bool", "c": "int8", "C": "uint8", "s": "int16", "S": "uint16", "i": "int32", "I": "uint32",
    "l": "int64", "L": "uint64", "e": "float16", "f": "float32", "g": "float64",
    "tdD": "int32", "tts": "int32", "ttm": "int32", "tdm": "int64", "ttu": "int64", "ttn": "int64",
}  # fmt: skip


class _Schema(ctypes.Structure):
    _fields_ = (
        ("format", ctypes.c_char_p),
        ("name", ctypes.c_void_p),
        ("metadata", ctypes.c_void_p),
        ("flags", ctypes.c_int64),
        ("child_count", ctypes.c_int64),
        ("children", ctypes.POINTER(ctypes.c_uint64)),
        ("dictionary", ctypes.c_void_p),
    )


class _Array(ctypes.Structure):
    _fields_ = (
        ("length", ctypes.c_int64),
        ("null_count", ctypes.c_int64),
        ("offset", ctypes.c_int64),
        ("buffer_count", ctypes.c_int64),
        ("child_count", ctypes.c_int64),
        ("buffers", ctypes.POINTER(ctypes.c_uint64)),
        ("children", ctypes.POINTER(ctypes.c_uint64)),
    )


def is_arrow(array: Any) -> bool:
    return hasattr(array, "__arrow_c_array__") or hasattr(array, "__arrow_c_stream__")


def columns_of(name: str, array: Any) -> list[View]:
    """An array's one column, or a record batch's several."""
    if not hasattr(array, "__arrow_c_array__"):
        raise InvalidArgument(
            f"{name} is in chunks; pass one array or record batch, as from combine_chunks()"
        )
    capsules = array.__arrow_c_array__()
    schema = _Schema.from_address(capsule_pointer(capsules[0], b"arrow_schema"))
    data = _Array.from_address(capsule_pointer(capsules[1], b"arrow_array"))
    if schema.format != b"+s":
        return [_column(name, capsules, schema, data, 0, data.length)]
    if data.null_count and data.buffers[0]:
        raise InvalidArgument(
            f"{name} is a struct array with null rows; pass its flatten() as a tuple"
        )
    children = [
        (_Schema.from_address(schema.children[at]), _Array.from_address(data.children[at]))
        for at in range(schema.child_count)
    ]
    return [_column(name, capsules, *child, data.offset, data.length) for child in children]


def _column(name: str, owner: Any, schema: _Schema, data: _Array, skipped: int, rows: int) -> View:
    form, first = schema.format.decode(), skipped + data.offset
    if schema.dictionary:
        raise InvalidArgument(f"{name} is dictionary-encoded; pass its indices, or decode it")
    if form in _NUMBERS or form.startswith(("ts", "tD")):
        view = View(owner, data.buffers[1], _NUMBERS.get(form, "int64"), (rows,))
    elif fixed := re.fullmatch(r"w:(\d+)|d:\d+,-?\d+(?:,(\d+))?", form):
        view = View(
            owner, data.buffers[1], "uint8", (rows, int(fixed[1] or int(fixed[2] or 128) // 8))
        )
    elif form.startswith("+w:"):
        size, child = (
            int(form[3:]),
            (_Schema.from_address(schema.children[0]), _Array.from_address(data.children[0])),
        )
        view = _column(name, owner, *child, first * size, rows * size)
        if view.validity or view.first_bit is not None:
            raise InvalidArgument(f"{name} has lists of nulls or booleans; pass lists of numbers")
        view.shape = (rows, size, *view.shape[1:])
    else:
        raise InvalidArgument(f"{name} has the Arrow format {form!r}; pass a type of fixed width")
    if form == "b":
        view.first_bit = first
    elif not form.startswith("+w:"):
        view.address += first * view.row_bytes
    if data.null_count and data.buffers[0]:
        view.validity = View(owner, data.buffers[0], "bool", (rows,), first_bit=first)
    return view
