"""cuCollections' `static_map` and `static_set`, on PyTorch's tensors."""

import functools
import math
import weakref
from collections.abc import Callable

import torch
from torch import Tensor

from .. import native
from ..contest import HOME, Contender, Setup, fastest, wait_at_home
from ..outcome import Skip
from ..stream import in_turn
from .library import Library, architecture
from .table import Batches, Call, Rule, Shape, Table

NAME = "cuCollections"


def at_its_best(
    setup: Setup, shape: Shape, enter: Callable[[Table], Contender], for_sums: bool = False
) -> Contender:
    if shape.key_bytes > 8:
        raise Skip("its keys have at most 8 bytes")

    def at(setting: str, library: Library) -> Contender:
        return enter(Cuco(library, setting, shape, for_sums))

    libraries = native.cuco_libraries(setup.peers, architecture())
    return fastest(functools.partial(at, name, Library(path)) for name, path in libraries.items())


class Cuco:
    keeps_order = False

    def __init__(self, library: Library, setting: str, shape: Shape, for_sums: bool) -> None:
        self._library, self._on_host = library, shape.on_host
        slot_bytes = shape.key_bytes * (2 if shape.kind == "map" else 1)
        slots = max(math.ceil(shape.capacity / shape.load), shape.bytes // slot_bytes)
        self._note = f"table {slots * slot_bytes / 2**20:,.1f} MiB, {setting}"
        self._table = (
            library.ask("create_map", shape.key_bytes, slots, for_sums)
            if shape.kind == "map"
            else library.ask("create_set", slots)
        )
        weakref.finalize(self, library.prepare("destroy", self._table))

    def __len__(self) -> int:
        return self._library.ask("size", self._table)

    def clear(self) -> None:
        self._library.prepare("clear", self._table)()

    def insert(
        self, keys: Tensor, values: Tensor | None, rule: Rule, batches: Batches = ()
    ) -> Call:
        rows = keys if values is None else torch.stack((keys, values), 1)
        is_new = keys.new_zeros(len(keys) if values is None else 0, dtype=torch.bool)
        return self._call("sum" if rule == "sum" else "insert", rows, is_new, batches)

    def find(self, keys: Tensor, batches: Batches = ()) -> Call:
        return self._call("find", keys.clone(), torch.zeros_like(keys), batches)

    def _call(self, name: str, rows: Tensor, out: Tensor, batches: Batches) -> Call:
        steps: list[Callable[[], object]] = [
            self._library.prepare(name, self._table, rows[start:], stop - start, out[start:])
            for start, stop in batches or [(0, len(rows))]
        ]
        result = out
        if self._on_host:
            given, result = rows.to("cpu", copy=True), out.to("cpu", copy=True)
            rows.zero_()
            steps = [lambda: rows.copy_(given), *steps, lambda: result.copy_(out)]
        return Call(in_turn(steps), wait_at_home, lambda: result.to(HOME), lambda: self._note)
