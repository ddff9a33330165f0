"""What an installation holds."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path

import hashaccel as ha

FOLDER = Path(ha.__file__).parent


def test_it_is_typed_and_carries_every_backend():
    assert (FOLDER / "py.typed").exists()
    for device in ("cpu", "vulkan"):
        assert ha.Index("int8", device=device).insert([5, 6, 5])[0].tolist() == [0, 1, 0]
    ha.devices()
    libraries = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for name in ("", "_cpu", "_vulkan", "_cuda"):
        assert str((FOLDER / f"lib/libhashaccel{name}.so").resolve()) in libraries


def test_its_tag_names_the_stable_abi():
    wheel = importlib.metadata.distribution("hashaccel").read_text("WHEEL")
    assert "Tag: cp311-abi3-linux_" in wheel


def test_it_imports_no_other_array_library():
    program = "import sys, hashaccel; hashaccel.group([1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "jax", "cupy", "pyarrow", "transformers"} & set(modules)


def test_the_process_can_end_while_a_daemon_thread_calls():
    program = """
import threading, hashaccel as ha, numpy as np
has_called = threading.Event()
def work():
    while True:
        ha.join(*[np.arange(2000)[::2]] * 2)
        has_called.set()
threading.Thread(target=work, daemon=True).start()
assert has_called.wait(60)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_a_plugin_comes_from_an_added_folder(tmp_path):
    (tmp_path / "libhashaccel_cpu.so").symlink_to(ha.Device("cpu").plugin)
    program = """
import sys, hashaccel as ha
ha.Set("int8", device="cpu")
ha.add_plugin_folder(sys.argv[1])
print(ha.Set("int8", device="cpu").device.plugin.parent, end="")
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path]) == bytes(tmp_path)
