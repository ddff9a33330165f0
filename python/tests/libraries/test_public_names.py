"""No public name goes, and no call that works today stops working."""

import runpy
from pathlib import Path

import hashaccel as ha
import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[2] / "public_names.py"))
describe, broken, RECORDED = (
    TOOL["describe"],
    TOOL["broken"],
    TOOL["RECORD"].read_text().splitlines(),
)


def test_every_recorded_name_and_signature_still_holds():
    assert broken(RECORDED, describe()) == []


def test_a_lost_method_and_a_changed_default_are_seen(monkeypatch):
    monkeypatch.delattr(ha.Index, "pop")
    monkeypatch.setattr(ha.join, "__defaults__", ("left",))
    lost = [line.partition("(")[0] for line in broken(RECORDED, describe())]
    assert lost == ["hashaccel.Index.pop", "hashaccel.join"]


@pytest.mark.parametrize(
    ("new", "holds"),
    [
        ("a, b=1, d=3, *, c=2, e=4", True),
        ("a=0, b=1, c=2, **rest", True),
        ("a, *, c=2", False),
        ("a, b=1", False),
        ("x, b=1, *, c=2", False),
        ("a, /, b=1, *, c=2", False),
        ("a, d=3, b=1, *, c=2", False),
        ("a, *, b=1, c=2", False),
        ("a, b, *, c=2", False),
        ("a, b=1, *, c=0", False),
        ("a, b=1, *, c=2, d", False),
    ],
)
def test_parameters_may_only_be_added_or_relaxed(new, holds):
    assert (broken(["f(a, b=1, *, c=2)"], [f"f({new})", "g()"]) == []) == holds
