"""A wrong argument raises an error that says what to pass."""

import hashaccel as ha
import numpy as np
import pytest

KEYS, X = np.arange(3), np.ones((1, 2, 4, 8), np.float32)
U32 = np.zeros(4, np.uint32)

TABLE_MISTAKES = [
    (lambda m: m.insert(KEYS.astype("int32"), KEYS), r"keys is int32 .*pass int64 of shape \(rows,\)"),
    (lambda m: m.insert(KEYS.astype("uint64"), KEYS), "keys is uint64 .*pass int64"),
    (lambda m: m.insert(KEYS.astype(">i8"), KEYS), "keys has the type >i8; pass one of"),
    (lambda m: m.insert(np.ones((3, 2), int), KEYS), r"shape \(3, 2\); pass int64 of shape \(rows,\)"),
    (lambda m: m.insert(KEYS, KEYS * 1.0), "values is float64 .*pass int64"),
    (lambda m: m.insert(KEYS, KEYS[:2]), "values has 2 rows, but keys has 3"),
    (lambda m: m.insert(KEYS), "a map needs a value for each key"),
    (lambda m: m.insert(KEYS, np.ma.array(KEYS, mask=[0, 1, 0])), "values has nulls"),
    (lambda m: m.insert(np.ma.array(KEYS, mask=[0, 1, 0]), KEYS), "pass nullable=True"),
    (lambda m: m.insert(KEYS, KEYS, KEYS), r"mask is int64 .*pass bool of shape \(3,\)"),
    (lambda m: m.insert(KEYS, KEYS, [True]), r"mask .*\(1,\); pass bool of shape \(3,\)"),
    (lambda m: m.insert(KEYS, KEYS, on_duplicate="add"), "pass one of 'first', .*'sum'"),
    (lambda m: m.insert([1.5], [1]), "keys has numbers that are not int64"),
    (lambda m: m.insert([2**63], [1]), "keys .* int64"),
    (lambda m: m.insert(7, 1), "keys is a scalar.*pass an array"),
    (lambda m: m.insert((KEYS, KEYS), KEYS), "16 bytes, but the table's keys have 8"),
    (lambda m: m.find(np.array(["a"])), "keys has the type str.*pass one of"),
    (lambda m: m.find(KEYS, missing=[1, 2]), "pass one value of 'int64'"),
    (lambda m: m.reserve(-1), "capacity is -1; it must be from 0"),
    (lambda m: m.save("a\0b"), "path has a zero byte"),
]  # fmt: skip

MISTAKES = [
    (lambda: ha.Map("int64", None), "value has the type None; pass one of"),
    (lambda: ha.Set(("int64", 33)), "264 bytes; it must have 1 to 256"),
    (lambda: ha.Set("int64", load=0.99), "0.95"),
    (lambda: ha.Set("int64", load=0), "0.95"),
    (lambda: ha.Set("int64", capacity=1.5), "capacity is 1.5; pass an integer"),
    (lambda: ha.Set("int64", device=0), 'device is 0; pass a Device, or a name such as "cpu"'),
    (lambda: ha.Index(["int64", "int8"]).find((KEYS,)), "pass a tuple of 2"),
    (lambda: ha.Index(["int64", "int8"]).find((KEYS, KEYS)), "column 1 is int64 .*pass int8"),
    (lambda: ha.group((KEYS, KEYS[:2])), "column 1 has 2 rows, but key column 0 has 3"),
    (lambda: ha.group(KEYS, id_dtype="uint8"), "pass one of 'int64', 'int32'"),
    (lambda: ha.partition(KEYS, 0), "shards is 0; it must be from 1"),
    (lambda: ha.join(KEYS, KEYS, "outer"), "pass one of 'inner'"),
    (lambda: ha.join(KEYS * 1.0, KEYS), r"float64.*pass the right keys' types, \['int64'\]"),
    (lambda: ha.reserve_slots(U32, U32, KEYS, U32, bucket_size=8), "start is int64 .*uint32"),
    (lambda: ha.attention(X.astype("float64"), X, X), "q is f64; it must be f32"),
    (lambda: ha.attention(X, X.astype("float16"), X), "f32, f16 and f32; they must be of one type"),
    (lambda: ha.attention(X, X[..., :7], X), "k has a head size of 7, but q has 8"),
    (lambda: ha.attention(X[None], X, X), "up to 4 axes"),
    (lambda: ha.attention(X, None, X), "2 to 4 axes"),
    (lambda: ha.attention(X, X, X, np.ones((4, 4), bool)), r"pass a Mask, such as Mask\(keep"),
    (lambda: ha.attention(X, X, X, ha.Mask(keep=np.ones((4, 5), bool))), "keep .* does not broadcast from"),
    (lambda: ha.attention(X[:, :, :1], X, X, ha.Mask(causal=True)), "needs an offset"),
    (lambda: ha.attention(X, X, X, ha.Mask(window=3)), "window .*pass a pair"),
    (lambda: ha.attention(X, X, X, ha.Mask(kv_lengths=[5])), "is 5; it must be 0 to 4"),
    (lambda: ha.attention(X, X, X, out_dtype="float16"), "out is f16"),
    (lambda: ha.merge_in_place((np.broadcast_to(X, X.shape), X[..., :2]), (X, X[..., :2])), "totals cannot be changed in place; pass a writable"),
    (lambda: ha.merge_in_place((X.copy(), X[..., :2].tolist()), (X, X[..., :2])), "statistics of totals cannot be changed"),
    (lambda: ha.add_plugin_folder("absent"), "not a folder"),
    (lambda: ha.attention(X, X, X, softcap=0), "pass a positive number, or None"),
    (lambda: ha.attention(X, X, X, ha.Mask().plan(X, X), device="vulkan"), "the plan is on cpu:0"),
]  # fmt: skip


@pytest.mark.parametrize(("mistake", "advice"), TABLE_MISTAKES)
def test_a_refused_batch_changes_nothing(mistake, advice):
    table = ha.Map("int64", "int64")
    with pytest.raises(ha.InvalidArgument, match=advice):
        mistake(table)
    assert len(table) == 0


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES)
def test_a_mistake_is_named(mistake, advice):
    with pytest.raises(ha.InvalidArgument, match=advice):
        mistake()


def test_each_failure_has_its_class(tmp_path):
    with pytest.raises(ha.DeviceUnavailable, match="abacus"):
        ha.Set("int32", device="abacus")
    with pytest.raises(ha.FileError, match="absent"):
        ha.load(tmp_path / "absent")
    (tmp_path / "text").write_text("This is not a table.")
    with pytest.raises(ha.DamagedSnapshot):
        ha.load(tmp_path / "text")
