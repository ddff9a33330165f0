"""What a case can come to."""

from dataclasses import dataclass, field


class Skip(Exception):
    """A contender cannot take part, for the reason given."""


class Wrong(Exception):
    """A contender's answer is not the right one."""


@dataclass(frozen=True)
class Figure:
    """The time of a call whose answer was right."""

    seconds: float
    spread: float = 0
    """The slowest round less the fastest, over the median."""
    note: str = ""


@dataclass(frozen=True)
class Target:
    """`ours` is `ratio` times as fast as the fastest of `against`, or takes at most `seconds`."""

    ours: str
    against: tuple[str, ...] = ()
    ratio: float | None = None
    seconds: float | None = None


@dataclass
class Outcome:
    case: str
    targets: list[Target] = field(default_factory=list)
    rows: int | None = None
    """What a call handles, if its figure is a rate."""
    kept: float | None = None
    """The share of pairs that the mask keeps, if the case belongs in the chart of those."""
    figures: dict[str, Figure] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
