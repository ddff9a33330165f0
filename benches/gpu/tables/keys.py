"""Keys that stand for numbers, so that the right answers follow from the numbers alone."""

import torch
from torch import Tensor

from ..contest import HOME

_LOW_HALF = 2**32 - 1


def numbers(start: int, stop: int) -> Tensor:
    return torch.arange(start, stop, device=HOME)


def scattered(numbers: Tensor) -> Tensor:
    """MurmurHash3's 32-bit finalizer of one more than each: a bijection, and 0 only for -1."""
    bits = numbers + 1
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ bits >> shift) * factor & _LOW_HALF
    return bits ^ bits >> 16


def keys_of(numbers: Tensor, dtype: torch.dtype) -> Tensor:
    """Distinct for each number under 2^32 - 1, and never all ones, which cuCollections reserves."""
    bits = scattered(numbers)
    return (~(bits | scattered(bits ^ 0x9E3779B9) << 32)).to(dtype)


def zipf(rows: int, distinct: int) -> Tensor:
    """Numbers under `distinct`, of which n has the weight 1 / (n + 1)."""
    bounds = (numbers(1, distinct + 1).double().reciprocal()).cumsum(0)
    draws = torch.rand(rows, dtype=torch.float64, device=HOME) * bounds[-1]
    return torch.searchsorted(bounds[:-1], draws)


def first_rows(numbers: Tensor) -> Tensor:
    """For each row, the first that has its number."""
    rows = torch.arange(len(numbers), device=HOME)
    firsts = rows.new_full((int(numbers.max()) + 1,), len(rows))
    return firsts.scatter_reduce_(0, numbers, rows, "amin")[numbers]
