"""Sizing and reserving scratch."""

import hashaccel as ha
import numpy as np
import pytest


@pytest.fixture
def empty(device):
    """A device that holds no scratch."""
    opened = ha.Device(device)
    opened.set_scratch_cap(0)
    opened.set_scratch_cap(None)
    return opened


KEYS = np.arange(500, dtype=np.uint32) % 64
FILL = np.zeros(64, np.uint32)


@pytest.mark.parametrize(
    ("work", "call"),
    [
        (ha.Work.group(500, 8, columns=True), lambda on: ha.group((KEYS, KEYS), device=on)),
        (ha.Work.partition(500, 4, 3), lambda on: ha.partition(KEYS, 3, device=on)),
        (ha.Work.join(9, 500, 4, nulls=True), lambda on: ha.join(KEYS[:9], KEYS, device=on)),
        (
            ha.Work.slots(500, 64, 8),
            lambda on: ha.reserve_slots(FILL, None, KEYS, KEYS, bucket_size=8, device=on),
        ),
    ],
)
def test_work_takes_only_what_was_reserved(empty, work, call):
    size = ha.reserve_scratch(work, size_only=True, device=empty)
    assert empty.scratch_usage().peak == 0
    assert ha.reserve_scratch(work, (KEYS, KEYS), device=empty) == size
    call(empty)
    assert empty.scratch_usage() == ha.ScratchUsage(None, size, size)


def test_attention_takes_only_what_was_reserved(empty, rng):
    x = rng.standard_normal((2, 30, 8)).astype(np.float16)
    forward = ha.reserve_attention_scratch(x, x, x, device=empty)
    out, stats = ha.attention(x, x, x, return_stats=True, device=empty)
    assert empty.scratch_usage().peak == forward
    none = ha.reserve_attention_scratch(x, x, x, dout=x, gradients=(), device=empty)
    backward = ha.reserve_attention_scratch(x, x, x, dout=x, size_only=True, device=empty)
    assert none == 0 and empty.scratch_usage().peak == forward
    ha.reserve_attention_scratch(x, x, x, dout=x, device=empty)
    ha.attention_backward(x, x, x, out, stats, x, device=empty)
    assert empty.scratch_usage().peak == max(forward, backward)


def test_bad_work_is_refused():
    x = np.zeros((1, 8), np.float32)
    for call, text in [
        (lambda: ha.Work(), "Work.group"),
        (lambda: ha.Work.group(-1, 8), "rows"),
        (lambda: ha.reserve_scratch(1000), "pass a Work"),
        (lambda: ha.reserve_scratch(ha.Work.partition(9, 8, 0)), "shards is 0"),
        (lambda: ha.reserve_attention_scratch(x, x, x, dout=x, gradients=["dq"]), "gradients has"),
    ]:
        with pytest.raises(ha.InvalidArgument, match=text):
            call()
