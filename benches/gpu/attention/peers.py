"""Attention as PyTorch and FlashAttention-4 offer it."""

import importlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from ..contest import HOME, Contender, Entry, Setup, require_cuda, summary, wait_at_home
from ..outcome import Skip
from .problem import Problem

CUDNN, FLASH_2, FLEX, FLASH_4 = "cuDNN", "FlashAttention-2", "FlexAttention", "FlashAttention-4"
ON_CPU = "PyTorch on the CPU"

Plan = Callable[[Tensor | None], Any]
"""Turns a mask of booleans into the peer's own form."""

Attend = Callable[[Tensor, Tensor, Tensor, Any], Tensor]

Peer = Callable[[Problem], tuple[Plan, Attend]]


def entries(setup: Setup, problem: Problem) -> dict[str, Entry]:
    if HOME.type == "cuda":
        # Past a few compilations of one function, PyTorch would run it uncompiled.
        torch.compiler.reset()
    peers: dict[str, Peer] = {
        CUDNN: partial(_fused, SDPBackend.CUDNN_ATTENTION),
        FLEX: partial(_flex, setup.autotune, {}),
        FLASH_4: partial(_flash_4, setup.autotune),
    }
    if problem.is_plain:
        peers[FLASH_2] = partial(_fused, SDPBackend.FLASH_ATTENTION)
    if problem.timed == "plan":
        peers = {FLEX: peers[FLEX]}
    made: dict[str, Entry] = {
        name: partial(_on_cuda, peer, problem) for name, peer in peers.items()
    }
    if HOME.type == "cpu" and problem.timed != "plan":
        made[ON_CPU] = partial(_enter, partial(_fused, SDPBackend.FLASH_ATTENTION), problem)
    return made


def _on_cuda(peer: Peer, problem: Problem) -> Contender:
    require_cuda()
    return _enter(peer, problem)


def _enter(peer: Peer, problem: Problem) -> Contender:
    (plan, attend), backward = peer(problem), problem.timed == "both ways"
    q, k, v = (each.detach().requires_grad_(backward) for each in (problem.q, problem.k, problem.v))
    planned: Any = None
    results: tuple[Tensor, ...] = ()

    def compute() -> None:
        nonlocal results
        out = attend(q, k, v, planned)
        results = out, *(torch.autograd.grad(out, (q, k, v), problem.dout) if backward else ())

    def run() -> None:
        nonlocal planned
        if problem.timed in ("plan", "plan and forward"):
            planned = plan(problem.select())
        if problem.timed != "plan":
            compute()

    def check() -> None:
        if problem.timed == "plan":
            compute()
        problem.check(results)

    mask = problem.mask
    try:
        planned = plan(mask)
        compute()
    except Exception as error:
        raise Skip(f"it refuses the case: {summary(error)}") from error
    return Contender(run, wait_at_home, check)


def _for_each_head(tensor: Tensor, heads: int) -> Tensor:
    shared = heads // tensor.shape[1]
    return tensor if shared in (1, heads) else tensor.repeat_interleave(shared, 1)


def _fused(backend: SDPBackend, problem: Problem) -> tuple[Plan, Attend]:
    """`scaled_dot_product_attention`, which takes a mask and a bias as one array to add."""

    def plan(mask: Tensor | None) -> Tensor | None:
        if problem.is_plain:
            return None
        added = problem.q.new_zeros(()) if problem.bias is None else problem.bias
        added = added if mask is None else torch.where(mask, added, -math.inf)
        return _for_each_head(added, problem.sizes.heads)

    def attend(q: Tensor, k: Tensor, v: Tensor, added: Tensor | None) -> Tensor:
        causal = problem.causal and added is None
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, added, is_causal=causal, enable_gqa=True)

    return plan, attend


def _flex(autotune: bool, options: dict[str, str], problem: Problem) -> tuple[Plan, Attend]:
    mode = "max-autotune-no-cudagraphs" if autotune else None
    flex: Any = torch.compile(flex_attention, dynamic=False, mode=mode)
    blocks_of: Any = torch.compile(create_block_mask, dynamic=False)
    sizes, is_triangle = problem.sizes, problem.keep is None and problem.top is None
    score_mod = None if problem.bias is None else _adding(_reader(problem.bias, sizes.heads))

    def plan(mask: Tensor | None) -> Any:
        if mask is None:
            return None
        keeps = _below_diagonal if is_triangle else _reader(mask, sizes.heads)
        heads = None if mask.shape[1] == 1 else sizes.heads
        return blocks_of(keeps, None, heads, sizes.queries, sizes.keys, device=HOME)

    def attend(q: Tensor, k: Tensor, v: Tensor, blocks: Any) -> Tensor:
        out: Tensor = flex(q, k, v, score_mod, blocks, enable_gqa=True, kernel_options=options)
        return out

    return plan, attend


def _below_diagonal(entry: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return query >= key


def _reader(tensor: Tensor, heads: int) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]:
    """A mask's or bias's element for a pair. Axes of one are dropped outside the kernel."""
    _, own_heads, queries, _ = tensor.shape
    table, shared = tensor.squeeze(), heads // own_heads
    if own_heads == 1:
        return lambda entry, head, query, key: table[query, key]
    if queries == 1:
        return lambda entry, head, query, key: table[head // shared, key]
    return lambda entry, head, query, key: table[head // shared, query, key]


def _adding(bias: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda score, entry, head, query, key: score + bias(entry, head, query, key)


def _flash_4(autotune: bool, problem: Problem) -> tuple[Plan, Attend]:
    """Masks and biases reach it, with block sparsity, through FlexAttention."""
    try:
        flash = importlib.import_module("flash_attn.cute").flash_attn_func
    except (ImportError, OSError) as error:
        raise Skip(f"flash-attn-4 does not import: {summary(error)}") from None
    if not problem.is_plain:
        return _flex(autotune, {"BACKEND": "FLASH"}, problem)

    def attend(q: Tensor, k: Tensor, v: Tensor, _: None) -> Tensor:
        # 0 lets it split the keys, which decoding needs.
        splits = {"num_splits": 0} if problem.sizes.queries == 1 else {}
        out = flash(*(each.transpose(1, 2) for each in (q, k, v)), causal=problem.causal, **splits)
        return torch.transpose(out[0] if isinstance(out, tuple) else out, 1, 2)

    return lambda _: None, attend
