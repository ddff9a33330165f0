"""A table's calls on plain arrays, prepared once so that a small batch costs little more than in C."""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import _abi as abi
from ._call import Array
from ._keys import Layout
from ._kinds import NUMPY, kind_of
from ._library import Handle, TableFull, check


class Inserted(NamedTuple):
    """Every output of an insert, with an element per row. One that does not apply is None."""

    new: Array
    ids: Array
    refused: Array
    """For a fixed table: whether it had no room for the row's key."""
    won: Array
    """For "min" and "max": the first row with the final value of each key that is new or improved."""


Fields = dict[str, Layout]
"""Outputs, in their order in the C struct."""

FLAG, ID = Layout.of("a flag", "bool"), Layout.of("an id", "int64")


class Shortcut:
    """Takes contiguous host arrays of NumPy or PyTorch, of just the right type and shape.

    Anything else takes the general path, which also says what is wrong with an argument.
    """

    def __init__(
        self,
        function: Any,
        stream: int,
        table: Handle,
        key: Layout,
        value: Layout | None,
        outputs: Fields,
    ) -> None:
        self._function, self._stream, self._table = function, stream, table
        self._keys, self._outputs = _form(key), outputs
        self._values = _form(value)
        self._pack_outputs = _packer(abi.row_outputs, outputs)
        self._by_class: dict[type, Any] = {}

    def _prepare(self, keys: Array) -> Any:
        """How to read and make arrays of this one's kind."""
        kind = kind_of(keys) or NUMPY
        forms = map(_form, self._outputs.values())
        outputs = [(kind.plain_maker(dtype), tail, size) for dtype, tail, size in forms]
        return self._by_class.setdefault(type(keys), (kind.plain_type, kind.plain_address, outputs))

    def run(self, keys: Array, values: Array, mask: Array, *options: Any) -> list[Array] | None:
        """The outputs; or None, having done nothing."""
        plain_type, address, outputs = self._by_class.get(type(keys)) or self._prepare(keys)
        dtype, tail, key_bytes = self._keys
        if plain_type(keys) != dtype or not (shape := keys.shape) or not (rows := shape[0]):
            return None
        flat, values_at, value_bytes, mask_at = (rows,), 0, 0, 0
        if shape != flat + tail:
            return None
        if values is not None:
            dtype, tail, value_bytes = self._values
            if plain_type(values) != dtype or values.shape != flat + tail:
                return None
            values_at = address(values)
        if mask is not None:
            if plain_type(mask) != "bool" or mask.shape != flat:
                return None
            mask_at = address(mask)
        batch = _pack_rows(
            address(keys),
            rows * key_bytes,
            values_at,
            rows * value_bytes,
            mask_at,
            mask_at and rows,
        )
        made: list[Array] = []
        spans: list[int] = []
        for make, tail, size in outputs:
            made.append(array := make(flat + tail))
            spans += address(array), rows * size
        results = self._pack_outputs(*spans)
        if status := self._function(self._stream, self._table.address, batch, *options, results):
            try:
                check(status)
            except TableFull as full:
                full.outputs = self.inserted(made)
                full.refused = full.outputs.refused
                raise
        return made

    def inserted(self, made: list[Array]) -> Inserted:
        named = dict(zip(self._outputs, made, strict=True))
        return Inserted(made[0], named.get("ids"), named.get("refused"), None)


def _form(layout: Layout | None) -> tuple[str, tuple[int, ...], int]:
    """An array's type, and the shape and bytes of a row."""
    return (layout.dtype, layout.shape(0)[1:], layout.bytes) if layout else ("", (), 0)


def _packer(kind: Any, fields: Iterable[str]) -> Callable[..., bytes]:
    """What makes a struct's bytes, given each of these arrays' address and length."""
    form, end, size = "=Q", 8, ctypes.sizeof(kind)
    for field in fields:
        for part in (abi.array.host, abi.array.bytes):
            start = getattr(kind, field).offset + part.offset
            form, end = f"{form}{start - end}xQ", start + 8
    return functools.partial(struct.Struct(f"{form}{size - end}x").pack, size)


_pack_rows = _packer(abi.rows, ("keys", "values", "mask"))
