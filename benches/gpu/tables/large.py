"""Checks past 32 bits: a table of over 2^32 bytes, and one batch of over 2^31 rows."""

import time
from collections.abc import Iterator
from functools import partial

import hashaccel as ha
import torch
from torch import Tensor

from ..contest import Cases, Contest, Entry, Setup, require_equal
from ..outcome import Figure
from ..stream import Stream
from .keys import keys_of, numbers
from .ours import Ours
from .table import MISSING, Shape, word

DEVICES = ["cuda", "cuda/partition=always"]

PIECE = 2**25


def _check(size: int, rows: int, repeating: int, last: int, device: ha.Device) -> Figure:
    """Rows cycle through `repeating` keys, but the `last` ones each have their own."""
    dtype, stream = word(size), Stream(device)

    def pieces() -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each one's start, its rows, and the first row with each one's key."""
        for start in range(0, rows, PIECE):
            places = numbers(start, min(start + PIECE, rows))
            yield start, places, torch.where(places < rows - last, places % repeating, places)

    table = Ours(device, Shape("map", size, repeating + last))
    keys, values = stream.zeros([rows], dtype), stream.zeros([rows], dtype)
    for start, places, firsts in pieces():
        keys.write(keys_of(firsts, dtype), start)
        values.write(places.to(dtype), start)
    insert = table.insert_arrays(stream, keys, values, "first")
    start_time = time.perf_counter()
    insert.finish()
    seconds = time.perf_counter() - start_time
    require_equal("the table's size", len(table), repeating + last)

    # The very last key is now one that never went in.
    keys.write(keys_of(numbers(rows, rows + 1), dtype), rows - 1)
    table.find_arrays(stream, keys, values).finish()
    for start, places, firsts in pieces():
        expected = torch.where(places == rows - 1, MISSING, firsts).to(dtype)
        require_equal(f"the values from row {start}", values.read(start, start + PIECE), expected)
    return Figure(seconds, note=f"one call of {rows:,} rows with its compiling, {insert.note()}")


def _case(size: int, rows: int, repeating: int, last: int, setup: Setup) -> Contest:
    rows, repeating, last = (setup.scaled(count) for count in (rows, repeating, last))
    entries: dict[str, Entry] = {
        name: partial(_check, size, rows, repeating, last, device)
        for name, device in setup.devices.items()
    }
    return Contest(entries, [], rows)


CASES: Cases = {
    # Its entries alone are 1.1 times 2^32 bytes. It has room for every row, as partitioning needs.
    "a table of over 2^32 bytes": partial(_case, 8, 300_000_000, 200_000_000, 100_000_000),
    # The keys of their own lie on both sides of row 2^31.
    "a batch of over 2^31 rows": partial(_case, 4, 2**31 + 2**21, 50_000_000, 2**22),
}
