"""Opens the devices, takes the chosen cases in turn, and writes the report."""

import argparse
import os
import time
from collections.abc import Callable, Sequence

import hashaccel as ha
import torch

from . import attention, chart, report, tables
from .contest import HOME, Cases, Setup, decide
from .outcome import Outcome
from .tables import large

_Chart = Callable[[Sequence[Outcome]], str | None]

_SUITES: dict[str, tuple[Cases, list[str], _Chart]] = {
    "tables": (tables.CASES, tables.DEVICES, chart.rates),
    "attention": (attention.CASES, attention.DEVICES, chart.time_by_share),
    "large": (large.CASES, large.DEVICES, lambda _: None),
}


def run(given: argparse.Namespace) -> int | str:
    """0, or why the run failed. A missed target is only reported."""
    cases, usual, draw = _SUITES[given.command]
    chosen = {text: [name for name in cases if text.lower() in name.lower()] for text in given.only}
    if unknown := [text for text, names in chosen.items() if not names]:
        return f"no case has {unknown[0]!r} in its name; see --list"
    names = [name for name in cases if not chosen or any(name in each for each in chosen.values())]
    if given.list:
        print(*names, sep="\n")
        return 0

    opening, devices = Outcome("opening the devices"), {}
    for name in given.device or usual:
        try:
            devices[name] = ha.Device(name)
        except (ha.DeviceUnavailable, ha.Unsupported) as reason:
            opening.skipped[name] = str(reason)
        except ha.Error as error:
            return f"{name}: {error}"
    _show_reasons([opening])
    if not devices:
        return "nothing ran: none of the devices opens"

    setup = Setup(devices, given.scale, given.rounds, given.peers, given.without, given.autotune)
    judged = setup.scale == 1 and all(device.kind == "gpu" for device in devices.values())
    heading, outcomes = _heading(setup, judged), [opening]
    page = given.out / f"gpu-{given.command}.md"
    picture = page.with_suffix(".svg")
    given.out.mkdir(parents=True, exist_ok=True)
    picture.unlink(missing_ok=True)
    for name in names:
        start = time.monotonic()
        outcomes.append(outcome := decide(name, cases[name], setup))
        cells = ", ".join(f"{who} {report.cell(outcome, who)}" for who in outcome.figures)
        print(f"{name} ({time.monotonic() - start:.1f} s): {cells}", flush=True)
        _show_reasons(outcomes)
        # Written after each case, so that a run that is cut short leaves what it has.
        if drawn := draw(outcomes):
            picture.write_text(drawn)
        page.write_text(report.markdown(outcomes, heading, drawn and picture.name, judged))
    print(f"The report is {page}")
    return _verdict(outcomes)


def _heading(setup: Setup, judged: bool) -> list[str]:
    home = "the CPU"
    if HOME.type == "cuda":
        cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        home = f"{torch.cuda.get_device_name()}, with CUDA {torch.version.cuda} and cuDNN {cudnn}"
    lines = [
        f"hashaccel {ha.__version__}, and PyTorch {torch.__version__} on {home}.",
        f"Medians of {setup.rounds} rounds, at scale {setup.scale:g}.",
        "\n".join(f"- `{name}`: {device.label}" for name, device in setup.devices.items()),
    ]
    caveat = "**The cases were shrunk, or a device is no GPU, so these figures judge no target.**"
    return lines if judged else [*lines, caveat]


def _show_reasons(outcomes: list[Outcome]) -> None:
    """The latest case's failures, and its reasons for skipping that are new."""
    *earlier, latest = outcomes
    for name, reason in latest.skipped.items():
        if all(outcome.skipped.get(name) != reason for outcome in earlier):
            print(f"  skipped, {name}: {reason}", flush=True)
    for name, reason in latest.failed.items():
        print(f"  FAILED, {name}: {reason}", flush=True)


def _verdict(outcomes: list[Outcome]) -> int | str:
    required = os.environ.get("HASHACCEL_REQUIRE", "").split(",")
    failed = sum(len(outcome.failed) for outcome in outcomes)
    skipped = [name for outcome in outcomes for name in outcome.skipped]
    checked = sum(len(outcome.figures) for outcome in outcomes)
    print(f"{checked} timed and checked, {len(skipped)} skipped, {failed} failed")
    for name in skipped:
        if name.partition("/")[0].partition(":")[0] in required:
            return f"{name} was skipped, but HASHACCEL_REQUIRE names it"
    return 1 if failed else 0 if checked else "nothing ran"
