"""TPC-H at scale 10: line items joined with their orders, and two of its GROUP BYs."""

import functools
import importlib
import subprocess
import tempfile
from pathlib import Path

import hashaccel as ha
import numpy as np
import torch
from torch import Tensor

from .. import native
from ..contest import HOME, Cases, Contender, Contest, Setup, require_equal
from ..outcome import Skip
from ..stream import in_turn
from . import cuco, operations, ours
from .field import against
from .keys import numbers
from .table import Shape, Table

SCALE_FACTOR = 10


@functools.cache
def _generate(peers: Path, factor: float) -> dict[str, Tensor]:
    generator = native.program("tpchgen-cli", peers)
    if not generator:
        raise Skip(f"there is no tpchgen-cli; {native.FETCH}")
    try:
        parquet = importlib.import_module("pyarrow.parquet")
    except ImportError:
        raise Skip("reading TPC-H needs pyarrow") from None
    letters, integers = ["l_returnflag", "l_linestatus"], ["l_orderkey", "l_quantity"]
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "-s", f"{factor:f}", "--tables=orders,lineitem", "-o", folder]
        subprocess.run([generator, "parquet", *options], check=True)
        orders = parquet.read_table(f"{folder}/orders.parquet", columns=["o_orderkey"])
        lines = parquet.read_table(
            f"{folder}/lineitem.parquet", columns=integers + letters, read_dictionary=letters
        )
    columns = {"o_orderkey": orders["o_orderkey"].to_numpy()}
    columns |= {name: lines[name].cast("int64").to_numpy() for name in integers}
    for name in letters:
        coded = lines[name].unify_dictionaries().combine_chunks()
        codes = np.array([ord(letter) for letter in coded.dictionary.to_pylist()])
        columns[name] = codes[coded.indices.to_numpy()]
    return {name: torch.tensor(column, device=HOME) for name, column in columns.items()}


def _columns(setup: Setup, *names: str) -> list[Tensor]:
    columns = _generate(setup.peers, max(SCALE_FACTOR * setup.scale, 0.001))
    return [columns[name] for name in names]


def _join(setup: Setup) -> Contest:
    """The peer is told that each line has one order, so it only builds a map and looks lines up."""
    lines, orders = _columns(setup, "l_orderkey", "o_orderkey")
    rising, order_rows = orders.sort()
    expected = order_rows[torch.searchsorted(rising, lines)]
    pairs = torch.stack((numbers(0, len(lines)), expected))

    def our_join(device: ha.Device) -> Contender:
        call = ours.join(device, lines, orders)
        return call.checked(lambda: require_equal("the pairs", call.read(), pairs), call.wait)

    def lookup(table: Table) -> Contender:
        build, probe = table.insert(orders, numbers(0, len(orders)), "any"), table.find(lines)
        probe.run = in_turn([table.clear, build.run, probe.run])
        return probe.checked(lambda: require_equal("the orders", probe.read(), expected))

    peer = functools.partial(cuco.at_its_best, setup, Shape("map", 8, len(orders), 0.5), lookup)
    return against(setup, len(lines), our_join, (cuco.NAME, peer), None)


def _by_status(setup: Setup) -> Contest:
    flag, status, quantity = _columns(setup, "l_returnflag", "l_linestatus", "l_quantity")
    return operations.sums(setup, (flag << 8 | status).int(), quantity.int(), None)


def _by_order(setup: Setup) -> Contest:
    order, quantity = _columns(setup, "l_orderkey", "l_quantity")
    return operations.sums(setup, order, quantity, None)


CASES: Cases = {
    "TPC-H: join lines with orders": _join,
    "TPC-H: sum by flag and status": _by_status,
    "TPC-H: sum by order": _by_order,
}
