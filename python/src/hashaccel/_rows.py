"""Groups, partitions, joins and slot reservation."""

import ctypes
from typing import Any, NamedTuple

from . import _abi as abi
from ._call import id_type
from ._device import Device
from ._library import InvalidArgument, Owner, choice, integer, lib
from ._native import Batch, Call, Handle, number_from
from ._sides import agree, columns_of, has_list, sides, typed
from ._types import Array, Keys

_JOINS = {
    "inner": abi.JOIN_INNER,
    "left": abi.JOIN_LEFT,
    "semi": abi.JOIN_SEMI,
    "anti": abi.JOIN_ANTI,
}
_NULLS_EQUAL = abi.join_options(ctypes.sizeof(abi.join_options), abi.JOIN_NULLS_EQUAL)

# A named tuple's own constructor is in Python, and takes ten times as long.
_named = tuple.__new__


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
    batch = Batch(keys, mask, device)
    return _named(Groups, batch.group(lib.group, None, id_type(batch, id_dtype)))


def partition(
    keys: Keys,
    shards: int,
    mask: Array = None,
    *,
    id_dtype: Any = None,
    device: Device | str | None = None,
) -> Groups:
    """Splits rows among shards by a hash of their keys that is the same on every machine and release."""
    batch, shards = Batch(keys, mask, device), integer("shards", shards, 1, 2**31 - 1)
    return _named(Groups, batch.group(lib.partition, shards, id_type(batch, id_dtype)))


class Matches(Owner):
    """A join that is counted. Its pairs are in order of left row and then right row."""

    def __init__(self, batch: Batch, handle: Handle) -> None:
        self._like, self._device, self._handle = batch.first, batch.device, handle

    def __len__(self) -> int:
        return number_from(lib.matches_get_count, self._handle)

    def pairs(
        self, start: int = 0, stop: int | None = None, *, id_dtype: Any = None
    ) -> tuple[Array, Array]:
        """The left rows and right rows of these pairs, which are chosen as by a slice."""
        call, chosen = Call(self._like, self._device), range(len(self))[start:stop]
        dtype = id_type(call, id_dtype)
        return call.pairs(lib.matches_write, self._handle, chosen.start, len(chosen), dtype)


def _index(right: Batch, nulls_equal: bool) -> Handle:
    options = _NULLS_EQUAL if nulls_equal else None
    return right.create(lib.join_table_create, lib.join_table_destroy, right.rows, options)


def _probe(table: Handle, types: list[str], left: Batch, how: str) -> Handle:
    kind = choice("how", how, _JOINS)
    given = left.key_types()
    if given != types and not agree(given, types):
        raise InvalidArgument(f"the left keys are {given}; pass the right keys' types, {types}")
    return left.create(lib.join_table_probe, lib.matches_destroy, table, left.rows, kind)


class JoinTable(Owner):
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
        batch = Batch(right, mask, device)
        self.device, self._types, self._columns = batch.device, batch.key_types(), columns_of(batch)
        self._handle = _index(batch, nulls_equal)

    def probe(self, left: Keys, how: str = "inner", mask: Array = None) -> Matches:
        """Counts a join: "inner", "left", "semi" or "anti". A masked row gives no pair."""
        left = typed("left", left, self._columns) if has_list(left) else left
        batch = Batch(left, mask, self.device)
        return Matches(batch, _probe(self._handle, self._types, batch, how))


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

    `how` is "inner", "left", "semi", which gives a row's first match, or "anti". A list on either
    side takes the other's types.
    """
    first, second = sides(left, right, left_mask, right_mask, device)
    matches = _probe(_index(second, nulls_equal), second.key_types(), first, how)
    count = number_from(lib.matches_get_count, matches)
    return first.pairs(lib.matches_write, matches, 0, count, id_type(first, id_dtype))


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
    first, second = sides(left, right, left_mask, right_mask, device)
    matches = _probe(_index(second, nulls_equal), second.key_types(), first, how)
    return number_from(lib.matches_get_count, matches)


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
    bucket_size = integer("bucket_size", bucket_size, 1, 32)
    max_probes = 0 if max_probes is None else integer("max_probes", max_probes, 1)
    slots = Call(fill, device).reserve_slots(
        lib.reserve_slots, fill, occupancy, start, step, active, bucket_size, max_probes
    )
    return _named(Slots, slots)
