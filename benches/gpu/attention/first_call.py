"""What a process's first call takes beyond its second: with empty caches, and then from the disk."""

import functools
import os
import subprocess
import sys
import tempfile

import hashaccel as ha

from ..contest import Cases, Contender, Contest, Entry, Setup
from ..outcome import Figure, Target
from ..stream import in_turn
from .cases import square
from .ours import Attention
from .problem import Problem, Sizes

# Ours, and those of NVIDIA's and Mesa's drivers.
_CACHES = [
    "HASHACCEL_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "__GL_SHADER_DISK_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
]


def measure(device: str, length: int, heads: int, kv_heads: int) -> None:
    """Prints the seconds, for causal attention and its plan."""
    ours = Attention(ha.Device(device), Problem(Sizes(length, length, heads, kv_heads), True))
    call = Contender(in_turn([ours.make_plan, ours.attend]), ours.stream.wait, ours.check)
    first, second = call.seconds(), call.seconds()
    call.check()
    print(max(first - second, 0))


@functools.cache
def _in_two_processes(device: str, sizes: Sizes) -> list[Figure]:
    arguments = device, sizes.keys, sizes.heads, sizes.kv_heads
    command = [sys.executable, "-c", f"from {__name__} import measure; measure(*{arguments!r})"]
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | dict.fromkeys(_CACHES, folder)
        return [Figure(float(subprocess.check_output(command, env=environment))) for _ in range(2)]


def _case(is_cached: bool, limit: float, setup: Setup) -> Contest:
    def figure(device: str) -> Figure:
        return _in_two_processes(device, square(setup))[is_cached]

    entries: dict[str, Entry] = {name: functools.partial(figure, name) for name in setup.devices}
    return Contest(entries, [Target(name, seconds=limit) for name in entries])


CASES: Cases = {
    "first call: cold": functools.partial(_case, False, 3),
    "first call: from the disk cache": functools.partial(_case, True, 0.05),
}
