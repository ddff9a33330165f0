"""The keys and mask of a batch."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _abi as abi
from . import _arrow
from ._call import Array, Call, dtype_name
from ._device import Device
from ._kinds import Arrow
from ._library import InvalidArgument, integer, sized
from ._view import TYPES, View, known_type

Keys = Any
"""An array with a key per row, a tuple of such arrays as columns, or an Arrow record batch."""


class Layout(NamedTuple):
    """The type of a key, a value or a column: `length` numbers."""

    dtype: str
    length: int
    bytes: int

    @staticmethod
    def of(name: str, given: Any) -> "Layout":
        dtype, length = given if isinstance(given, tuple) and len(given) == 2 else (given, 1)
        dtype = known_type(name, dtype_name(dtype))
        length = integer(f"the length of {name}", length, 1, 256)
        return Layout(dtype, length, length * TYPES[dtype][1])

    def shape(self, rows: int) -> tuple[int, ...]:
        return (rows,) if self.length == 1 else (rows, self.length)

    def public(self) -> str | tuple[str, int]:
        return self.dtype if self.length == 1 else (self.dtype, self.length)

    def require(self, name: str, view: View) -> None:
        if (
            view.dtype != self.dtype
            or not view.shape
            or (view.row_bytes != self.bytes and view.shape != (0,))
        ):
            rows = "(rows,)" if self.length == 1 else f"(rows, {self.length})"
            raise InvalidArgument(
                f"{name} is {view.dtype} of shape {view.shape}; pass {self.dtype} of shape {rows}"
            )


class Batch(Call):
    """A call on rows. `dtypes` are those of columns that come as lists; the last serves for the rest."""

    def __init__(
        self,
        keys: Keys,
        mask: Array,
        device: Device | str | None,
        dtypes: Sequence[str | None] = (None,),
    ) -> None:
        if isinstance(keys, tuple):
            Call.__init__(self, keys[0] if keys else None, device)
            self.columns = [
                self.view(f"key column {at}", column, dtypes[min(at, len(dtypes) - 1)])
                for at, column in enumerate(keys)
            ]
        else:
            Call.__init__(self, keys, device)
            if isinstance(self.kind, Arrow):
                self.columns = [
                    self.add("keys", view, self.kind) for view in _arrow.columns_of("keys", keys)
                ]
            else:
                self.columns = [self.view("keys", keys, dtypes[0])]
        self.rows = sized(abi.rows)
        if not self.columns:
            raise InvalidArgument("keys has no columns; pass at least one")
        for view in self.columns:
            if not view.shape:
                raise InvalidArgument(
                    "keys is a scalar, or a tuple of them; pass an array or list with a key to a row"
                )
            if view.first_bit is not None:
                raise InvalidArgument("keys has Arrow booleans; pass them cast to uint8")
        first = self.columns[0]
        self.count = first.shape[0]
        if len(self.columns) == 1 and first.validity is None:
            self.point(self.rows.keys, first)
            self.rows.key_bytes = first.row_bytes
        else:
            self._columns = (abi.column * len(self.columns))(*map(self._column, self.columns))
            self.rows.columns = ctypes.addressof(self._columns)
            self.rows.column_count = len(self.columns)
        if mask is not None:
            self._mask(self.view("mask", mask, "bool"))

    def _column(self, view: View) -> abi.column:
        column = abi.column(field_bytes=view.row_bytes)
        self.point(column.data, view)
        if view.validity:
            self.point(column.validity, view.validity)
            column.validity_first_bit = view.validity.first_bit or 0
            column.flags = abi.COLUMN_VALIDITY_BYTES if view.validity.first_bit is None else 0
        return column

    def _mask(self, view: View) -> None:
        if view.dtype not in ("bool", "uint8") or view.shape != (self.count,) or view.validity:
            raise InvalidArgument(
                f"mask is {view.dtype} of shape {view.shape}; pass bool of shape ({self.count},), with no nulls"
            )
        self.point(self.rows.mask, view)
        if view.first_bit is not None:
            self.rows.flags, self.rows.mask_first_bit = abi.ROWS_BITMAP, view.first_bit

    def flags(self, array: abi.array) -> Array:
        return self.output(array, (self.count,), "bool")
