"""The cases on 100M random keys, uniform and skewed."""

from functools import partial

import torch
from torch import Tensor

from ..contest import HOME, Cases, Contest, Setup
from . import operations
from .keys import keys_of, numbers, zipf
from .table import Batches, Rule, Shape

ROWS, ZIPF_KEYS = 100_000_000, 10_000_000


def _map(setup: Setup, size: int = 4, load: float = 0.8, on_host: bool = False) -> Shape:
    return Shape("map", size, setup.scaled(ROWS, 1000), load, on_host)


def _insert(
    size: int, load: float, rule: Rule, ratio: float | None, setup: Setup, on_host: bool = False
) -> Contest:
    shape = _map(setup, size, load, on_host)
    return operations.insert(setup, shape, numbers(0, shape.capacity), rule, ratio)


def _find(
    size: int, load: float, present: bool, ratio: float | None, setup: Setup, on_host: bool = False
) -> Contest:
    shape = _map(setup, size, load, on_host)
    chosen = torch.randperm(shape.capacity, device=HOME) + (0 if present else shape.capacity)
    return operations.find(setup, shape, chosen, ratio)


def _batches(rows: int, count: int, start: int = 0) -> Batches:
    return [(start + at * rows, start + (at + 1) * rows) for at in range(count)]


def _small_inserts(rows: int, count: int, setup: Setup) -> Contest:
    """The last batch fills the table."""
    shape, rows, count = _map(setup), setup.scaled(rows, 10), setup.scaled(count, 5)
    batches = _batches(rows, count, shape.capacity - rows * count)
    return operations.insert(setup, shape, numbers(0, shape.capacity), "any", 1, batches)


def _small_finds(rows: int, count: int, setup: Setup) -> Contest:
    shape, rows, count = _map(setup), setup.scaled(rows, 10), setup.scaled(count, 5)
    chosen = torch.randint(shape.capacity, (rows * count,), device=HOME)
    return operations.find(setup, shape, chosen, 1, _batches(rows, count))


def _sums(setup: Setup, chosen: Tensor, ratio: float | None) -> Contest:
    values = torch.randint_like(chosen, 1, 100, dtype=torch.int32)
    return operations.sums(setup, keys_of(chosen, torch.int32), values, ratio)


def _uniform_sums(groups: int, setup: Setup) -> Contest:
    shape = (_map(setup).capacity,)
    return _sums(setup, torch.randint(setup.scaled(groups, 100), shape, device=HOME), 1.2)


def _ids(repeats: int, setup: Setup) -> Contest:
    return operations.ids(setup, torch.randperm(_map(setup).capacity, device=HOME) // repeats, 2)


def _zipf(setup: Setup) -> tuple[Shape, Tensor]:
    distinct = setup.scaled(ZIPF_KEYS, 100)
    return Shape("map", 4, distinct), zipf(_map(setup).capacity, distinct)


CASES: Cases = {
    "4+4: insert any": partial(_insert, 4, 0.8, "any", 2),
    "4+4: insert first": partial(_insert, 4, 0.8, "first", 1.5),
    "4+4: find present": partial(_find, 4, 0.8, True, 1.5),
    "4+4: find absent": partial(_find, 4, 0.8, False, 1.5),
    "8+8: insert any": partial(_insert, 8, 0.8, "any", 1.5),
    "8+8: find present": partial(_find, 8, 0.8, True, 1.25),
    "8+8: find absent": partial(_find, 8, 0.8, False, 1.4),
    "sum: 100 groups": partial(_uniform_sums, 100),
    "sum: 100k groups": partial(_uniform_sums, 100_000),
    "sum: 10M groups": partial(_uniform_sums, 10_000_000),
    "ids: all distinct": partial(_ids, 1),
    "ids: a tenth distinct": partial(_ids, 10),
    "batches of 1k: insert any": partial(_small_inserts, 1000, 1000),
    "batches of 1k: find present": partial(_small_finds, 1000, 1000),
    "batches of 1M: insert any": partial(_small_inserts, 1_000_000, 5),
    "batches of 1M: find present": partial(_small_finds, 1_000_000, 5),
    **{
        f"load {load}: {name}": case
        for load in (0.5, 0.9)
        for name, case in (
            ("insert any", partial(_insert, 4, load, "any", 1)),
            ("find present", partial(_find, 4, load, True, 1)),
            ("find absent", partial(_find, 4, load, False, 1)),
        )
    },
    "Zipf: insert first": lambda setup: operations.insert(setup, *_zipf(setup), "first", None),
    "Zipf: find present": lambda setup: operations.find(setup, *_zipf(setup), None),
    "Zipf: sum": lambda setup: _sums(setup, _zipf(setup)[1], None),
    "Zipf: ids": lambda setup: operations.ids(setup, _zipf(setup)[1], None),
    "host arrays: insert any": partial(_insert, 4, 0.8, "any", None, on_host=True),
    "host arrays: find present": partial(_find, 4, 0.8, True, None, on_host=True),
}
