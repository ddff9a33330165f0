"""Groups, partitions, joins and slot reservation."""

import ctypes
from typing import Any, NamedTuple

from . import _abi as abi
from ._call import Array, Call
from ._device import Device
from ._keys import Batch, Keys
from ._kinds import from_list, kind_of
from ._library import Handle, InvalidArgument, check, choice, integer, lib, sized
from ._view import TYPES

_JOINS = {
    "inner": abi.JOIN_INNER,
    "left": abi.JOIN_LEFT,
    "semi": abi.JOIN_SEMI,
    "anti": abi.JOIN_ANTI,
}


class Groups(NamedTuple):
    """Row numbers in groups: those of group g are `rows[offsets[g]:offsets[g + 1]]`, in order."""

    offsets: Array
    rows: Array
    ids: Array
    """Each row's group, or -1 if it was masked."""


def group(
    keys: Keys, mask: Array = None, *, id_dtype: Any = None, device: Device | str | None = None
) -> Groups:
    """Each distinct key's rows, with the groups in order of first appearance. Nulls equal each other."""
    return _grouped(Batch(keys, mask, device), None, id_dtype)


def partition(
    keys: Keys,
    shards: int,
    mask: Array = None,
    *,
    id_dtype: Any = None,
    device: Device | str | None = None,
) -> Groups:
    """Splits rows among shards by a hash of their keys that is the same on every machine and release."""
    return _grouped(Batch(keys, mask, device), integer("shards", shards, 1, 2**31 - 1), id_dtype)


def _grouped(batch: Batch, shards: int | None, id_dtype: Any) -> Groups:
    out, dtype, groups = sized(abi.group_outputs), batch.id_type(id_dtype), ctypes.c_uint64()
    out.id_dtype = TYPES[dtype][0]
    offsets = batch.output(out.offsets, ((shards or batch.count) + 1,), dtype)
    rows, ids = (batch.output(array, (batch.count,), dtype) for array in (out.rows, out.ids))
    if shards:
        batch.run(lib.partition, batch.rows, shards, out)
    else:
        batch.run(lib.group, batch.rows, out, ctypes.byref(groups))
        offsets = batch.kind.copy(offsets[: groups.value + 1])
    if batch.rows.mask.bytes:
        rows = rows[: int(offsets[-1])]
    return Groups(*map(batch.result, (offsets, rows, ids)))


class Matches:
    """A join that is counted. Its pairs are in order of left row and then right row."""

    def __init__(self, batch: Batch, handle: Handle) -> None:
        self._like, self._device, self._handle = batch.first, batch.device, handle

    def __len__(self) -> int:
        pairs = ctypes.c_uint64()
        check(lib.matches_get_count(self._handle, ctypes.byref(pairs)))
        return pairs.value

    def pairs(
        self, start: int = 0, stop: int | None = None, *, id_dtype: Any = None
    ) -> tuple[Array, Array]:
        """The left rows and right rows of these pairs, which are chosen as by a slice."""
        chosen = range(len(self))[start:stop]
        call, out = Call(self._like, self._device), sized(abi.pair_outputs)
        dtype = call.id_type(id_dtype)
        out.id_dtype = TYPES[dtype][0]
        left, right = (call.output(array, (len(chosen),), dtype) for array in (out.left, out.right))
        call.run(lib.matches_write, self._handle, chosen.start, out)
        return call.result(left), call.result(right)


class JoinTable:
    """The right side of a join, grouped once for any number of left sides."""

    device: Device

    def __init__(
        self,
        right: Keys,
        mask: Array = None,
        *,
        nulls_equal: bool = False,
        device: Device | str | None = None,
    ) -> None:
        batch, options = Batch(right, mask, device), sized(abi.join_options)
        options.flags = bool(nulls_equal) * abi.JOIN_NULLS_EQUAL
        self.device, self._types = batch.device, _types(batch)
        self._handle = batch.create(
            lib.join_table_create, lib.join_table_destroy, batch.rows, options
        )

    def probe(self, left: Keys, how: str = "inner", mask: Array = None) -> Matches:
        """Counts a join: "inner", "left", "semi" or "anti". A masked row gives no pair."""
        batch, kind = Batch(left, mask, self.device, self._types), choice("how", how, _JOINS)
        if _types(batch) != self._types:
            raise InvalidArgument(
                f"the left keys are {_types(batch)}; pass the right keys' types, {self._types}"
            )
        probe = (self._handle, batch.rows, kind)
        return Matches(batch, batch.create(lib.join_table_probe, lib.matches_destroy, *probe))


def _types(batch: Batch) -> list[str]:
    """The type of each number in a key."""
    return [
        view.dtype for view in batch.columns for _ in range(view.row_bytes // TYPES[view.dtype][1])
    ]


def join(
    left: Keys,
    right: Keys,
    how: str = "inner",
    *,
    left_mask: Array = None,
    right_mask: Array = None,
    nulls_equal: bool = False,
    id_dtype: Any = None,
    device: Device | str | None = None,
) -> tuple[Array, Array]:
    """Each pair's left row and right row, in that order. -1 stands for no match, and nulls match nothing.

    `how` is "inner", "left", "semi", which gives a row's first match, or "anti".
    """
    table = JoinTable(right, right_mask, nulls_equal=nulls_equal, device=device)
    return table.probe(left, how, left_mask).pairs(id_dtype=id_dtype)


def join_count(
    left: Keys,
    right: Keys,
    how: str = "inner",
    *,
    left_mask: Array = None,
    right_mask: Array = None,
    nulls_equal: bool = False,
    device: Device | str | None = None,
) -> int:
    """The number of pairs that `join` would give, without making them."""
    table = JoinTable(right, right_mask, nulls_equal=nulls_equal, device=device)
    return len(table.probe(left, how, left_mask))


class Slots(NamedTuple):
    """The buckets after a reservation, and where each row was placed."""

    fill: Array
    occupancy: Array
    bucket: Array
    slot: Array
    placed: Array


def reserve_slots(
    fill: Array,
    occupancy: Array,
    start: Array,
    step: Array,
    active: Array = None,
    *,
    bucket_size: int,
    max_probes: int | None = None,
    device: Device | str | None = None,
) -> Slots:
    """Gives each active row a slot in the caller's own buckets. The inputs are left as they are.

    The arrays are uint32, but `active` may be bool, and `placed` is. `occupancy` may be None.
    """
    call = Call(fill, device)
    buckets, requests, out = sized(abi.buckets), sized(abi.slot_requests), sized(abi.slot_outputs)
    buckets.bucket_size = integer("bucket_size", bucket_size, 1, 32)
    requests.max_probes = 0 if max_probes is None else integer("max_probes", max_probes, 1)

    def give(name: str, field: abi.array, array: Array, *types: str) -> str:
        view = call.view(name, array, types[0])
        if (
            view.dtype not in types
            or len(view.shape) != 1
            or view.validity
            or view.first_bit is not None
        ):
            raise InvalidArgument(
                f"{name} is {view.dtype} of shape {view.shape}; pass one axis of {' or '.join(types)}"
            )
        call.point(field, view)
        return view.dtype

    def updated(name: str, field: abi.array, array: Array) -> Array:
        kind = kind_of(array)
        copy = kind.copy(array) if kind else from_list(name, array, "uint32")
        give(name, field, copy, "uint32")
        return copy

    fill = updated("fill", buckets.fill, fill)
    if occupancy is not None:
        occupancy = updated("occupancy", buckets.occupancy, occupancy)
    give("start", requests.start, start, "uint32")
    give("step", requests.step, step, "uint32")
    if active is not None and give("active", requests.active, active, "uint32", "bool") == "bool":
        requests.flags = abi.SLOTS_BYTE_FLAGS
    rows, out.flags = (requests.start.bytes // 4,), abi.SLOTS_BYTE_FLAGS
    placed = (
        call.output(out.bucket, rows, "uint32"),
        call.output(out.slot, rows, "uint32"),
        call.output(out.placed, rows, "bool"),
    )
    call.run(lib.reserve_slots, buckets, requests, out)
    return Slots(*map(call.result, (fill, occupancy, *placed)))
