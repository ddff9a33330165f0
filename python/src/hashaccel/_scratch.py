"""Sizing and reserving the scratch of groups, partitions, joins and slot reservations."""

import ctypes
from typing import Any

import numpy as np

from . import _abi as abi
from ._device import Device
from ._library import InvalidArgument, integer, lib
from ._native import Call, sized
from ._types import Array


class Work:
    """The calls that scratch is for, by their shapes alone. Each number of rows is the most that one has.

    With `columns` their keys may come as a tuple of columns, and with `nulls` those may have nulls.
    """

    _raw: abi.work

    def __init__(self) -> None:
        raise InvalidArgument("make a Work with Work.group, .partition, .join or .slots")

    @classmethod
    def group(
        cls, rows: int, key_bytes: int, *, columns: bool = False, nulls: bool = False
    ) -> "Work":
        """Calls of `group`."""
        return cls._of(abi.WORK_GROUP, columns, nulls, rows=rows, key_bytes=key_bytes)

    @classmethod
    def partition(
        cls, rows: int, key_bytes: int, shards: int, *, columns: bool = False, nulls: bool = False
    ) -> "Work":
        """Calls of `partition`, among exactly so many shards."""
        return cls._of(
            abi.WORK_PARTITION, columns, nulls, rows=rows, key_bytes=key_bytes, shards=shards
        )

    @classmethod
    def join(
        cls,
        left_rows: int,
        right_rows: int,
        key_bytes: int,
        *,
        columns: bool = False,
        nulls: bool = False,
    ) -> "Work":
        """Joins of any kind: making a `JoinTable`, and probing it."""
        rows = integer("left_rows", left_rows)
        return cls._of(
            abi.WORK_JOIN, columns, nulls, rows=rows, right_rows=right_rows, key_bytes=key_bytes
        )

    @classmethod
    def slots(cls, rows: int, buckets: int, bucket_size: int) -> "Work":
        """Calls of `reserve_slots`."""
        size = integer("bucket_size", bucket_size, 1, 32)
        return cls._of(abi.WORK_SLOTS, False, False, rows=rows, buckets=buckets, bucket_size=size)

    @classmethod
    def _of(cls, kind: int, columns: bool, nulls: bool, **sizes: Any) -> "Work":
        work, raw = object.__new__(cls), sized(abi.work)
        # This package's groups and partitions always give their ids.
        raw.flags = abi.WORK_IDS | bool(columns) * abi.WORK_COLUMNS | bool(nulls) * abi.WORK_NULLS
        raw.kind, work._raw = kind, raw
        for name, size in sizes.items():
            setattr(raw, name, integer(name, size))
        return work


def reserve_scratch(
    work: Work, like: Array = None, *, size_only: bool = False, device: Device | str | None = None
) -> int:
    """Readies a stream for these calls, and gives the bytes it takes.

    It is the stream of a call on `like`, an array or columns. With none, it is that of calls on host arrays.
    """
    if not isinstance(work, Work):
        raise InvalidArgument(
            f"work is a {type(work).__name__}; pass a Work, such as Work.group(rows, 8)"
        )
    like = like[0] if isinstance(like, tuple) and like else np.empty(0) if like is None else like
    call, taken = Call(like, device), ctypes.c_uint64()
    call.view("like", like, None, False)
    call.run(lib.stream_reserve_scratch, work._raw, bool(size_only) * abi.SCRATCH_SIZE_ONLY, taken)
    return taken.value
