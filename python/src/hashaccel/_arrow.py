"""Reading arrays and record batches through Arrow's C data interface."""

import ctypes
import re
from typing import Any

from ._dlpack import capsule_pointer
from ._library import InvalidArgument
from ._view import View

_NUMBERS = {
    "c": "int8", "C": "uint8", "s": "int16", "S": "uint16", "i": "int32", "I": "uint32",
    "l": "int64", "L": "uint64", "e": "float16", "f": "float32", "g": "float64",
    "tdD": "int32", "tts": "int32", "ttm": "int32", "tdm": "int64", "ttu": "int64", "ttn": "int64",
}  # fmt: skip

_Release = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Get = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


class _Schema(ctypes.Structure):
    _fields_ = (
        ("format", ctypes.c_char_p),
        ("name", ctypes.c_void_p),
        ("metadata", ctypes.c_void_p),
        ("flags", ctypes.c_int64),
        ("child_count", ctypes.c_int64),
        ("children", ctypes.POINTER(ctypes.c_uint64)),
        ("dictionary", ctypes.c_void_p),
        ("release", _Release),
        ("private", ctypes.c_void_p),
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
        ("dictionary", ctypes.c_void_p),
        ("release", _Release),
        ("private", ctypes.c_void_p),
    )


class _Stream(ctypes.Structure):
    _fields_ = (("get_schema", _Get), ("get_next", _Get))


class _Chunk:
    """What a stream gave, to be released with the last view of it."""

    def __init__(self, name: str, capsule: Any) -> None:
        self.schema, self.data, self._second = _Schema(), _Array(), _Array()
        address = capsule_pointer(capsule, b"arrow_array_stream")
        stream = _Stream.from_address(address)
        if (
            stream.get_schema(address, ctypes.byref(self.schema))
            or stream.get_next(address, ctypes.byref(self.data))
            or (self.data.release and stream.get_next(address, ctypes.byref(self._second)))
        ):
            raise InvalidArgument(f"{name} could not be read; pass one array or record batch")
        if self._second.release:
            raise InvalidArgument(
                f"{name} is in several chunks; pass one, as from combine_chunks() or rechunk()"
            )

    def __del__(self) -> None:
        for struct in (self.schema, self.data, self._second):
            if struct.release:
                struct.release(ctypes.byref(struct))


def is_arrow(array: Any) -> bool:
    return hasattr(array, "__arrow_c_array__") or hasattr(array, "__arrow_c_stream__")


def columns_of(name: str, array: Any) -> list[View]:
    """An array's one column, or the several of a record batch or table."""
    if hasattr(array, "__arrow_c_array__"):
        owner = array.__arrow_c_array__()
        schema = _Schema.from_address(capsule_pointer(owner[0], b"arrow_schema"))
        data = _Array.from_address(capsule_pointer(owner[1], b"arrow_array"))
    else:
        owner = _Chunk(name, array.__arrow_c_stream__())
        schema, data = owner.schema, owner.data
    if schema.format != b"+s":
        return [_column(name, owner, schema, data, 0, data.length)]
    if data.null_count and data.buffers[0]:
        raise InvalidArgument(
            f"{name} is a struct array with null rows; pass its flatten() as a tuple"
        )
    return [
        _column(name, owner, *_child(schema, data, at), data.offset, data.length)
        for at in range(schema.child_count)
    ]


def _child(schema: _Schema, data: _Array, at: int) -> tuple[_Schema, _Array]:
    # A stream of no chunks leaves its array as zeros, which serves as each of its children too.
    child = _Array.from_address(data.children[at]) if data.children else data
    return _Schema.from_address(schema.children[at]), child


def _column(name: str, owner: Any, schema: _Schema, data: _Array, skipped: int, rows: int) -> View:
    form, first = schema.format.decode(), skipped + data.offset
    if schema.dictionary:
        raise InvalidArgument(f"{name} is dictionary-encoded; pass its indices, or decode it")
    address = data.buffers[1] if data.buffer_count > 1 else 0
    if form == "b":
        view = View(owner, address, "bool", (rows,), first_bit=first)
    elif form in _NUMBERS or form.startswith(("ts", "tD")):
        view = View(owner, address, _NUMBERS.get(form, "int64"), (rows,))
    elif fixed := re.fullmatch(r"w:(\d+)|d:\d+,-?\d+(?:,(\d+))?", form):
        view = View(owner, address, "uint8", (rows, int(fixed[1] or int(fixed[2] or 128) // 8)))
    elif form.startswith("+w:"):
        size = int(form[3:])
        view = _column(name, owner, *_child(schema, data, 0), first * size, rows * size)
        if view.validity or view.first_bit is not None:
            raise InvalidArgument(f"{name} has lists of nulls or booleans; pass lists of numbers")
        view = View(owner, view.address, view.dtype, (rows, size, *view.shape[1:]))
    else:
        raise InvalidArgument(f"{name} has the Arrow format {form!r}; pass a type of fixed width")
    if not form.startswith(("b", "+w:")):
        view.address += first * view.row_bytes
    if data.null_count and data.buffers[0]:
        view.validity = View(owner, data.buffers[0], "bool", (rows,), first_bit=first)
    return view
