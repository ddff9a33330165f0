"""Who takes part in a case, and what our side must reach."""

import functools
from collections.abc import Callable

import hashaccel as ha

from ..contest import Contender, Contest, Entry, Setup
from ..outcome import Target
from . import cuco
from .ours import Ours
from .table import Shape, Table

VULKAN_TO_CUDA = 0.8


def against(
    setup: Setup,
    rows: int,
    ours: Callable[[ha.Device], Contender],
    peer: tuple[str, Entry],
    ratio: float | None,
) -> Contest:
    """CUDA is held to the peer, and Vulkan to the best of our CUDA. The peer is readied last."""
    entries: dict[str, Entry] = {
        name: functools.partial(ours, device) for name, device in setup.devices.items()
    }
    cuda = tuple(name for name in entries if name.startswith("cuda"))
    targets = [
        Target(name, cuda, ratio and VULKAN_TO_CUDA)
        if name.startswith("vulkan") and cuda
        else Target(name, peer[:1], ratio if name in cuda else None)
        for name in entries
    ]
    return Contest(entries | dict([peer]), targets, rows)


def against_cuco(
    setup: Setup,
    rows: int,
    shape: Shape,
    enter: Callable[[Table], Contender],
    ratio: float | None,
    for_sums: bool = False,
) -> Contest:
    peer = cuco.NAME, functools.partial(cuco.at_its_best, setup, shape, enter, for_sums)
    return against(setup, rows, lambda device: enter(Ours(device, shape)), peer, ratio)
