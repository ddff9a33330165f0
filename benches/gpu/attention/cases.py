"""The cases, and their targets."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..contest import HOME, Cases, Contest, Entry, Setup
from ..outcome import Target
from . import ours, peers
from .problem import Problem, Sizes

LENGTH, DECODE_KEYS, BLOCK, PAGE = 8192, 131_072, 128, 16
DOCUMENT_STARTS = [700, 1000, 2900, 3300, 4800, 5000, 7100]

# The other paths' targets, against FlashAttention-2, on the dense and causal cases.
MMA, VULKAN = 0.85, 0.6


def square(setup: Setup, length: int = LENGTH) -> Sizes:
    """Shrinking takes both the length and the heads."""
    length = setup.scaled(length // PAGE, 3) * PAGE
    kv_heads = setup.scaled(8, 2)
    return Sizes(length, length, setup.scaled(4, 2) * kv_heads, kv_heads)


def _per_key(sizes: Sizes) -> Tensor:
    """Normally distributed, with no ties."""
    ranks = torch.rand(1, sizes.kv_heads, 1, sizes.keys, device=HOME).argsort()
    quantiles: Tensor = torch.special.ndtri((ranks + 0.5) / sizes.keys)
    return quantiles


def _full_bias(sizes: Sizes) -> Problem:
    return Problem(sizes, causal=True, bias=sizes.random(1, sizes.heads, sizes.queries, sizes.keys))


def _documents(sizes: Sizes) -> Problem:
    starts = torch.tensor(DOCUMENT_STARTS, device=HOME) * sizes.keys // LENGTH
    document = torch.bucketize(torch.arange(sizes.keys, device=HOME), starts, right=True)
    return Problem(sizes, keep=(document[:, None] == document).tril()[None, None])


def _blocks(share: float, sizes: Sizes) -> Problem:
    """Random blocks, and those of the diagonal."""
    side = min(BLOCK, sizes.keys // 4)
    block = torch.arange(sizes.keys, device=HOME) // side
    count = int(block[-1]) + 1
    chosen = torch.rand(1, sizes.kv_heads, count, count, device=HOME) < share
    chosen |= torch.eye(count, dtype=torch.bool, device=HOME)
    keep = chosen[:, :, block[:, None], block].contiguous()
    return Problem(sizes, keep=keep, bias=_per_key(sizes).to(sizes.dtype))


def _top(one_in: int, sizes: Sizes) -> Problem:
    by, is_decode = _per_key(sizes), sizes.queries == 1
    top, bias = (max(sizes.keys // one_in, 2), by), by.to(sizes.dtype)
    return Problem(sizes, causal=not is_decode, bias=bias, top=top)


def _decode(setup: Setup) -> Sizes:
    return replace(square(setup, DECODE_KEYS), queries=1)


def _causal(sizes: Sizes) -> Problem:
    return Problem(sizes, causal=True)


def _contest(
    make: Callable[[Sizes], Problem],
    ratio: float | None,
    setup: Setup,
    sizes: Callable[[Setup], Sizes] = square,
    holds_other_paths: bool = False,
) -> Contest:
    problem = make(sizes(setup))
    entries: dict[str, Entry] = {
        name: partial(ours.enter, problem, device) for name, device in setup.devices.items()
    }
    others = peers.entries(setup, problem)
    rivals = tuple(name for name in others if name != peers.FLASH_4)
    targets = []
    for name in entries:
        is_vulkan, is_mma = name.startswith("vulkan"), "attention=mma" in name
        if holds_other_paths and (is_vulkan or is_mma):
            targets.append(Target(name, (peers.FLASH_2,), VULKAN if is_vulkan else MMA))
        elif name.startswith("cuda") and not is_mma and ratio:
            targets.append(Target(name, rivals, ratio))
            if peers.FLASH_4 in others:
                targets.append(Target(name, (peers.FLASH_4,), 1))
        else:
            targets.append(Target(name, rivals))
    is_charted = sizes is square and problem.timed == "forward"
    return Contest(entries | others, targets, kept=problem.kept if is_charted else None)


_OTHER_SHAPES: dict[str, Callable[[Setup], Sizes]] = {
    "head size 64": lambda setup: replace(square(setup), features=64),
    "head size 256": lambda setup: replace(square(setup), features=256),
    "float16": lambda setup: replace(square(setup), dtype=torch.float16),
    "16 of length 1024": lambda setup: replace(square(setup, 1024), batch=setup.scaled(16, 2)),
}

CASES: Cases = {
    "forward: dense": partial(_contest, Problem, 1, holds_other_paths=True),
    "forward: causal": partial(_contest, _causal, 1, holds_other_paths=True),
    "forward: causal, a full bias": partial(_contest, _full_bias, 1.25),
    "forward: documents": partial(_contest, _documents, 1.5),
    "forward: a quarter of the blocks": partial(_contest, partial(_blocks, 0.25), 1.4),
    "forward: causal top-2048": partial(_contest, partial(_top, 4), 3),
    "with selection and plan: causal top-2048": partial(
        _contest, lambda sizes: replace(_top(4, sizes), timed="plan and forward"), 15
    ),
    "decode: every key": partial(_contest, Problem, 0.95, sizes=_decode),
    "decode: every key, in pages": partial(
        _contest, partial(Problem, page_size=PAGE), None, sizes=_decode
    ),
    "decode: top-2048": partial(
        _contest, lambda sizes: replace(_top(64, sizes), copies=12), 4, sizes=_decode
    ),
    "with backward: causal": partial(
        _contest, partial(Problem, causal=True, timed="both ways"), 0.9
    ),
    "with backward: documents": partial(
        _contest, lambda sizes: replace(_documents(sizes), timed="both ways"), 1.5
    ),
    "plan alone: documents": partial(
        _contest, lambda sizes: replace(_documents(sizes), timed="plan"), 2
    ),
    **{
        f"shape: {shape}, {mask}": partial(_contest, make, 0.85, sizes=sizes)
        for shape, sizes in _OTHER_SHAPES.items()
        for mask, make in (("dense", Problem), ("causal", _causal))
    },
    **{
        f"sweep: {share:.0%} of the blocks": partial(_contest, partial(_blocks, share), None)
        for share in (0.05, 0.5, 0.75)
    },
}
