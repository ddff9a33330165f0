"""Times calls of the Python package on 1,000 keys against the same calls made from C.

It needs the package installed, and a C compiler. Both sides use the package's library and one table.
"""

import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import hashaccel as ha
import numpy as np

ROWS, CALLS, ROUNDS = 1000, 200, 101

LOOPS = """
#include <hashaccel.h>

int repeat(const hashaccel_stream* stream, hashaccel_table* table, int calls, int is_insert,
           const uint64_t* keys, int64_t* values, uint8_t* flags) {
  hashaccel_rows rows = {.size = sizeof rows, .keys = hashaccel_host_array(keys, 8 * ROWS)};
  hashaccel_row_outputs out = {.size = sizeof out};
  *(is_insert ? &rows.values : &out.values) = hashaccel_host_array(values, 8 * ROWS);
  *(is_insert ? &out.is_new : &out.found) = hashaccel_host_array(flags, ROWS);
  int failed = 0;
  while (calls--) {
    failed |= is_insert ? hashaccel_table_insert(stream, table, &rows, 0, &out)
                        : hashaccel_table_find(stream, table, &rows, 0, &out);
  }
  return failed;
}
"""


def compile_loops() -> ctypes.CDLL:
    ctypes.CDLL(str(Path(ha.__file__).parent / "lib/libhashaccel.so"), ctypes.RTLD_GLOBAL)
    include = Path(__file__).resolve().parents[1] / "ffi/include"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-shared", "-fPIC", f"-I{include}", f"-DROWS={ROWS}"]
        command = ["cc", *flags, "-xc", "-", "-o", f"{folder}/loops.so"]
        subprocess.run(command, input=LOOPS, text=True, check=True)
        return ctypes.CDLL(f"{folder}/loops.so")


def microseconds(calls: Callable[[], None]) -> float:
    start = time.perf_counter()
    calls()
    return (time.perf_counter() - start) * 1e6 / CALLS


def main() -> None:
    loops, table = compile_loops(), ha.Map("uint64", "int64", capacity=2 * ROWS, device="cpu")
    keys, values = np.random.default_rng(0).integers(0, 2**64, ROWS, np.uint64), np.arange(ROWS)
    c_values, flags = values.copy(), np.empty(ROWS, bool)
    assert table.insert(keys, values).all() and (table.find(keys)[0] == values).all()
    handles = ctypes.c_void_p(table.device._stream), table._handle
    arrays = [ctypes.c_void_p(array.ctypes.data) for array in (keys, c_values, flags)]

    for name in ("insert", "find"):

        def from_c(is_insert: bool = name == "insert") -> None:
            assert loops.repeat(*handles, CALLS, is_insert, *arrays) == 0

        def from_python(is_insert: bool = name == "insert") -> None:
            for _ in range(CALLS):
                table.insert(keys, values) if is_insert else table.find(keys)

        rounds = [(microseconds(from_c), microseconds(from_python)) for _ in range(ROUNDS)]
        assert (flags == (name == "find")).all() and (c_values == values).all()
        c, python = map(statistics.median, zip(*rounds, strict=True))
        more = statistics.median(python - c for c, python in rounds)
        print(f"{name}: C {c:.1f} µs, Python {python:.1f} µs, {more:.1f} µs more")


if __name__ == "__main__":
    main()
