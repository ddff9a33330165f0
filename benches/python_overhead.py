"""Times calls of the Python package on 1,000 keys against the same calls made from C.

It needs the package installed, and a C compiler. Both sides use the package's library and one table, and
must give the same answers. PyTorch, Arrow and JAX are timed if they are there. HASHACCEL_ROUNDS sets
the rounds.
"""

import ctypes
import functools
import importlib.util
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hashaccel as ha
import numpy as np
from hashaccel import _abi as abi
from hashaccel._native import Call, sized

ROWS, CALLS, ROUNDS = 1000, 50, int(os.environ.get("HASHACCEL_ROUNDS", "21"))

RANDOM = np.random.default_rng(0)
KEYS, VALUES = RANDOM.integers(0, 2**63, ROWS), np.arange(ROWS)
SMALL, MASK = KEYS.astype(np.int32), RANDOM.random(ROWS) < 0.9
START, EMPTY = RANDOM.integers(0, 256, ROWS, np.uint32), np.zeros(256, np.uint32)

Convert = Callable[[Any], Any]


@dataclass
class Case:
    """A call from Python, and the function and structs that make it from C."""

    python: Callable[[], Any]
    function: str
    rows: Any
    out: tuple[Any, dict[str, Any]]
    """Its struct, and the arrays in the order that Python gives them."""
    table: Any = None
    options: Any = None
    keeps: list[Any] = field(default_factory=list)


def struct_of(struct: Any, **fields: Any) -> Any:
    made = sized(struct) if hasattr(struct, "size") else struct()
    for name, given in fields.items():
        is_array = isinstance(given, np.ndarray)
        setattr(
            made, name, abi.array(host=given.ctypes.data, bytes=given.nbytes) if is_array else given
        )
    return made


def outputs(struct: Any = abi.row_outputs, **arrays: Any) -> tuple[Any, dict[str, Any]]:
    """Each array is given as itself, or as its type."""
    made: dict[str, Any] = {
        name: np.empty(ROWS, each) if isinstance(each, type) else each
        for name, each in arrays.items()
    }
    is_narrow = any(each.dtype == np.int32 for each in made.values())
    return struct_of(struct, **made, **({"id_dtype": abi.I32} if is_narrow else {})), made


def table_cases(library: str, convert: Convert) -> Iterator[tuple[str, Case]]:
    keys, values, mask = map(convert, (KEYS, VALUES, MASK))
    plain, masked = struct_of(abi.rows, keys=KEYS), struct_of(abi.rows, keys=KEYS, mask=MASK)

    def case(
        table: Any, verb: str, given: tuple[Any, ...], rows: Any, out: Any, **named: Any
    ) -> Case:
        """A case on a table that has taken these keys."""
        table.insert(given[0], *[values] * isinstance(table, ha.Map))
        function = {"contains": "find", "pop": "erase"}.get(verb, verb)
        return Case(
            functools.partial(getattr(table, verb), *given, **named), function, rows, out, table
        )

    new_set, new_index = (functools.partial(kind, device="cpu") for kind in (ha.Set, ha.Index))
    new_map = functools.partial(ha.Map, "int64", "int64", device="cpu")
    yield "Set.insert", case(new_set("int64"), "insert", (keys,), plain, outputs(is_new=bool))
    yield "Set.contains", case(new_set("int64"), "contains", (keys,), plain, outputs(found=bool))
    yield "Set.erase", case(new_set("int64"), "erase", (keys,), plain, outputs(erased=bool))
    rows, out = struct_of(abi.rows, keys=KEYS, values=VALUES, mask=MASK), outputs(is_new=bool)
    yield "Map.insert, masked", case(new_map(), "insert", (keys, values, mask), rows, out)
    yield "Map.find", case(new_map(), "find", (keys,), plain, outputs(values=int, found=bool))
    made = case(new_map(), "find", (keys, mask), masked, outputs(values=int, found=bool), missing=7)
    made.options = struct_of(abi.find_options, missing_value=VALUES[7:].ctypes.data)
    yield "Map.find, masked, missing", made
    yield "Map.pop", case(new_map(), "pop", (keys,), plain, outputs(values=int, erased=bool))
    out = outputs(ids=np.int32, is_new=bool)
    made = case(new_index("int64"), "insert", (keys, mask), masked, out, id_dtype=np.int32)
    yield "Index.insert, masked, id_dtype", made

    def of_columns(table: Any, given: Any, *columns: dict[str, Any]) -> Case:
        raw = (abi.column * len(columns))(
            *(struct_of(abi.column, field_bytes=it["data"].itemsize, **it) for it in columns)
        )
        rows = struct_of(abi.rows, columns=ctypes.addressof(raw), column_count=len(raw))
        made = case(table, "find", (given,), rows, outputs(ids=int))
        made.keeps.append(raw)
        return made

    yield "Index.find", case(new_index("int64"), "find", (keys,), plain, outputs(ids=int))
    table, pair = new_index(["int64", "int32"]), (keys, convert(SMALL))
    yield "Index.find, two columns", of_columns(table, pair, {"data": KEYS}, {"data": SMALL})
    if library in ("NumPy", "PyTorch"):
        strided = convert(KEYS.repeat(2))[::2]
        yield (
            "Index.find, strided",
            case(new_index("int64"), "find", (strided,), plain, outputs(ids=int)),
        )
    if library in ("NumPy", "Arrow"):
        nulls = np.ma.array(KEYS, mask=~MASK) if library == "NumPy" else convert(KEYS, mask=~MASK)  # type: ignore[call-arg]
        # Arrow's nulls are bits, and NumPy's bytes.
        valid = MASK if library == "NumPy" else np.packbits(MASK, bitorder="little")
        flags = (library == "NumPy") * abi.COLUMN_VALIDITY_BYTES
        column = {"data": KEYS, "validity": valid, "flags": flags}
        made = of_columns(new_index("int64", nullable=True), nulls, column)
        made.keeps.append(valid)
        yield "Index.find, nulls", made


def row_cases(convert: Convert) -> Iterator[tuple[str, Case]]:
    keys, rows = convert(KEYS), struct_of(abi.rows, keys=KEYS, key_bytes=8)
    out = outputs(abi.group_outputs, offsets=np.empty(ROWS + 1, int), rows=int, ids=int)
    yield "group", Case(functools.partial(ha.group, keys), "group", rows, out)
    few, mask, kept = KEYS % 100, convert(MASK), MASK.sum()
    struct, arrays = outputs(abi.group_outputs, offsets=np.empty(ROWS + 1, int), rows=int, ids=int)
    out = struct, arrays | {"offsets": arrays["offsets"][:101], "rows": arrays["rows"][:kept]}
    call: Callable[[], Any] = functools.partial(ha.group, convert(few), mask)
    masked = struct_of(abi.rows, keys=few, key_bytes=8, mask=MASK)
    yield "group, masked, 100 groups", Case(call, "group", masked, out, keeps=[few])
    out = outputs(abi.group_outputs, offsets=np.empty(9, int), rows=int, ids=int)
    yield "partition", Case(functools.partial(ha.partition, keys, 8), "partition", rows, out)
    out = outputs(abi.pair_outputs, left=int, right=int)
    yield "join", Case(functools.partial(ha.join, keys, keys), "join", rows, out)
    out = outputs(abi.pair_outputs, left=np.empty(kept, int), right=np.empty(kept, int))
    call = functools.partial(ha.join, keys, keys, left_mask=mask, right_mask=mask)
    masked = struct_of(abi.rows, keys=KEYS, key_bytes=8, mask=MASK)
    yield "join, both sides masked", Case(call, "join", masked, out)
    count = functools.partial(ha.join_count, keys, keys)
    yield "join_count", Case(count, "join_count", rows, (None, {"pairs": ROWS}))

    for name, active in (
        ("reserve_slots", {}),
        ("reserve_slots, active", {"active": MASK.astype(np.uint32)}),
    ):
        held = {"fill": EMPTY.copy(), "occupancy": EMPTY.copy()}
        placed, arrays = outputs(abi.slot_outputs, bucket=np.uint32, slot=np.uint32, placed=bool)
        placed.flags, step = abi.SLOTS_BYTE_FLAGS, START | 1
        given = map(convert, (EMPTY, EMPTY, START, step, *active.values()))
        call = functools.partial(ha.reserve_slots, *given, bucket_size=8)
        rows = struct_of(abi.slot_requests, start=START, step=step, **active)
        buckets = struct_of(abi.buckets, bucket_size=8, **held)
        yield (
            name,
            Case(
                call, "reserve_slots", rows, (placed, held | arrays), None, buckets, [step, active]
            ),
        )


def compile_loops() -> ctypes.CDLL:
    ctypes.CDLL(str(Path(ha.__file__).parent / "lib/libhashaccel.so"), ctypes.RTLD_GLOBAL)
    source = Path(__file__).resolve().with_suffix(".c")
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O2", "-shared", "-fPIC", f"-I{source.parents[1]}/ffi/include", source]
        subprocess.run([*map(str, command), "-o", f"{folder}/loops.so"], check=True)
        return ctypes.CDLL(f"{folder}/loops.so")


def microseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) * 1e6 / CALLS


def trial(loops: ctypes.CDLL, device: ha.Device, case: Case) -> Callable[[], float]:
    """What measures how much more a call costs from Python."""
    structs = (it and ctypes.addressof(it) for it in (case.rows, case.options, case.out[0]))
    table = None if case.table is None else case.table._handle.address
    call = (ctypes.c_void_p * 5)(device._stream, table, *structs)
    repeat = getattr(loops, f"repeat_{case.function}")

    def more() -> float:
        # Each side first runs once, to bring its own code and data into the caches.
        failed, start = repeat(call, 1), time.perf_counter()
        failed |= repeat(call, CALLS)
        in_c, got = (time.perf_counter() - start) * 1e6 / CALLS, case.python()
        assert not failed
        for ours, theirs in zip(
            got if isinstance(got, tuple) else [got], case.out[1].values(), strict=True
        ):
            assert np.array_equal(ours, theirs)
        return microseconds(case.python) - in_c

    return more


def own_costs(convert: Convert) -> Iterator[tuple[str, Callable[[], float]]]:
    """The steps of a call that the arrays' library takes."""
    keys = convert(KEYS)
    call = Call(keys, "cpu")
    flags, numbers = (call.output(abi.array(), (ROWS,), dtype) for dtype in ("bool", "int64"))

    def read() -> float:
        # An array is let go with its call, so each read needs a call of its own.
        unread = microseconds(lambda: Call(keys, "cpu"))
        return microseconds(lambda: Call(keys, "cpu").view("keys", keys, None)) - unread

    yield "Reading one array", read
    yield "Handing over flags", lambda: microseconds(lambda: call.result(flags))
    yield "Handing over numbers", lambda: microseconds(lambda: call.result(numbers))
    sizes = itertools.cycle(
        [call.output(abi.array(), (n,), "int64") for n in range(ROWS - 200, ROWS)]
    )
    yield "The same, of 200 lengths in turn", lambda: microseconds(lambda: call.result(next(sizes)))


def libraries() -> dict[str, Convert]:
    found: dict[str, Convert] = {"NumPy": np.asarray}
    if importlib.util.find_spec("torch"):
        found["PyTorch"] = importlib.import_module("torch").tensor
    if importlib.util.find_spec("pyarrow"):
        found["Arrow"] = importlib.import_module("pyarrow").array
    if importlib.util.find_spec("jax"):
        jax = importlib.import_module("jax")
        jax.config.update("jax_enable_x64", True)
        found["JAX"] = functools.partial(jax.device_put, device=jax.devices("cpu")[0])
    return found


def main() -> None:
    loops, device, found = compile_loops(), ha.Set("int8", device="cpu").device, libraries()
    trials = {}
    for library, convert in found.items():
        for name, case in (*table_cases(library, convert), *row_cases(convert)):
            trials[name, library] = trial(loops, device, case)
        trials |= {(name, library): step for name, step in own_costs(convert)}
    # The cases take turns, so that a slow spell of the host falls on all alike.
    rounds = [[more() for more in trials.values()] for _ in range(ROUNDS)]
    cells = {
        key: f"{more:.0f}" for key, more in zip(trials, np.median(rounds, axis=0), strict=True)
    }
    print("| µs more than C", *found, "", sep=" | ")
    for name in dict.fromkeys(name for name, _ in trials):
        print(f"| {name}", *(cells.get((name, library), "") for library in found), "", sep=" | ")


if __name__ == "__main__":
    main()
