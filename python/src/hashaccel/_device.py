"""Devices, and the streams that calls run on."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import _abi as abi
from ._library import InvalidArgument, Owner, check, integer, lib, text
from ._native import Handle, sized

_KINDS = {abi.DEVICE_CPU: "cpu", abi.DEVICE_GPU: "gpu", abi.DEVICE_SOFTWARE_GPU: "software gpu"}

_PER_THREAD_STREAM = 2

# Each device's borrowed streams, shared so that any Device's `wait` covers them.
_borrowed: dict[str, dict[tuple[int, int], Handle]] = {}


@dataclass(frozen=True)
class ScratchUsage:
    """A device's scratch in bytes: each stream's cap, and the sums over its streams."""

    cap: int | None
    held: int
    peak: int


def _scratch_of(stream: Handle | int) -> abi.scratch_usage:
    usage = sized(abi.scratch_usage)
    check(lib.stream_get_scratch_usage(stream, ctypes.byref(usage)))
    return usage


class Device(Owner):
    """An open device, such as `Device("vulkan")`. Wherever one is taken, so is its name."""

    name: str
    """Such as "vulkan:0"."""
    label: str
    """Its hardware and driver, for people."""
    kind: str
    """One of "cpu", "gpu" and "software gpu"."""
    memory: int
    """Its bytes, or 0 if that is unknown."""
    plugin: Path
    """The file that its backend came from."""

    def __init__(self, name: str = "auto") -> None:
        if not isinstance(name, str):
            raise InvalidArgument(
                f'device is {name!r}; pass a Device, or a name such as "cpu" or "cuda:0"'
            )
        if name.startswith(("auto", "cuda")):
            _prepare_cuda()
        self._handle = Handle(lib.device_open, lib.device_destroy, text("device", name.encode()))
        info = sized(abi.device_info)
        check(lib.device_get_info(self._handle, ctypes.byref(info)))
        self.name, self.label = info.name.decode(), info.label.decode()
        self.kind, self.memory = _KINDS.get(info.kind, "gpu"), info.memory
        self.plugin = Path(os.fsdecode(info.plugin))
        self._stream: int = lib.device_stream(self._handle)
        self._borrowed = _borrowed.setdefault(self.name, {})
        # Threads that race each add one, and all use the first.
        self._buffers: list[Handle] = []

    def wait(self) -> None:
        """Waits for the calls on GPU arrays, and raises any fault that they met, such as TableFull."""
        check(lib.stream_wait(self._stream))
        for stream in list(self._borrowed.values()):
            check(lib.stream_wait(stream))

    def set_scratch_cap(self, size: int | None) -> None:
        """Limits the bytes that calls on each stream work in, and starts the peak afresh.

        A call that is short takes a slower path with the same results, or raises OutOfMemory.
        """
        cap = abi.NO_SCRATCH_CAP if size is None else integer("size", size)
        for stream in self._streams():
            check(lib.stream_set_scratch_cap(stream, cap))

    def scratch_usage(self) -> ScratchUsage:
        """The cap, the scratch that is held, and the most that was since the cap was set."""
        each = [_scratch_of(stream) for stream in self._streams()]
        cap = None if each[0].cap == abi.NO_SCRATCH_CAP else each[0].cap
        return ScratchUsage(cap, sum(it.held for it in each), sum(it.peak for it in each))

    def _streams(self) -> list[Handle | int]:
        return [self._stream, *self._borrowed.values()]

    def _borrow(self, cuda_stream: int, owner: object) -> Handle:
        """The caller's CUDA stream. It has scratch and faults of its own, so it is kept alive."""
        key = cuda_stream, threading.get_ident() if cuda_stream == _PER_THREAD_STREAM else 0
        if key not in self._borrowed:
            stream = Handle(lib.stream_wrap_cuda, lib.stream_destroy, self._handle, cuda_stream)
            stream.keeps = owner
            check(lib.stream_set_scratch_cap(stream, _scratch_of(self._stream).cap))
            self._borrowed.setdefault(key, stream)
        return self._borrowed[key]

    # Not a cached_property, whose lock in Python 3.11 a forked child could inherit held.
    @property
    def _memory(self) -> Handle:
        """All of its memory as one buffer, in which an array's offset is its address."""
        if not self._buffers:
            self._buffers.append(
                Handle(lib.buffer_wrap, lib.buffer_destroy, self._stream, 0, 2**63 - 1)
            )
        return self._buffers[0]

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


_opened: dict[str, Device] = {}


def _forget_gpus() -> None:
    """A forked child cannot use its parent's, so there "auto" must choose again."""
    for name in [name for name, device in _opened.items() if device.kind != "cpu"]:
        del _opened[name]


os.register_at_fork(after_in_child=_forget_gpus)


def device_of(device: "Device | str") -> Device:
    if isinstance(device, Device):
        return device
    if type(device) is str and (known := _opened.get(device)):
        return known
    # PyTorch's devices print as our names.
    name = str(device) if type(device).__module__ == "torch" else device
    if not isinstance(name, str) or name not in _opened:
        opened = Device(name)
        _opened.setdefault(name, opened)
    return _opened[name]


def devices() -> list[Device]:
    """Every device that opens."""
    return [device_of(name) for name, reason in _listing() if reason is None]


def absent_devices() -> dict[str, str]:
    """Each backend or device that does not open, with the reason and what to install."""
    return {name: reason for name, reason in _listing() if reason is not None}


def add_plugin_folder(folder: str | os.PathLike[str]) -> None:
    """Looks there first for plugins. Devices opened from now on share nothing with earlier ones."""
    check(lib.add_plugin_folder(text("folder", os.fsencode(folder))))
    _opened.clear()
    _borrowed.clear()


def _listing() -> Iterator[tuple[str, str | None]]:
    _prepare_cuda()
    listing, info = Handle(lib.device_list_create, lib.device_list_destroy), sized(abi.device_info)
    for index in range(lib.device_list_length(listing)):
        check(lib.device_list_get(listing, index, ctypes.byref(info)))
        yield info.name.decode(), info.reason and info.reason.decode()


@functools.cache
def _prepare_cuda() -> None:
    """Loads PyPI's NVRTC, which is not on the loader's path, so that the backend finds it by name."""
    if "HASHACCEL_NVRTC" in os.environ or not any(map(_loads, ("libcuda.so.1", "libcuda.so"))):
        return
    for folder in filter(os.path.isabs, sys.path):
        for file in Path(folder).glob("nvidia/*/lib/libnvrtc.so.1[23]"):
            _loads(str(file))


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
