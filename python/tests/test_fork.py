"""Workers that `multiprocessing` forks, as a data loader's are."""

import multiprocessing
import subprocess
import sys
import threading

import hashaccel as ha
import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def in_a_worker(work):
    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(120)
    worker.kill()
    assert worker.exitcode == 0


def test_a_worker_gets_a_whole_table_while_other_threads_change_it():
    table, keys = ha.Map("int64", "int64", device="cpu/threads=2"), np.arange(40_000)
    x, done = np.ones((1, 4, 128, 16), np.float32), threading.Event()
    plan = ha.Mask(causal=True).plan(x, x, device=table.device)

    def work():
        table.insert(keys, on_duplicate="count")
        counts, found = table.find(keys)
        assert found.all() and (counts == counts[0]).all()
        plan.update(ha.Mask(causal=True), x, x)
        assert_array_equal(ha.attention(x, x, x, plan), x)

    def repeat():
        while not done.is_set():
            work()

    others = [threading.Thread(target=repeat) for _ in range(2)]
    for other in others:
        other.start()
    try:
        for _ in range(10):
            in_a_worker(work)
    finally:
        done.set()
        for other in others:
            other.join()


def test_a_worker_is_told_that_its_parent_s_gpu_cannot_work():
    tables = [ha.Set("int64", device="vulkan")]
    tables[0].insert([1])

    def work():
        for call in (lambda: tables[0].contains([1]), lambda: ha.group([1], device="vulkan")):
            with pytest.raises(ha.DeviceUnavailable, match="was forked.*spawn"):
                call()
        tables.clear()
        assert "was forked" in ha.absent_devices()["vulkan"]
        assert ha.Set("int64").insert([1, 1]).tolist() == [True, False]

    in_a_worker(work)
    assert tables[0].contains([1, 2]).tolist() == [True, False]


def test_auto_chooses_again_in_a_child_which_then_exits_as_any_program_does():
    """`multiprocessing` ends its workers without the handlers that this runs."""
    program = """
import os, signal, hashaccel as ha
os.environ["HASHACCEL_DEVICE"] = "vulkan"
tables = ha.Set("int64"), ha.Set("int64", device="cpu/threads=2")
del os.environ["HASHACCEL_DEVICE"]
tables[0].insert([1])
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0 and len(tables[0]) == 1
else:
    signal.alarm(120)
    assert (tables[0].device.name, ha.Set("int64").device.name) == ("vulkan:0", "cpu:0")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
