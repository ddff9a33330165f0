"""The card's limits: random accesses out of its cache and in it, and copies."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .. import native
from ..contest import (
    HOME,
    Cases,
    Contender,
    Contest,
    Setup,
    require_cuda,
    require_equal,
    wait_at_home,
)
from .keys import numbers, scattered
from .library import Library, architecture

ACCESSES, GIB, CACHED = 2**27, 2**30, 2**24


def _of_the_card(count: int, entry: Callable[[Setup, int], Contender], setup: Setup) -> Contest:
    count = setup.scaled(count // 1024) * 1024
    return Contest({"the card": partial(entry, setup, count)}, [], count)


def _ready(setup: Setup, span: int, dtype: torch.dtype) -> tuple[Library, Tensor, Tensor]:
    """The kernels, their memory, and the word that they set on reading what was never written."""
    library = Library(native.limits_library(setup.peers, architecture()))
    memory = torch.ones(span // dtype.itemsize, dtype=dtype, device=HOME)
    return library, memory, memory.new_zeros((), dtype=torch.int32)


def _reads(span: int, width: int, setup: Setup, count: int) -> Contender:
    library, memory, wrong = _ready(setup, span, torch.int32)
    run = library.prepare("random_reads", memory, span, width, count, wrong)
    return Contender(run, wait_at_home, lambda: require_equal("a wrong read", wrong, 0))


def _swaps(span: int, setup: Setup, count: int) -> Contender:
    library, memory, wrong = _ready(setup, span, torch.int64)

    def check() -> None:
        places = scattered(numbers(0, count)) * len(memory) >> 32
        require_equal("a wrong read", wrong, 0)
        require_equal("the words", memory, torch.zeros_like(memory).index_fill_(0, places, 1))

    run = library.prepare("random_swaps", memory, span, count, wrong)
    return Contender(run, wait_at_home, check, memory.zero_)


def _copy(place: Callable[[Tensor], Tensor], _: Setup, count: int) -> Contender:
    require_cuda()
    source = place(torch.randint(256, (count,), dtype=torch.uint8, device=HOME))
    copy = torch.zeros_like(source, device=HOME)
    check = partial(require_equal, "the copy", copy, source)
    return Contender(lambda: copy.copy_(source, non_blocking=True), wait_at_home, check)


CASES: Cases = {
    **{
        f"limit: random {name} in {where}": partial(_of_the_card, ACCESSES, entry)
        for where, span in (("1 GiB", GIB), ("16 MiB", CACHED))
        for name, entry in (
            *((f"{width}-byte reads", partial(_reads, span, width)) for width in (16, 32, 64, 128)),
            ("compare-and-swap", partial(_swaps, span)),
        )
    },
    **{
        f"limit: bytes copied {name}": partial(_of_the_card, GIB, partial(_copy, place))
        for name, place in (
            ("within the card", lambda tensor: tensor),
            ("from pageable memory", lambda tensor: tensor.cpu()),
            ("from pinned memory", lambda tensor: tensor.cpu().pin_memory()),
        )
    },
}
