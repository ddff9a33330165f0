"""Each operation's contest, on the keys of any numbers. A map's values are the rows' places."""

import hashaccel as ha
import torch
from torch import Tensor

from ..contest import HOME, Contender, Contest, Setup, require_equal, wait_at_home
from ..stream import in_turn
from .field import against, against_cuco
from .keys import first_rows, keys_of, numbers
from .ours import Ours
from .table import MISSING, Batches, Rule, Shape, Table, found, word


def insert(
    setup: Setup,
    shape: Shape,
    chosen: Tensor,
    rule: Rule,
    ratio: float | None,
    batches: Batches = (),
) -> Contest:
    """The rows before the first batch go in off the clock."""
    dtype, held = word(shape.key_bytes), batches[0][0] if batches else 0
    keys, places = keys_of(chosen, dtype), numbers(0, len(chosen)).to(dtype)
    firsts = first_rows(chosen)

    def enter(table: Table) -> Contender:
        before = [table.insert(keys[:held], places[:held], rule).finish] if held else []

        def check() -> None:
            require_equal("the table's size", len(table), (firsts == places).sum())
            rows = found(table, keys)
            if rule == "first" and table.keeps_order:
                require_equal("each key's first row", rows, firsts)
            else:
                require_equal(
                    "whether a value is a row", (rows >= 0) & (rows < len(keys)), places >= 0
                )
                require_equal("the key of each value's row", keys[rows], keys)

        call = table.insert(keys, places, rule, batches)
        return call.checked(check, in_turn([table.clear, *before]))

    return against_cuco(setup, len(keys) - held, shape, enter, ratio)


def find(
    setup: Setup, shape: Shape, chosen: Tensor, ratio: float | None, batches: Batches = ()
) -> Contest:
    """In a full table, which has the numbers under its capacity."""
    dtype, held = word(shape.key_bytes), numbers(0, shape.capacity)
    held_keys, keys = keys_of(held, dtype), keys_of(chosen, dtype)
    expected = torch.where(chosen < shape.capacity, chosen, MISSING)

    def enter(table: Table) -> Contender:
        table.insert(held_keys, held.to(dtype), "any").finish()
        call = table.find(keys, batches)
        # With a reset, a round has one run, which cannot find its own buckets in the cache.
        return call.checked(lambda: require_equal("the values", call.read(), expected), call.wait)

    return against_cuco(setup, len(keys), shape, enter, ratio)


def sums(setup: Setup, keys: Tensor, values: Tensor, ratio: float | None) -> Contest:
    groups, places = torch.unique(keys, return_inverse=True)
    totals = torch.zeros_like(groups).index_add_(0, places, values)

    def enter(table: Table) -> Contender:
        def check() -> None:
            require_equal("the number of groups", len(table), len(groups))
            require_equal("the sums", found(table, groups), totals)

        return table.insert(keys, values, "sum").checked(check, table.clear)

    shape = Shape("map", keys.dtype.itemsize, len(groups), load=0.5)
    return against_cuco(setup, len(keys), shape, enter, ratio, for_sums=True)


def ids(setup: Setup, chosen: Tensor, ratio: float | None) -> Contest:
    """`torch.unique` starts from nothing, so our time includes clearing the index."""
    keys, firsts = keys_of(chosen, torch.int64), first_rows(chosen)
    new_so_far = (firsts == numbers(0, len(keys))).cumsum(0)
    distinct, expected = int(new_so_far[-1]), new_so_far[firsts] - 1

    def ours(device: ha.Device) -> Contender:
        index = Ours(device, Shape("index", 8, distinct))
        call = index.insert(keys, None, "first")
        contender = call.checked(lambda: require_equal("the ids", call.read(), expected), call.wait)
        contender.run = in_turn([index.clear, call.run])
        return contender

    def peer() -> Contender:
        made: list[Tensor] = []

        def check() -> None:
            require_equal("the number of ids", len(made[0]), distinct)
            require_equal("the key of each id", made[0][made[1]], keys)

        def run() -> None:
            made.extend(torch.unique(keys, return_inverse=True))

        return Contender(run, wait_at_home, check, made.clear, lambda: f"on {HOME}")

    return against(setup, len(keys), ours, ("torch.unique", peer), ratio)
