"""A run's outcomes as Markdown."""

from collections.abc import Iterable, Sequence

from .outcome import Figure, Outcome, Target


def shown(outcome: Outcome, figure: Figure) -> float:
    """G rows a second, or else milliseconds."""
    return outcome.rows / figure.seconds / 1e9 if outcome.rows else figure.seconds * 1e3


def three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def contenders(outcomes: Sequence[Outcome]) -> list[str]:
    return [*dict.fromkeys(name for outcome in outcomes for name in outcome.figures)]


def cell(outcome: Outcome, name: str) -> str:
    if name in outcome.figures:
        return three_digits(shown(outcome, outcome.figures[name]))
    return "**failed**" if name in outcome.failed else "skipped" if name in outcome.skipped else ""


def markdown(
    outcomes: Sequence[Outcome], heading: Sequence[str], chart: str | None, judged: bool
) -> str:
    """Targets are `judged` only for a run at full size on real GPUs."""
    names, parts = contenders(outcomes), [*heading]
    timed = [outcome for outcome in outcomes if outcome.figures]
    unit = "G rows, accesses or bytes a second" if any(o.rows for o in timed) else "Milliseconds"
    parts += _table(
        f"{unit}. Each figure's answer was checked.",
        ["Case", *names],
        ([outcome.case, *(cell(outcome, name) for name in names)] for outcome in timed),
    )
    if chart:
        parts.append(f"![A chart of those figures]({chart})")
    parts += _table(
        "Each ratio is to the fastest of the peers that the target names.",
        ["Case", "Device", "Against", "Ratio", "Target", "Verdict"],
        (
            [outcome.case, target.ours, *_compare(outcome, target, judged)]
            for outcome in outcomes
            for target in outcome.targets
            if target.ratio or target.seconds or _rivals(outcome, target)
        ),
    )
    parts += _table(
        "The spread is the slowest round less the fastest, over the median.",
        ["Case", "Contender", "Spread", "Memory and settings"],
        (
            [outcome.case, name, f"{figure.spread:.0%}" if figure.spread else "", figure.note]
            for outcome in timed
            for name, figure in outcome.figures.items()
            if figure.spread or figure.note
        ),
    )
    skipped: dict[tuple[str, str], list[str]] = {}
    for outcome in outcomes:
        for name_and_reason in outcome.skipped.items():
            skipped.setdefault(name_and_reason, []).append(outcome.case)
    parts += _table(
        "Skipped:",
        ["Contender", "Reason", "Cases"],
        (
            [*why, "; ".join(cases) if len(cases) < 4 else str(len(cases))]
            for why, cases in skipped.items()
        ),
    )
    parts += _table(
        "**Failed:**",
        ["Case", "Contender", "Reason"],
        ([outcome.case, *failure] for outcome in outcomes for failure in outcome.failed.items()),
    )
    return "\n\n".join(parts) + "\n"


def _rivals(outcome: Outcome, target: Target) -> list[str]:
    """Those that can be compared with, fastest first."""
    present = (name for name in target.against if {name, target.ours} <= outcome.figures.keys())
    return sorted(present, key=lambda name: outcome.figures[name].seconds)


def _compare(outcome: Outcome, target: Target, judged: bool) -> list[str]:
    """The peer, the ratio, the target and the verdict."""
    ours, rivals = outcome.figures.get(target.ours), _rivals(outcome, target)
    goal = f"{target.ratio:g}x" if target.ratio else ""
    if target.seconds:
        goal = f"{target.seconds * 1e3:,g} ms"
    if ours and target.seconds:
        peer, ratio, is_met = "", "", ours.seconds <= target.seconds
    elif ours and rivals:
        times = outcome.figures[rivals[0]].seconds / ours.seconds
        peer, ratio, is_met = rivals[0], f"**{times:.2f}x**", times >= (target.ratio or 0)
    else:
        verdict = "**failed**" if target.ours in outcome.failed else "not measured"
        return [", ".join(target.against), "", goal, verdict]
    verdict = "" if not goal else "not judged" if not judged else "met" if is_met else "**missed**"
    if verdict == "met" and (absent := [name for name in target.against if name not in rivals]):
        verdict = f"open: no figure for {', '.join(absent)}"
    return [peer, ratio, goal, verdict]


def _table(caption: str, header: list[str], rows: Iterable[list[str]]) -> list[str]:
    """Nothing, if it has no rows."""
    lines = [header, ["---"] * len(header), *rows]
    text = ("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)
    return [caption, "\n".join(text)] if len(lines) > 2 else []
