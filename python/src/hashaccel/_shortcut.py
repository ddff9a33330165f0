"""A table's commonest calls, prepared once so that a small batch costs little more than in C."""

import ctypes
import struct
from typing import Any, NamedTuple

import numpy as np

from . import _abi as abi
from ._call import Array
from ._keys import Layout
from ._kinds import NUMPY_TYPES, address_of
from ._library import Handle, TableFull, check


class Inserted(NamedTuple):
    """Every output of an insert, with an element per row. One that does not apply is None."""

    new: Array
    ids: Array
    refused: Array
    """For a fixed table: whether it had no room for the row's key."""
    won: Array
    """For "min" and "max": the first row with the final value of each key that is new or improved."""


class Shortcut:
    """Takes only contiguous NumPy arrays of just the right type and shape, with no mask."""

    def __init__(
        self,
        function: Any,
        stream: int,
        table: Handle,
        inputs: dict[str, Layout],
        outputs: dict[str, Layout],
    ) -> None:
        """`inputs` and `outputs` name fields of the C structs, in their order there."""
        self._function, self._stream, self._table, self._names = function, stream, table, [*outputs]
        self._applies = all(each.dtype in NUMPY_TYPES for each in (inputs | outputs).values())
        self._inputs = [_numpy_form(layout) for layout in inputs.values()]
        self._outputs = [_numpy_form(layout) for layout in outputs.values()]
        self._rows, self._results = _packer(abi.rows, inputs), _packer(abi.row_outputs, outputs)

    def run(self, arrays: tuple[Array, ...], *options: bytes | None) -> list[Array] | None:
        """The outputs; or None, having done nothing, if the arrays need the general path."""
        if not self._applies:
            return None
        given, rows = [self._rows.size], 0
        for array, (dtype, tail) in zip(arrays, self._inputs):
            if type(array) is not np.ndarray or array.dtype is not dtype:
                return None
            shape = array.shape
            if not shape or shape[1:] != tail or not shape[0] or not array.flags.c_contiguous:
                return None
            rows = rows or shape[0]
            given += address_of(array), array.nbytes
        made, wanted = [], [self._results.size]
        for dtype, tail in self._outputs:
            array = np.empty((rows, *tail) if tail else rows, dtype)
            made.append(array)
            wanted += address_of(array), array.nbytes
        batch, results = self._rows.pack(*given), self._results.pack(*wanted)
        if status := self._function(self._stream, self._table.address, batch, *options, results):
            try:
                check(status)
            except TableFull as full:
                named = dict(zip(self._names, made, strict=True))
                full.refused = named["refused"]
                full.outputs = Inserted(named["is_new"], named.get("ids"), full.refused, None)
                raise
        return made


def _numpy_form(layout: Layout) -> tuple[Any, tuple[int, ...]]:
    return NUMPY_TYPES.get(layout.dtype), layout.shape(0)[1:]


def _packer(kind: Any, fields: dict[str, Layout]) -> struct.Struct:
    """Makes a struct's bytes of its size, and then each of these arrays' address and length."""
    form, end = "=Q", 8
    for field in fields:
        for part in (abi.array.host, abi.array.bytes):
            start = getattr(kind, field).offset + part.offset
            form, end = f"{form}{start - end}xQ", start + 8
    return struct.Struct(f"{form}{ctypes.sizeof(kind) - end}x")
