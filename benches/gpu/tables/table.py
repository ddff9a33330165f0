"""What the cases ask of a table, ours or the peer's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from ..contest import Contender

Rule = Literal["any", "first", "sum"]

Batches = Sequence[tuple[int, int]]
"""The first row and the end of each."""

MISSING = -1
"""The value that a find gives for a key that is not there."""


@dataclass
class Shape:
    kind: Literal["map", "set", "index"]
    key_bytes: int
    """A map's values have as many."""
    capacity: int
    load: float = 0.8
    on_host: bool = False
    """Whether the calls' arrays are in pageable host memory."""
    bytes: int = 0
    """The most that a table of ours has taken for it. The peer is given as many."""


@dataclass
class Call:
    """Batches whose arrays are all in place."""

    run: Callable[[], object]
    wait: Callable[[], object]
    read: Callable[[], Tensor]
    """Values or ids, or whether each row was new to a set."""
    note: Callable[[], str]

    def finish(self) -> None:
        self.run()
        self.wait()

    def checked(
        self, check: Callable[[], object], reset: Callable[[], object] | None = None
    ) -> Contender:
        return Contender(self.run, self.wait, check, reset, self.note)


class Table(Protocol):
    keeps_order: bool
    """If not, it takes "first" as "any"."""

    def insert(
        self, keys: Tensor, values: Tensor | None, rule: Rule, batches: Batches = ()
    ) -> Call: ...

    def find(self, keys: Tensor, batches: Batches = ()) -> Call: ...

    def clear(self) -> None:
        """It waits."""

    def __len__(self) -> int: ...


def found(table: Table, keys: Tensor) -> Tensor:
    call = table.find(keys)
    call.finish()
    return call.read()


def word(size: int) -> torch.dtype:
    return {4: torch.int32, 8: torch.int64}[size]
