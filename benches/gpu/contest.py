"""Times a case's contenders in turns, and checks their answers."""

import gc
import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import hashaccel as ha
import torch

from .outcome import Figure, Outcome, Skip, Target, Wrong

HOME = torch.device("cuda" if torch.cuda.is_available() else "cpu")
"""Where inputs are made, answers are checked, and the peers run."""

ROUND_SECONDS, MAX_REPEATS = 0.02, 256


@dataclass(frozen=True)
class Setup:
    devices: dict[str, ha.Device]
    """Those that opened, by the names that they were asked for by."""
    scale: float
    rounds: int
    peers: Path
    without: list[str]
    autotune: bool

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * self.scale))


@dataclass
class Contender:
    run: Callable[[], object]
    wait: Callable[[], object]
    check: Callable[[], object]
    """Raises Wrong unless the latest run left the right answer."""
    reset: Callable[[], object] | None = None
    """Undoes a run, off the clock. With none, a round has many runs."""
    note: Callable[[], str] = str

    def seconds(self, repeats: int = 1) -> float:
        if self.reset:
            self.reset()
        self.wait()
        start = time.perf_counter()
        for _ in range(repeats):
            self.run()
        self.wait()
        return (time.perf_counter() - start) / repeats


Entry = Callable[[], Contender | Figure]
"""Readies a contender, or gives the figure of one that times and checks itself."""


@dataclass
class Contest:
    entries: dict[str, Entry]
    targets: list[Target]
    rows: int | None = None
    kept: float | None = None


Cases = dict[str, Callable[[Setup], Contest]]


def wait_at_home() -> None:
    if HOME.type == "cuda":
        torch.cuda.synchronize()


def require_cuda() -> None:
    if HOME.type != "cuda":
        raise Skip("PyTorch sees no CUDA device")


def require_equal(what: str, got: torch.Tensor | int, expected: torch.Tensor | int) -> None:
    got, expected = torch.as_tensor(got, device=HOME), torch.as_tensor(expected, device=HOME)
    if got.shape != expected.shape:
        raise Wrong(f"{what} has shape {tuple(got.shape)}, not {tuple(expected.shape)}")
    places = (got != expected).flatten().nonzero()
    if len(places):
        at = int(places[0])
        first = f"{got.flatten()[at].item()}, not {expected.flatten()[at].item()}"
        raise Wrong(f"{what}: {len(places)} of {got.numel()} differ; number {at} is {first}")


def fastest(settings: Iterable[Callable[[], Contender]]) -> Contender:
    """Tries one at a time, so that only one holds memory."""

    def trial(setting: Callable[[], Contender]) -> float:
        contender = setting()
        return min(contender.seconds() for _ in range(3))

    return min(settings, key=trial)()


def decide(name: str, case: Callable[[Setup], Contest], setup: Setup) -> Outcome:
    """Whatever goes wrong is recorded, so that the other contenders and cases still run."""
    outcome = Outcome(name)
    torch.manual_seed(0)
    with _recording(outcome, "every contender"):
        _release_memory()
        _hold(case(setup), setup, outcome)
    return outcome


def _hold(contest: Contest, setup: Setup, outcome: Outcome) -> None:
    outcome.targets, outcome.rows, outcome.kept = contest.targets, contest.rows, contest.kept
    ready: dict[str, tuple[Contender, int, list[float]]] = {}
    for name, entry in contest.entries.items():
        with _recording(outcome, name):
            if any(word.lower() in name.lower() for word in setup.without):
                raise Skip("left out by --without")
            _release_memory()
            contender = entry()
            if isinstance(contender, Figure):
                outcome.figures[name] = contender
                continue
            # The first run compiles kernels and allocates.
            contender.seconds()
            repeats = 1 if contender.reset else int(ROUND_SECONDS / contender.seconds())
            ready[name] = contender, min(max(repeats, 1), MAX_REPEATS), []

    for _ in range(setup.rounds):
        for name, (contender, repeats, times) in ready.items():
            if name not in outcome.failed:
                with _recording(outcome, name):
                    wait_at_home()
                    times.append(contender.seconds(repeats))

    for name, (contender, _, times) in ready.items():
        if len(times) == setup.rounds:
            with _recording(outcome, name):
                note, median = contender.note(), statistics.median(times)
                contender.check()
                outcome.figures[name] = Figure(median, (max(times) - min(times)) / median, note)


@contextmanager
def _recording(outcome: Outcome, name: str) -> Iterator[None]:
    try:
        yield
    except (Skip, ha.Unsupported, ha.OutOfMemory, torch.OutOfMemoryError) as reason:
        outcome.skipped[name] = " ".join(str(reason).split())
    except Wrong as wrong:
        outcome.failed[name] = f"wrong answer: {wrong}"
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        outcome.failed[name] = summary(error)


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _release_memory() -> None:
    """What PyTorch keeps for later is of no use to the other contenders."""
    if HOME.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
