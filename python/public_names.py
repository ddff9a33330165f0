"""Writes the package's public names and signatures to public_names.txt, which a test then holds it to.

It needs NumPy, PyTorch and transformers, but no build.
"""

import ast
import importlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

HERE = Path(__file__).resolve().parent
RECORD = HERE / "public_names.txt"
MODULES = ("hashaccel", "hashaccel.torch", "hashaccel.transformers")
# Only the package makes these.
NO_CONSTRUCTOR = (
    "AttentionPath",
    "Inserted",
    "Matches",
    "Plan",
    "ScratchUsage",
    "Statistics",
    "Tiles",
)


def describe() -> list[str]:
    """A line for each thing that a program may rely on."""
    lines: list[str] = []
    for module in map(importlib.import_module, MODULES):
        own = [
            name
            for name, thing in vars(module).items()
            if getattr(thing, "__module__", None) == module.__name__ and name[0] != "_"
        ]
        for name in getattr(module, "__all__", own):
            lines += lines_of(f"{module.__name__}.{name}", getattr(module, name))
    return sorted(
        {*lines, *lines_of("hashaccel.__version__", sys.modules["hashaccel"].__version__)}
    )


def lines_of(name: str, thing: Any) -> Iterator[str]:
    if inspect.isroutine(thing):
        yield _signature(name, thing)
        return
    yield name
    if not inspect.isclass(thing):
        return
    own = [base for base in thing.__mro__ if base.__module__.startswith("hashaccel")]
    if issubclass(thing, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-2])
    elif issubclass(thing, tuple):
        # A program may unpack it, so it cannot gain a field either.
        yield f"{name} unpacks as {', '.join(thing._fields)}"  # type: ignore[attr-defined]
    elif thing.__name__ not in NO_CONSTRUCTOR:
        yield _signature(name, thing)
    for member in {each for base in own for each in [*vars(base), *inspect.get_annotations(base)]}:
        if member[0] != "_" or member == "__len__":
            yield from lines_of(f"{name}.{member}", getattr(thing, member, None))


def _signature(name: str, function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def broken(recorded: list[str], current: list[str]) -> list[str]:
    """The recorded lines that a program can no longer rely on."""
    calls = dict(line.split("(", 1) for line in current if "(" in line)

    def holds(line: str) -> bool:
        name, _, old = line.partition("(")
        return name in calls and _accepts(calls[name], old) if old else line in current

    return [line for line in recorded if not holds(line)]


def _accepts(new: str, old: str) -> bool:
    """Whether every call that suits the old parameters means the same with the new."""
    (order, defaults, rest), (old_order, old_defaults, old_rest) = map(_parameters, (new, old))
    return (
        order[: len(old_order)] == old_order
        and ("*" not in old_rest or order == old_order)
        and rest >= old_rest
        and all(
            name in defaults and was in (None, defaults[name]) for name, was in old_defaults.items()
        )
        and all(defaults[name] is not None for name in defaults.keys() - old_defaults.keys())
    )


def _parameters(text: str) -> tuple[list[str], dict[str, str | None], set[str]]:
    """Those that go by position; each one's default; and which of * and ** it has."""
    definition: Any = ast.parse(f"def f({text}: pass").body[0]
    given = definition.args
    order = [f"{each.arg}/" for each in given.posonlyargs] + [each.arg for each in given.args]
    names = order + [each.arg for each in given.kwonlyargs]
    values = [None] * (len(order) - len(given.defaults)) + given.defaults + given.kw_defaults
    defaults = {
        name: value and ast.unparse(value) for name, value in zip(names, values, strict=True)
    }
    return (
        order,
        defaults,
        {stars for stars, has in (("*", given.vararg), ("**", given.kwarg)) if has},
    )


if __name__ == "__main__":
    sys.path.insert(0, str(HERE / "src"))
    importlib.import_module("numpy")
    with mock.patch("ctypes.CDLL"):
        importlib.import_module("hashaccel")
    RECORD.write_text("".join(f"{line}\n" for line in describe()))
