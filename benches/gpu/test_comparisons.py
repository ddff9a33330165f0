"""The comparisons at a tiny scale: they pass on right answers, and fail on one wrong number."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from . import report
from .__main__ import parser
from .outcome import Figure, Outcome, Target
from .run import run
from .stream import Array

# The first call's cases start processes, and the limits do not involve our side.
TABLES = ["4+4", "8+8", "sum:", "ids", "batches", "load", "Zipf", "host", "cubes"]
ATTENTION = ["forward", "with", "decode", "plan alone", "float16", "1024", "5%"]
SUITES = [("tables", TABLES, 2e-5), ("attention", ATTENTION, 0.004), ("large", [], 1e-5)]


@pytest.fixture(autouse=True)
def brief(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(f"{__package__}.contest.MAX_REPEATS", 1)
    monkeypatch.delenv("HASHACCEL_REQUIRE", raising=False)


def compare(out: Path, suite: str, only: list[str], scale: float, *devices: str) -> int | str:
    options = [f"--scale={scale}", "--rounds=1", f"--out={out}", "--without=Fl", "--without=cuC"]
    return run(parser().parse_args([suite, *only, *options, *(f"--device={d}" for d in devices)]))


@pytest.mark.parametrize(("suite", "only", "scale"), SUITES)
def test_right_answers_pass(tmp_path: Path, suite: str, only: list[str], scale: float) -> None:
    assert compare(tmp_path, suite, only, scale, "cpu") == 0
    page = (tmp_path / f"gpu-{suite}.md").read_text()
    assert "judge no target" in page and "| met |" not in page and "failed" not in page
    if suite != "large":
        assert "cpu" in ElementTree.parse(tmp_path / f"gpu-{suite}.svg").getroot().itertext()


@pytest.mark.parametrize(("suite", "only", "scale"), SUITES)
def test_one_wrong_number_fails_each_case(
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
    suite: str,
    only: list[str],
    scale: float,
) -> None:
    right = Array.read

    def wrong(array: Array, start: int = 0, stop: int | None = None) -> torch.Tensor:
        rows = right(array, start, stop)
        last = rows.view(-1)[-1]
        last.copy_(last + 0.25 if rows.is_floating_point() else last ^ True)
        return rows

    monkeypatch.setattr(Array, "read", wrong)
    assert compare(tmp_path, suite, only, scale, "cpu") == 1
    printed = capsys.readouterr().out
    cases = len(re.findall(r"\(\S+ s\):", printed))
    assert printed.count("FAILED, cpu: wrong answer") == cases > 0


def test_an_absent_device_never_passes(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    arguments = tmp_path, "tables", ["4+4: insert any"], 1e-5
    assert "nothing ran" in str(compare(*arguments, "cuda:99"))
    assert compare(*arguments, "cpu", "cuda:99") == 0
    assert re.search(
        r"Skipped:.*\| cuda:99 \| \w", (tmp_path / "gpu-tables.md").read_text(), re.DOTALL
    )
    monkeypatch.setenv("HASHACCEL_REQUIRE", "cuda")
    assert "HASHACCEL_REQUIRE" in str(compare(*arguments, "cpu", "cuda:99"))


@pytest.mark.parametrize(
    ("seconds", "row"),
    [
        ({"ours": 1, "a": 3, "b": 2}, "| b | **2.00x** | 2x | met |"),
        ({"ours": 1, "a": 1.5, "b": 3}, "| a | **1.50x** | 2x | **missed** |"),
        ({"ours": 1, "a": 3}, "| a | **3.00x** | 2x | open: no figure for b |"),
        ({"ours": 1}, "| a, b |  | 2x | not measured |"),
        ({"a": 1, "b": 1}, "| a, b |  | 2x | not measured |"),
    ],
)
def test_a_target_is_met_only_against_every_peer(seconds: dict[str, float], row: str) -> None:
    figures = {name: Figure(time) for name, time in seconds.items()}
    outcome = Outcome("case", [Target("ours", ("a", "b"), 2)], figures=figures)
    assert f"| case | ours {row}" in report.markdown([outcome], [], None, judged=True)
