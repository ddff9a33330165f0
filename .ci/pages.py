"""Follows the steps of documentation pages, in the working folder.

A fenced block is run by its info string: `sh` is run here, `sh in=checkout` in the checkout,
`LANGUAGE file=NAME` is written to that file, and `text prints` is what the last command ended with.
Plain `rust` and `python` blocks are left to the doctests and to the Python package's tests, and the
test command to `.ci/run`.
"""

import re
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
TEST_COMMAND = re.compile(r"^cargo test --workspace *(#.*)?\n", re.MULTILINE)


def blocks(page: Path) -> list[tuple[str, str]]:
    """Each fenced block's info string and text."""
    return re.findall(r"^```(.*)\n((?:.*\n)*?)```$", page.read_text(), re.MULTILINE)


def follow(page: Path) -> None:
    printed = ""
    for info, text in blocks(page):
        if info in ("sh", "sh in=checkout"):
            text = TEST_COMMAND.sub("", text)
            print(text, end="", flush=True)
            folder = None if info == "sh" else CHECKOUT
            printed = subprocess.check_output(["bash", "-euc", text], cwd=folder, text=True)
            if "running 0 tests" in printed:
                sys.exit(f"{page} names tests that do not exist")
            # The Rust page asks for the README's example once its crate exists.
            if text.startswith("cargo new orders"):
                example = next(
                    text for info, text in blocks(CHECKOUT / "README.md") if info == "rust"
                )
                Path("orders/src/main.rs").write_text(example)
        elif " file=" in info:
            Path(info.partition(" file=")[2]).write_text(text)
        elif info in ("rust", "python", "text"):
            continue
        elif info != "text prints":
            sys.exit(f"{page} has a block of `{info}`, which nothing runs")
        elif not printed.endswith(text):
            sys.exit(f"{page} promises\n{text}but the command printed\n{printed}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        follow(CHECKOUT / name)
