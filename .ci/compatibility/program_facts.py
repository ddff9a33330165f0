"""A program's commands, arguments and flags, from its help."""

import re
from collections.abc import Callable

from tools import Facts


def help_facts(help_of: Callable[[list[str]], str], command: list[str]) -> Facts:
    text, name = help_of(command), " ".join(["hashaccel", *command])
    sections = dict(re.findall(r"^(\w+):\n((?:  .*\n)+)", text, re.MULTILINE))
    usage = re.findall(r"^Usage: (.*)", text, re.MULTILINE)[0]
    required = re.findall(r"--[\w-]+|<", re.sub(r"\[.*?\]", "", usage))
    facts = {f"{name} requires {len(required)} words"}
    arguments = re.findall(r"^  [\[<](\w+)", sections.get("Arguments", ""), re.MULTILINE)
    facts |= {f"{name} takes {each} as argument {at}" for at, each in enumerate(arguments, 1)}
    for flags, value in re.findall(
        r"^ +(-[\w-]+(?:, -[\w-]+)?)( <)?", sections["Options"], re.MULTILINE
    ):
        facts |= {f"{name} {flag}{' VALUE' if value else ''}" for flag in flags.split(", ")}
    for inner in re.findall(r"^  (\S+)", sections.get("Commands", ""), re.MULTILINE):
        if inner != "help":
            facts |= help_facts(help_of, [*command, inner])
    return facts
