"""Watching what the package passes to the library."""

import ctypes

from hashaccel._library import lib


def spy(monkeypatch, name, structs):
    """A list of a C function's calls from now on. Each has a copy of the `structs`, given by position."""
    function, calls = getattr(lib, name), []

    @ctypes.CFUNCTYPE(function.restype, *function.argtypes)
    def record(*given):
        calls.append(
            [kind.from_buffer_copy(kind.from_address(given[at])) for at, kind in structs.items()]
        )
        return function(*given)

    monkeypatch.setattr(lib, name, record)
    return calls
