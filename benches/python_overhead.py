"""Times calls of the Python package on 1,000 keys against the same calls made from C.

It needs the package installed, and a C compiler. Both sides use the package's library and one table.
Tensors are timed too if PyTorch is there.
"""

import ctypes
import importlib.util
import itertools
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hashaccel as ha
import numpy as np
from hashaccel import _abi as abi
from hashaccel._library import sized

ROWS, CALLS, ROUNDS = 1000, 50, 41

LOOP = """
#include <hashaccel.h>

int repeat(const hashaccel_stream* stream, hashaccel_table* table, int calls, char verb,
           const hashaccel_rows* rows, const hashaccel_row_outputs* out) {
  int failed = 0;
  while (calls--) {
    failed |= verb == 'i'   ? hashaccel_table_insert(stream, table, rows, 0, out)
              : verb == 'e' ? hashaccel_table_erase(stream, table, rows, out)
                            : hashaccel_table_find(stream, table, rows, 0, out);
  }
  return failed;
}
"""

# Each table's method, and the outputs of the C call in the order that the method gives them.
CASES = [
    ("Set", "insert", ["is_new"]),
    ("Set", "contains", ["found"]),
    ("Set", "erase", ["erased"]),
    ("Map", "insert", ["is_new"]),
    ("Map", "find", ["values", "found"]),
    ("Map", "erase", ["erased"]),
    ("Index", "insert", ["ids", "is_new"]),
    ("Index", "find", ["ids"]),
    ("Index", "erase", ["erased"]),
]


def compile_loop() -> Any:
    ctypes.CDLL(str(Path(ha.__file__).parent / "lib/libhashaccel.so"), ctypes.RTLD_GLOBAL)
    include = Path(__file__).resolve().parents[1] / "ffi/include"
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O2", "-shared", "-fPIC", f"-I{include}", "-xc", "-"]
        subprocess.run([*command, "-o", f"{folder}/loop.so"], input=LOOP, text=True, check=True)
        return ctypes.CDLL(f"{folder}/loop.so").repeat


def struct_of(struct: Any, arrays: dict[str, Any]) -> Any:
    made = sized(struct)
    for field, array in arrays.items():
        setattr(made, field, abi.array(host=array.ctypes.data, bytes=array.nbytes))
    return ctypes.byref(made)


def microseconds(calls: Callable[[], None]) -> float:
    start = time.perf_counter()
    calls()
    return (time.perf_counter() - start) * 1e6 / CALLS


def trial(
    repeat: Any, case: tuple[str, str, list[str]], convert: Callable[[Any], Any], masked: bool
) -> Callable[[], float]:
    """What measures how much more a call costs from Python. Both sides must give the same answers."""
    (kind, verb, fields), random = case, np.random.default_rng(0)
    inputs: dict[str, Any] = {"keys": random.integers(0, 2**63, ROWS)}
    if kind == "Map":
        inputs["values"] = np.arange(ROWS)
    table = getattr(ha, kind)(*["int64"] * len(inputs), capacity=2 * ROWS, device="cpu")
    table.insert(*inputs.values())
    if verb != "insert":
        inputs.pop("values", None)
    if masked:
        inputs["mask"] = random.random(ROWS) < 0.9
    outputs = {name: np.ones(ROWS, int if name in ("values", "ids") else bool) for name in fields}
    # The structs only point at these arrays, which `arguments` and `more` keep alive.
    structs = struct_of(abi.rows, inputs), struct_of(abi.row_outputs, outputs)
    handles = ctypes.c_void_p(table.device._stream), table._handle
    method, arguments = getattr(table, verb), [*map(convert, inputs.values())]

    def from_c() -> None:
        assert repeat(*handles, CALLS, ord(verb[0]), *structs) == 0

    def from_python() -> None:
        for _ in range(CALLS):
            method(*arguments)

    def more() -> float:
        difference = -microseconds(from_c) + microseconds(from_python)
        answers = np.asarray(method(*arguments)).reshape(-1, ROWS)
        assert np.array_equal(answers, [*outputs.values()])
        return difference

    return more


def main() -> None:
    libraries: dict[str, Callable[[Any], Any]] = {"NumPy": np.asarray}
    if importlib.util.find_spec("torch"):
        libraries["PyTorch"] = importlib.import_module("torch").from_numpy
    repeat, forms = compile_loop(), [*itertools.product(libraries.values(), (False, True))]
    trials = [[trial(repeat, case, *form) for form in forms] for case in CASES]
    # The cases take turns, so that a slow spell of the host falls on all alike.
    rounds = [[[more() for more in row] for row in trials] for _ in range(ROUNDS)]
    print("µs more than C", *(f"{name} | {name}, masked" for name in libraries), sep=" | ")
    for (kind, verb, _), row in zip(CASES, np.median(rounds, axis=0), strict=True):
        print(f"{kind}.{verb}", *(f"{more:.1f}" for more in row), sep=" | ")


if __name__ == "__main__":
    main()
