"""Sets, maps and indexes."""

import ctypes
import os
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from . import _abi as abi
from ._call import id_type
from ._device import Device, device_of
from ._library import InvalidArgument, Owner, TableFull, check, choice, integer, lib, text
from ._native import TYPES, Batch, Call, Handle, number_from, sized
from ._types import NAMES, Array, Keys, Layout

_RULES = {
    "first": abi.ON_DUPLICATE_FIRST,
    "any": abi.ON_DUPLICATE_ANY,
    "last": abi.ON_DUPLICATE_LAST,
    "sum": abi.ON_DUPLICATE_SUM,
    "min": abi.ON_DUPLICATE_MIN,
    "max": abi.ON_DUPLICATE_MAX,
    "count": abi.ON_DUPLICATE_COUNT,
}
_RULE_OPTIONS = {
    rule: abi.insert_options(ctypes.sizeof(abi.insert_options), code)
    for rule, code in _RULES.items()
}

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Inserted:
    """Every output of an insert, with an element per row. One that does not apply is None."""

    new: Array
    ids: Array
    refused: Array
    """For a fixed table: whether it had no room for the row's key."""
    won: Array
    """For "min" and "max": the first row with the final value of each key that is new or improved."""


@dataclass(frozen=True)
class Statistics:
    """A table's size, and the buckets that its lookups visit."""

    size: int
    capacity: int
    bytes: int
    mean_probes: float
    max_probes: int
    mean_miss_probes: float


class Table(Owner):
    """What the three tables share. A batch acts as if its rows ran one at a time, in order."""

    _KIND: ClassVar[int]
    device: Device
    _columns: list[Layout] | None = None
    _dtypes: list[str]
    _source: bytes | None = None
    """The snapshot for the constructor to load."""

    def __init__(
        self,
        key: Any,
        *,
        nullable: bool = False,
        capacity: int = 0,
        grow: bool = True,
        load: float | None = None,
        seed: int | None = None,
        device: Device | str = "auto",
    ) -> None:
        """`key` is a type such as "int64", a pair such as ("int32", 3), or a list of those for columns.

        Keys that come as unlike columns, or are `nullable`, are stored and exported as packed bytes.
        """
        self._create(key, None, nullable, capacity, grow, load, seed, device)

    @classmethod
    def load_with(cls, path: Path, *types: Any, **options: Any) -> Self:
        """A snapshot's entries, in the table that the constructor makes of the other arguments.

        The file must hold those types. The capacity is raised to what it needs, and nothing else that was
        saved counts.
        """
        table = object.__new__(cls)
        table._source = text("path", os.fsencode(path))
        cls.__init__(table, *types, **options)
        return table

    def _create(
        self,
        key: Any,
        value: Any,
        nullable: bool,
        capacity: int,
        grow: bool,
        load: float | None,
        seed: int | None,
        device: Device | str,
    ) -> None:
        columns = [Layout.of("key", each) for each in (key if isinstance(key, list) else [key])]
        packed = sum(column.bytes for column in columns) + bool(nullable) * (
            (len(columns) + 7) // 8
        )
        plain = len({column.dtype for column in columns}) == 1 and not nullable
        if load is not None and not load > 0:
            raise InvalidArgument(f"load is {load}; it must be over 0 and at most 0.95")

        options = sized(abi.table_options)
        options.kind, options.key_bytes = self._KIND, packed
        options.key_dtype = TYPES[columns[0].dtype if plain else "uint8"][0]
        if self._KIND == abi.MAP:
            layout = Layout.of("value", value)
            options.value_bytes, options.value_dtype = layout.bytes, TYPES[layout.dtype][0]
        options.flags = (not grow) * abi.TABLE_FIXED | (seed is not None) * abi.TABLE_SEEDED
        options.capacity, options.load = integer("capacity", capacity), load or 0
        options.seed = integer("seed", seed or 0)
        device = device_of(device)
        if self._source is None:
            handle = Handle(lib.table_create, lib.table_destroy, device._stream, options)
        else:
            handle = Handle(
                lib.table_load, lib.table_destroy, device._stream, self._source, options
            )
        self._adopt(device, handle)
        if not plain:
            self._columns, self._dtypes = columns, [column.dtype for column in columns]

    def _adopt(self, device: Device, handle: Handle) -> None:
        self.device, self._handle = device, handle
        # That of the latest call, whose faults `len` reports.
        self._stream = device._stream
        info = _info(self._stream, handle)
        self._key = _layout(info.key_dtype, info.key_bytes)
        self._fixed = bool(info.flags & abi.TABLE_FIXED)
        self._dtypes = [self._key.dtype]
        self._value = _layout(info.value_dtype or abi.BOOL, info.value_bytes or 1)

    @property
    def key_dtype(self) -> str | tuple[str, int]:
        return self._key.public()

    @property
    def capacity(self) -> int:
        """The keys that it takes without growing."""
        return int(_info(self._stream, self._handle).capacity)

    def __len__(self) -> int:
        return int(_info(self._stream, self._handle).length)

    def __repr__(self) -> str:
        value = f", {self._value.public()!r}" if self._KIND == abi.MAP else ""
        return f"{type(self).__name__}({self.key_dtype!r}{value}, device={self.device.name!r})"

    def statistics(self) -> Statistics:
        """Visits the whole table."""
        info, probes = _info(self._stream, self._handle), sized(abi.probe_lengths)
        check(lib.table_get_probe_lengths(self._stream, self._handle, ctypes.byref(probes)))
        return Statistics(
            info.length, info.capacity, info.bytes, probes.mean, probes.max, probes.mean_miss
        )

    def reserve(self, capacity: int) -> None:
        """Raises the capacity, even of a fixed table, to so many keys in all."""
        check(lib.table_reserve(self._stream, self._handle, integer("capacity", capacity)))

    def reserve_scratch(self, like: Keys, *, size_only: bool = False) -> int:
        """Readies the current stream for batches no larger than these keys, and gives the bytes it takes."""
        batch, taken = self._batch(like, None), ctypes.c_uint64()
        flags = (
            bool(batch.rows.columns or self._columns) * abi.SCRATCH_COLUMNS
            | bool(size_only) * abi.SCRATCH_SIZE_ONLY
        )
        batch.run(lib.table_reserve_scratch, self._handle, batch.count, flags, taken)
        return taken.value

    def clear(self) -> None:
        """Removes every key, and keeps the capacity."""
        check(lib.table_clear(self._stream, self._handle))

    def erase(self, keys: Keys, mask: Array = None) -> Array:
        """Whether each row removed its key."""
        batch, out = self._batch(keys, mask), sized(abi.row_outputs)
        erased = batch.flags(out.erased)
        batch.run(lib.table_erase, self._handle, batch.rows, out)
        return batch.result(erased)

    def contains(self, keys: Keys, mask: Array = None) -> Array:
        """Whether each row's key is there."""
        batch, out = self._batch(keys, mask), sized(abi.row_outputs)
        found = batch.flags(out.found)
        batch.run(lib.table_find, self._handle, batch.rows, None, out)
        return batch.result(found)

    def save(self, path: Path) -> None:
        """Writes a safetensors file that `load` reads on any device. An old one is replaced atomically."""
        check(lib.table_save(self._stream, self._handle, text("path", os.fsencode(path))))

    def _batch(self, keys: Keys, mask: Array) -> Batch:
        declared, key = self._columns, self._key
        batch = Batch(keys, mask, self.device, self._dtypes)
        given, self._stream = batch.columns, batch.stream
        # Only a table of packed bytes can have room for nulls.
        if batch.has_nulls and key.dtype != "uint8":
            raise InvalidArgument(
                "keys has nulls; leave them out by the mask, or pass nullable=True to the table"
            )
        if len(given) == 1 and given[0].dtype == key.dtype and given[0].row_bytes == key.bytes:
            return batch
        if declared:
            if len(given) != len(declared):
                raise InvalidArgument(
                    f"keys has {len(given)} columns; pass a tuple of {len(declared)}"
                )
            for at, column in enumerate(declared):
                column.require(f"key column {at}", given[at])
        elif key.dtype != "uint8" or key.length == 1:
            # Only packed bytes, as a loaded table of columns has, take any type of the right size.
            if len(given) == 1:
                key.require("keys", given[0])
            elif {view.dtype for view in given} != {key.dtype}:
                raise InvalidArgument(
                    f"the key columns are {[view.dtype for view in given]}; pass {key.dtype} for each"
                )
        if given[0].shape == (0,) and not batch.rows.columns:
            batch.rows.key_bytes = 0
        return batch

    def _ids(self, batch: Batch, out: abi.row_outputs, id_dtype: Any) -> Array:
        dtype = id_type(batch, id_dtype)
        out.id_dtype = TYPES[dtype][0]
        return batch.output(out.ids, batch.shape, dtype)

    def _insert(
        self,
        keys: Keys,
        values: Array,
        mask: Array,
        rule: str,
        id_dtype: Any = None,
        won: bool = False,
    ) -> tuple[Array, Array, Array, Array]:
        """The fields of an Inserted."""
        batch, out = self._batch(keys, mask), sized(abi.row_outputs)
        options = choice("on_duplicate", rule, _RULE_OPTIONS)
        if values is not None:
            view = batch.view("values", values, self._value.dtype)
            self._value.require("values", view)
            if view.validity or view.is_bitmap:
                raise InvalidArgument(
                    "values has nulls or Arrow booleans; pass numbers, and leave nulls out by the mask"
                )
            batch.point(batch.rows.values, view)
        outputs = (
            batch.flags(out.is_new),
            self._ids(batch, out, id_dtype) if self._KIND == abi.INDEX else None,
            batch.flags(out.refused) if self._fixed else None,
            batch.flags(out.won) if won else None,
        )
        try:
            batch.run(lib.table_insert, self._handle, batch.rows, options, out)
        except TableFull as full:
            full.outputs = Inserted(*batch.results(*outputs))
            full.refused = full.outputs.refused
            raise
        return batch.results(*outputs)

    def _export(self, like: Array) -> tuple[Array, Array]:
        room = number_from(lib.table_export, self._stream, self._handle, None)
        while True:
            call, out = Call(like, self.device), sized(abi.export_outputs)
            keys, beside = call.output(out.keys, self._key.shape(room), self._key.dtype), None
            if self._KIND != abi.SET:
                field = out.values if self._KIND == abi.MAP else out.live
                beside = call.output(field, self._value.shape(room), self._value.dtype)
            out.flags, count = abi.EXPORT_IF_ROOM, ctypes.c_uint64()
            call.run(lib.table_export, self._handle, out, count)
            if (rows := count.value) <= room:
                return call.results(keys[:rows], None if beside is None else beside[:rows])
            # Another thread has inserted since the count. The spare room outgrows one that goes on.
            room = rows * 5 // 4 + 1


class Set(Table):
    """A set of keys, which are compared as bytes."""

    _KIND = abi.SET

    def insert(self, keys: Keys, mask: Array = None, on_duplicate: str = "first") -> Array:
        """Whether each row added its key."""
        return self._insert(keys, None, mask, on_duplicate)[0]

    def insert_with(self, keys: Keys, mask: Array = None, on_duplicate: str = "first") -> Inserted:
        """The same, with every output."""
        return Inserted(*self._insert(keys, None, mask, on_duplicate))

    def keys(self, *, like: Array = None) -> Array:
        """Every key, in no specified order: in NumPy, or in the kind and place of `like`."""
        return self._export(like)[0]


class Map(Table):
    """A value for each key. Keys are compared as bytes."""

    _KIND = abi.MAP

    def __init__(
        self,
        key: Any,
        value: Any,
        *,
        nullable: bool = False,
        capacity: int = 0,
        grow: bool = True,
        load: float | None = None,
        seed: int | None = None,
        device: Device | str = "auto",
    ) -> None:
        """`key` is as for a Set. `value` is a type such as "int64", or a pair such as ("float32", 8)."""
        self._create(key, value, nullable, capacity, grow, load, seed, device)

    @property
    def value_dtype(self) -> str | tuple[str, int]:
        return self._value.public()

    def insert(
        self, keys: Keys, values: Array = None, mask: Array = None, on_duplicate: str = "first"
    ) -> Array:
        """Whether each row added its key.

        `on_duplicate` is "first", "any", "last", "sum", "min", "max", or "count", which takes no values.
        """
        return self._insert(keys, values, mask, on_duplicate)[0]

    def insert_with(
        self, keys: Keys, values: Array = None, mask: Array = None, on_duplicate: str = "first"
    ) -> Inserted:
        """The same, with every output."""
        won = on_duplicate in ("min", "max")
        return Inserted(*self._insert(keys, values, mask, on_duplicate, won=won))

    def find(self, keys: Keys, mask: Array = None, *, missing: Any = None) -> tuple[Array, Array]:
        """Each row's value, or `missing` or else zero, and whether its key is there."""
        batch, out, options = self._batch(keys, mask), sized(abi.row_outputs), None
        values = batch.output(out.values, self._value.shape(batch.count), self._value.dtype)
        found = batch.flags(out.found)
        if missing is not None:
            view = batch.view("missing", missing, self._value.dtype)
            is_one = view.dtype == self._value.dtype and view.bytes == self._value.bytes
            if not is_one or not view.on_host:
                raise InvalidArgument(
                    f"missing is {missing!r}; pass one value of {self.value_dtype!r}, on the CPU"
                )
            options = sized(abi.find_options)
            options.missing_value = view.address
        batch.run(lib.table_find, self._handle, batch.rows, options, out)
        return batch.results(values, found)

    def pop(self, keys: Keys, mask: Array = None) -> tuple[Array, Array]:
        """Erases, and gives the value that each row removed, or zero, and whether it removed one."""
        batch, out = self._batch(keys, mask), sized(abi.row_outputs)
        values = batch.output(out.values, self._value.shape(batch.count), self._value.dtype)
        erased = batch.flags(out.erased)
        batch.run(lib.table_erase, self._handle, batch.rows, out)
        return batch.results(values, erased)

    def items(self, *, like: Array = None) -> tuple[Array, Array]:
        """Every key and its value, in no specified order: in NumPy, or in the kind and place of `like`."""
        return self._export(like)


class Index(Table):
    """A dense id for each key. New keys take the lowest free ids, in row order.

    Ids are int64, or int32 if `id_dtype` says so or JAX is in 32-bit mode.
    """

    _KIND = abi.INDEX

    def insert(
        self, keys: Keys, mask: Array = None, *, id_dtype: Any = None
    ) -> tuple[Array, Array]:
        """Each row's id, and whether it added its key."""
        new, ids, _, _ = self._insert(keys, None, mask, "first", id_dtype)
        return ids, new

    def insert_with(self, keys: Keys, mask: Array = None, *, id_dtype: Any = None) -> Inserted:
        """The same, with every output."""
        return Inserted(*self._insert(keys, None, mask, "first", id_dtype))

    def find(
        self, keys: Keys, mask: Array = None, *, missing: int = -1, id_dtype: Any = None
    ) -> Array:
        """Each row's id, or `missing`."""
        batch, out = self._batch(keys, mask), sized(abi.row_outputs)
        options = sized(abi.find_options)
        options.flags = abi.FIND_MISSING_ID
        options.missing_id = integer("missing", missing, -(2**63), 2**63 - 1)
        ids = self._ids(batch, out, id_dtype)
        batch.run(lib.table_find, self._handle, batch.rows, options, out)
        return batch.result(ids)

    def pop(self, keys: Keys, mask: Array = None, *, id_dtype: Any = None) -> Array:
        """Erases, and gives the id that each row freed, or -1."""
        batch, out = self._batch(keys, mask), sized(abi.row_outputs)
        ids = self._ids(batch, out, id_dtype)
        batch.run(lib.table_erase, self._handle, batch.rows, out)
        return batch.result(ids)

    def keys(self, *, like: Array = None) -> tuple[Array, Array]:
        """Each id's key and whether it is live: in NumPy, or in the kind and place of `like`."""
        return self._export(like)


def load(path: Path, *, device: Device | str = "auto") -> Any:
    """The Set, Map or Index that was saved, on any device and from any language. See also `load_with`."""
    device = device_of(device)
    handle = Handle(
        lib.table_load, lib.table_destroy, device._stream, text("path", os.fsencode(path)), None
    )
    kind = {abi.SET: Set, abi.MAP: Map, abi.INDEX: Index}[_info(device._stream, handle).kind]
    table: Table = object.__new__(kind)
    table._adopt(device, handle)
    return table


def _info(stream: Any, table: Handle) -> abi.table_info:
    info = sized(abi.table_info)
    check(lib.table_get_info(stream, table, ctypes.byref(info)))
    return info


def _layout(code: int, size: int) -> Layout:
    return Layout(NAMES[code], size // TYPES[NAMES[code]][1], size)
