"""Times hashaccel beside its peers on a GPU, and checks every answer."""

import argparse
import sys
from pathlib import Path

from . import native
from .outcome import Skip

TARGET = Path(__file__).resolve().parents[2] / "target"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise ValueError(text)
    return float(text)


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser("python -m benches.gpu", description=__doc__)
    commands = whole.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=purpose, description=purpose)
        made.add_argument("--peers", type=Path, default=TARGET / "gpu-peers", help="their folder")
        return made

    command("fetch", "downloads cuCollections' headers and the TPC-H generator; needs no GPU")
    build = command("build", "compiles the CUDA peers ahead of a run; needs no GPU")
    build.add_argument("arch", help="such as sm_90")
    for name, purpose in (
        ("tables", "compares with cuCollections, torch.unique and the card's limits"),
        ("attention", "compares with cuDNN, FlashAttention and FlexAttention"),
        ("large", "checks a table of over 2^32 bytes and a batch of over 2^31 rows"),
    ):
        add = command(name, purpose).add_argument
        add("only", nargs="*", help="takes the cases whose names have any of these texts")
        add("--list", action="store_true", help="prints those cases, and runs none")
        add("--device", action="append", help="one of ours, in place of the usual; repeatable")
        add("--without", action="append", default=[], help="leaves a peer out; repeatable")
        add("--scale", type=share, default=1, help="shrinks the cases, as in 0.01")
        add("--rounds", type=positive, default=7, help="of which each figure is the median")
        add("--autotune", action="store_true", help="lets FlexAttention search for its best kernel")
        add("--out", type=Path, default=TARGET / "gpu-report", help="the folder for the report")
    return whole


def main() -> int | str:
    given = parser().parse_args()
    given.peers = given.peers.resolve()
    if given.command == "fetch":
        native.fetch(given.peers)
    elif given.command == "build":
        try:
            native.limits_library(given.peers, given.arch)
            native.cuco_libraries(given.peers, given.arch)
        except Skip as reason:
            return str(reason)
    else:
        # Only a run needs PyTorch and the package.
        from .run import run

        return run(given)
    return 0


if __name__ == "__main__":
    sys.exit(main())
