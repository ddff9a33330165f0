"""The C library, its errors and its handles. ctypes releases the GIL for each call."""

import ctypes
import operator
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn, Self, SupportsIndex, TypeVar

from . import _abi as abi


class Error(Exception):
    """Any failure. The message says what to do about it."""


class InvalidArgument(Error, ValueError):
    """An argument is not allowed. Nothing has changed."""


class Unsupported(Error):
    """The device, or this release, lacks the feature or is past one of its limits."""


class OutOfMemory(Error, MemoryError):
    """An allocation failed. Every table still holds what it held."""


class TableFull(Error):
    """A fixed table refused some rows.

    `refused` marks them, and `outputs` has all that the call wrote. Both are None if the rows were on a
    GPU, since the error then comes from a later wait; use `insert_with` for those.
    """

    refused: Any = None
    outputs: Any = None


class DeviceUnavailable(Error):
    """The device, its driver or its plugin is absent or could not be opened."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class DamagedSnapshot(Error):
    """A file is not a snapshot, or not as it was saved."""


_ERRORS = {
    abi.INVALID_ARGUMENT: InvalidArgument,
    abi.UNSUPPORTED: Unsupported,
    abi.OUT_OF_MEMORY: OutOfMemory,
    abi.TABLE_FULL: TableFull,
    abi.UNAVAILABLE: DeviceUnavailable,
    abi.IO: FileError,
    abi.DAMAGED: DamagedSnapshot,
}


def _load() -> SimpleNamespace:
    library = ctypes.CDLL(str(Path(__file__).parent / "lib/libhashaccel.so"))
    functions = {name: getattr(library, f"hashaccel_{name}") for name in abi.FUNCTIONS}
    for name, (result, *arguments) in abi.FUNCTIONS.items():
        functions[name].restype, functions[name].argtypes = result, arguments
    return SimpleNamespace(**functions)


lib = _load()

Struct = TypeVar("Struct", bound=ctypes.Structure)


def version() -> str:
    return str(lib.version().decode())


def check(status: int) -> None:
    if status:
        raise _ERRORS.get(status, Error)(lib.last_error().decode(errors="replace"))


def sized(struct: type[Struct]) -> Struct:
    """A struct with its size set, and the defaults for the rest."""
    return struct(ctypes.sizeof(struct))


def integer(name: str, value: SupportsIndex, least: int = 0, most: int = 2**64 - 1) -> int:
    """ctypes would wrap a number that does not fit its field."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidArgument(f"{name} is {value!r}; pass an integer") from None
    if not least <= number <= most:
        raise InvalidArgument(f"{name} is {number}; it must be from {least} to {most}")
    return number


def choice(name: str, value: str, codes: Mapping[str, int]) -> int:
    if not isinstance(value, str) or value not in codes:
        raise InvalidArgument(f"{name} is {value!r}; pass one of {', '.join(map(repr, codes))}")
    return codes[value]


def text(name: str, value: bytes) -> bytes:
    """C would stop reading at a zero byte."""
    if b"\0" in value:
        raise InvalidArgument(f"{name} has a zero byte")
    return value


class Handle:
    """Owns what `create` makes through its last argument, and is passed to C as it is."""

    keeps: object = None
    """What must outlive it."""

    def __init__(self, create: Any, destroy: Any, *arguments: Any) -> None:
        self._as_parameter_, self._destroy = ctypes.c_void_p(), destroy
        check(create(*arguments, ctypes.byref(self._as_parameter_)))
        self.address = self._as_parameter_.value

    def __del__(self) -> None:
        self._destroy(self._as_parameter_)

    def __copy__(self) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "hashaccel's objects cannot be copied or pickled; a table can be saved and loaded"
        )
