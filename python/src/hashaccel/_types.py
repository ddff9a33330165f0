"""The types of arrays, keys and values."""

from typing import Any, NamedTuple

import numpy as np

from ._library import InvalidArgument, integer
from ._native import TYPES, View

Array = Any
"""An array of NumPy, PyTorch, JAX or CuPy; for tables also of Arrow; or a list."""

Keys = Any
"""An array with a key per row, a tuple of such arrays as columns, or an Arrow record batch."""

Shape = tuple[int, ...]

NAMES = {code: name for name, (code, _) in TYPES.items()}


class _NumPyNames(dict[np.dtype[Any], str]):
    """Each type's name. NumPy takes microseconds to give one."""

    def __missing__(self, dtype: np.dtype[Any]) -> str:
        name = dtype.name if dtype.isnative else dtype.str
        return self.setdefault(dtype, name) if name in TYPES else name


NUMPY_TYPES = {name: np.dtype(name) for name in TYPES if name != "bfloat16"}
NUMPY_NAMES = _NumPyNames({dtype: name for name, dtype in NUMPY_TYPES.items()})


def dtype_name(dtype: Any) -> str:
    """The name of a type of NumPy, PyTorch or JAX."""
    if isinstance(dtype, str) and dtype in TYPES:
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        # NumPy would take None for float64.
        return "None" if dtype is None else NUMPY_NAMES[np.dtype(dtype)]
    except (TypeError, ValueError):
        return repr(dtype)


def known_type(name: str, given: Any) -> str:
    if (dtype := dtype_name(given)) not in TYPES:
        raise InvalidArgument(f"{name} has the type {dtype}; pass one of {', '.join(TYPES)}")
    return dtype


class Layout(NamedTuple):
    """The type of a key, a value or a column: `length` numbers."""

    dtype: str
    length: int
    bytes: int

    @staticmethod
    def of(name: str, given: Any) -> "Layout":
        dtype, length = given if isinstance(given, tuple) and len(given) == 2 else (given, 1)
        dtype = known_type(name, dtype)
        length = integer(f"the length of {name}", length, 1, 256)
        return Layout(dtype, length, length * TYPES[dtype][1])

    def shape(self, rows: int) -> Shape:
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
