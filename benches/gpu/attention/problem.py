"""A case's inputs, and the right answer for them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..contest import HOME
from ..outcome import Wrong


@dataclass(frozen=True)
class Sizes:
    queries: int
    keys: int
    heads: int
    kv_heads: int
    batch: int = 1
    features: int = 128
    dtype: torch.dtype = torch.bfloat16

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device=HOME)


@dataclass
class Problem:
    """Masks and biases have four axes, of which the second is for heads, KV heads or all."""

    sizes: Sizes
    causal: bool = False
    keep: Tensor | None = None
    bias: Tensor | None = None
    top: tuple[int, Tensor] | None = None
    """So many keys, by these numbers, which have no ties."""
    timed: Literal["forward", "both ways", "plan", "plan and forward"] = "forward"
    page_size: int | None = None
    """Of our side's K and V. The peers' are in one piece."""
    copies: int = 1
    """Of our side's K and V, used in turn, for when the part that is read would stay in cache."""

    def __post_init__(self) -> None:
        sizes = self.sizes
        self.q, self.dout = sizes.random(2, sizes.batch, sizes.heads, sizes.queries, sizes.features)
        self.k, self.v = sizes.random(2, sizes.batch, sizes.kv_heads, sizes.keys, sizes.features)

    @property
    def is_plain(self) -> bool:
        return self.keep is None and self.bias is None and self.top is None

    def select(self) -> Tensor | None:
        """The whole mask as booleans, the way that a user of PyTorch has to make it."""
        keep = self.keep
        if self.causal:
            keep = self._triangle if keep is None else keep & self._triangle
        if self.top:
            count, by = self.top
            scores = by if keep is None else torch.where(keep, by, -math.inf)
            chosen = scores.topk(count, sorted=False).indices
            top = torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, chosen, True)
            keep = top if keep is None else top & keep
        return keep

    @functools.cached_property
    def _triangle(self) -> Tensor:
        shape = 1, 1, self.sizes.queries, self.sizes.keys
        return torch.ones(shape, dtype=torch.bool, device=HOME).tril()

    @functools.cached_property
    def mask(self) -> Tensor | None:
        return self.select()

    @property
    def kept(self) -> float:
        return 1 if self.mask is None else int(self.mask.count_nonzero()) / self.mask.numel()

    @functools.cached_property
    def _expected(self) -> list[Tensor]:
        """The output, and then any gradients, in float64. A head at a time, to bound the memory."""
        heads, backward = self.sizes.heads, self.timed == "both ways"
        like = [self.q, self.q, self.k, self.v] if backward else [self.q]
        results = [torch.zeros_like(each, dtype=torch.float64) for each in like]

        def of(head: int, tensor: Tensor) -> Tensor:
            return tensor[:, head * tensor.shape[1] // heads]

        for head in range(heads):
            q, k, v = (
                of(head, each).double().requires_grad_(backward)
                for each in (self.q, self.k, self.v)
            )
            scores = q @ k.mT / math.sqrt(self.sizes.features)
            if self.bias is not None:
                scores = scores + of(head, self.bias)
            if self.mask is not None:
                scores = torch.where(of(head, self.mask), scores, -math.inf)
            out = scores.softmax(-1) @ v
            dout = of(head, self.dout).double()
            gradients = torch.autograd.grad(out, (q, k, v), dout) if backward else ()
            for result, part in zip(results, (out.detach(), *gradients), strict=True):
                of(head, result).add_(part)
        return results

    def check(self, results: Sequence[Tensor]) -> None:
        """Bounds the error of each whole result, and of each row, in units of the type's epsilon.

        A row of a gradient can cancel to nearly nothing, so it is allowed more, and the rows' mean
        size is added to each one's own.
        """
        epsilon = torch.finfo(self.sizes.dtype).eps
        limits = (("the output", 2), ("dQ", 16), ("dK", 16), ("dV", 16))[: len(self._expected)]
        for (name, row_limit), got, expected in zip(limits, results, self._expected, strict=True):
            if got.shape != expected.shape:
                raise Wrong(f"{name} has shape {tuple(got.shape)}")
            errors, norms = (got.detach() - expected).norm(dim=-1), expected.norm(dim=-1)
            whole = float(errors.norm() / norms.norm()) / epsilon
            worst = float((errors / (norms + norms.mean())).max()) / epsilon
            if not (whole <= 2 and worst <= row_limit):
                raise Wrong(
                    f"{name} is off by {whole:.3g} epsilons, and a row of it by {worst:.3g}"
                )
