"""Calls into the libraries that are built from the CUDA files here."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from ..contest import require_cuda


def architecture() -> str:
    require_cuda()
    return "sm_{}{}".format(*torch.cuda.get_device_capability())


class Library:
    """Each argument is a 64-bit number or a pointer, for which a tensor stands."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))

    def prepare(self, name: str, *arguments: Tensor | int) -> Callable[[], None]:
        function = getattr(self._library, name)
        function.restype, function.argtypes = ctypes.c_char_p, [ctypes.c_uint64] * len(arguments)
        words = [each.data_ptr() if isinstance(each, Tensor) else each for each in arguments]

        def call(_alive: object = arguments) -> None:
            if message := function(*words):
                raise RuntimeError(f"{name}: {message.decode()}")

        return call

    def ask(self, name: str, *arguments: int) -> int:
        """What a function writes through one more argument."""
        answer = ctypes.c_uint64()
        self.prepare(name, *arguments, ctypes.addressof(answer))()
        return answer.value
