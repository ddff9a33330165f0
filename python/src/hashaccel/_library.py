"""The C library and its errors. Each call releases the GIL."""

import ctypes
import operator
import sys
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn, SupportsIndex, TypeVar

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


class Owner:
    """Has a handle of the library's, which a copy would share."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"hashaccel's {type(self).__name__} cannot be copied or pickled; a table can be saved and loaded"
        )


def _load() -> SimpleNamespace:
    # A build from source can reach these, and the native module would crash in them.
    if sys.implementation.name != "cpython" or "t" in sys.abiflags:
        raise ImportError("hashaccel needs CPython, in a build that is not free-threaded")
    library = ctypes.CDLL(str(Path(__file__).parent / "lib/libhashaccel.so"))
    functions = {name: getattr(library, f"hashaccel_{name}") for name in abi.FUNCTIONS}
    for name, (result, *arguments) in abi.FUNCTIONS.items():
        functions[name].restype, functions[name].argtypes = result, arguments
    return SimpleNamespace(**functions)


lib = _load()

Code = TypeVar("Code")


def version() -> str:
    return str(lib.version().decode())


def check(status: int) -> None:
    if status:
        raise _ERRORS.get(status, Error)(lib.last_error().decode(errors="replace"))


def integer(name: str, value: SupportsIndex, least: int = 0, most: int = 2**64 - 1) -> int:
    """ctypes would wrap a number that does not fit its field."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidArgument(f"{name} is {value!r}; pass an integer") from None
    if not least <= number <= most:
        raise InvalidArgument(f"{name} is {number}; it must be from {least} to {most}")
    return number


def choice(name: str, value: str, codes: Mapping[str, Code]) -> Code:
    if not isinstance(value, str) or value not in codes:
        raise InvalidArgument(f"{name} is {value!r}; pass one of {', '.join(map(repr, codes))}")
    return codes[value]


def text(name: str, value: bytes) -> bytes:
    """C would stop reading at a zero byte."""
    if b"\0" in value:
        raise InvalidArgument(f"{name} has a zero byte")
    return value
