"""Our tables and joins.

Each prepared call has a stream, which keeps the scratch of the first run for the timed ones. So the
peak is that call's own, where `reserve_scratch` would take enough for every kind of call.
"""

import ctypes

import hashaccel as ha
import torch
from hashaccel import _abi as abi
from hashaccel._library import check, lib
from hashaccel._native import sized
from hashaccel._tables import _RULES
from torch import Tensor

from ..contest import require_equal
from ..stream import Array, Stream, in_turn, type_code
from .table import MISSING, Batches, Call, Rule, Shape, word

_KINDS = {"map": abi.MAP, "set": abi.SET, "index": abi.INDEX}
_MISSING = ctypes.c_int64(MISSING)


class Ours:
    keeps_order = True

    def __init__(self, device: ha.Device, shape: Shape) -> None:
        self._device, self._shape, self._stream = device, shape, Stream(device)
        options = sized(abi.table_options)
        options.kind, options.flags = _KINDS[shape.kind], abi.TABLE_FIXED
        options.key_bytes = shape.key_bytes
        options.capacity, options.load = shape.capacity, shape.load
        if shape.kind == "map":
            options.value_bytes = shape.key_bytes
            options.value_dtype = type_code(word(shape.key_bytes))
        self._handle = self._stream.create(lib.table_create, lib.table_destroy, options)
        self.bytes: int = self._info().bytes
        shape.bytes = max(shape.bytes, self.bytes)

    def _info(self) -> abi.table_info:
        info = sized(abi.table_info)
        self._stream.prepare(lib.table_get_info, self._handle, info)()
        return info

    def __len__(self) -> int:
        return int(self._info().length)

    def clear(self) -> None:
        check(lib.table_clear(self._stream.handle, self._handle))
        self._stream.wait()

    def insert(
        self, keys: Tensor, values: Tensor | None, rule: Rule, batches: Batches = ()
    ) -> Call:
        stream = Stream(self._device, self._shape.on_host)
        given = None if values is None else stream.copy_of(values)
        return self.insert_arrays(stream, stream.copy_of(keys), given, rule, batches)

    def insert_arrays(
        self, stream: Stream, keys: Array, values: Array | None, rule: Rule, batches: Batches = ()
    ) -> Call:
        """As with the peer, a map gives no flags."""
        options = sized(abi.insert_options)
        options.on_duplicate = _RULES[rule]
        is_set = self._shape.kind == "set"
        made = values or stream.zeros(keys.shape[:1], torch.bool if is_set else torch.int64)
        calls = []
        for batch in batches or [(0, keys.shape[0])]:
            rows, out = _rows(keys, *batch), sized(abi.row_outputs)
            if values:
                rows.values = values.rows(*batch)
            elif is_set:
                out.is_new = made.rows(*batch)
            else:
                out.ids, out.id_dtype = made.rows(*batch), abi.I64
            calls.append(stream.prepare(lib.table_insert, self._handle, rows, options, out))
        return Call(in_turn(calls), stream.wait, made.read, lambda: self._memory(stream))

    def find(self, keys: Tensor, batches: Batches = ()) -> Call:
        stream = Stream(self._device, self._shape.on_host)
        values = stream.zeros(keys.shape, keys.dtype)
        return self.find_arrays(stream, stream.copy_of(keys), values, batches)

    def find_arrays(
        self, stream: Stream, keys: Array, values: Array, batches: Batches = ()
    ) -> Call:
        options = sized(abi.find_options)
        options.missing_value = ctypes.addressof(_MISSING)
        calls = []
        for batch in batches or [(0, keys.shape[0])]:
            rows, out = _rows(keys, *batch), sized(abi.row_outputs)
            out.values = values.rows(*batch)
            calls.append(stream.prepare(lib.table_find, self._handle, rows, options, out))
        return Call(in_turn(calls), stream.wait, values.read, lambda: self._memory(stream))

    def _memory(self, stream: Stream) -> str:
        return f"table {self.bytes / 2**20:,.1f} MiB, {stream.scratch()}"


def join(device: ha.Device, left: Tensor, right: Tensor) -> Call:
    """An inner join that has a pair for each left row. It reads as left rows over right rows."""
    stream, out = Stream(device), sized(abi.pair_outputs)
    sides = [_rows(stream.copy_of(keys), 0, len(keys)) for keys in (left, right)]
    pairs = [stream.zeros(left.shape, torch.int32) for _ in sides]
    out.left, out.right, out.id_dtype = pairs[0].rows(), pairs[1].rows(), abi.I32
    count = ctypes.c_uint64()

    def run() -> None:
        table = stream.create(lib.join_table_create, lib.join_table_destroy, sides[1], None)
        probe = table, sides[0], abi.JOIN_INNER
        matches = stream.create(lib.join_table_probe, lib.matches_destroy, *probe)
        check(lib.matches_get_count(matches, ctypes.byref(count)))
        stream.prepare(lib.matches_write, matches, 0, out)()

    def read() -> Tensor:
        require_equal("the number of pairs", count.value, len(left))
        return torch.stack([side.read() for side in pairs])

    return Call(run, stream.wait, read, stream.scratch)


def _rows(keys: Array, start: int, stop: int) -> abi.rows:
    rows = sized(abi.rows)
    rows.keys = keys.rows(start, stop)
    rows.key_bytes = rows.keys.bytes // (stop - start)
    return rows
