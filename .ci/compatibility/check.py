"""Fails if an interface has lost or changed anything that is in `kept/`. Additions pass.

With --write, keeps today's interfaces instead. That is for a release, and lists what it lets go.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from c_facts import header_facts, refused_sizes
from cpp_facts import cpp_facts
from planted import check_the_checks
from program_facts import help_facts
from rust_facts import Crate
from tools import Facts, run

HERE = Path(__file__).resolve().parent
ROOT, KEPT = HERE.parents[1], HERE / "kept"
HEADER = ROOT / "ffi/include/hashaccel.h"
CARGO = os.environ.get("CARGO", "cargo")


def build() -> dict[str, Path]:
    """The files of the tests' build, which is usually there already, by their target's kind and name."""
    tests = ["--test", "c_interface", "--test", "program"]
    output = run(CARGO, "build", "-q", "--workspace", *tests, "--message-format=json", cwd=ROOT)
    artifacts = [each for each in map(json.loads, output.splitlines()) if "filenames" in each]
    return {
        f"{each['target']['kind'][0]} {each['target']['name']}": Path(each["filenames"][0])
        for each in artifacts
    }


def document(folder: Path) -> list[Crate]:
    flags = "-Zunstable-options --output-format=json"
    env = {**os.environ, "RUSTDOC": str(HERE / "rustdoc"), "RUSTDOCFLAGS": flags}
    run(CARGO, "doc", "-q", "--workspace", "--no-deps", cwd=ROOT, env=env)
    files = (folder / f"{name}.json" for name in ("hashaccel", "hashaccel_core"))
    return [Crate(json.loads(file.read_text())) for file in files]


def run_old_program(library: Path, facts: Facts, folder: Path) -> None:
    """Builds against the kept header, with a use of each of its functions, and runs on the CPU."""
    functions = [fact.split()[1].rstrip(":") for fact in facts if fact.startswith("Function ")]
    uses = folder / "uses.c"
    uses.write_text(f"#include <hashaccel.h>\nvoid* uses[] = {{{', '.join(functions)}}};\n")
    (folder / "libhashaccel.so.1").symlink_to(library)
    run("gcc", "-std=c99", "-I", KEPT, KEPT / "program.c", uses, library, "-o", folder / "old")
    run(folder / "old", cwd=folder, env={**os.environ, "LD_LIBRARY_PATH": str(folder)})


def main(folder: Path, writes: bool) -> bool:
    check_the_checks(folder)
    built = build()
    program, library = built["bin hashaccel"], built["lib hashaccel_core"]
    runtime, core = document(library.parents[2] / "doc")
    today = {
        "hashaccel.h": header_facts(HEADER.read_text(), folder),
        "cpp.txt": cpp_facts("#include <hashaccel.hpp>", folder, "-I", HEADER.parent),
        "rust.txt": runtime.facts | core.facts,
        "plugin.txt": core.measured("hashaccel_core", library, folder),
        "program.txt": help_facts(lambda command: run(program, *command, "-h"), []),
    }
    is_kept = True
    for name, facts in today.items():
        text, is_header = (KEPT / name).read_text(), name == HEADER.name
        kept = header_facts(text, folder) if is_header else set(text.splitlines())
        print(f"{name}: {len(kept & facts)} facts hold, and {len(facts - kept)} are new")
        for fact in sorted(kept - facts):
            print(f"  no longer true: {fact}")
        is_kept &= bool(kept) and kept <= facts
        if writes:
            lines = "".join(f"{fact}\n" for fact in sorted(facts))
            (KEPT / name).write_text(HEADER.read_text() if is_header else lines)
    old_header = (KEPT / HEADER.name).read_text()
    sources = "".join(file.read_text() for file in (ROOT / "ffi/src").rglob("*.rs"))
    for size in refused_sizes(old_header, sources, folder):
        print(f"  no longer true: {size}")
        is_kept = False
    old = header_facts(old_header, folder)
    run_old_program(built["cdylib hashaccel"], old, folder)
    run("g++", "-std=c++17", "-fsyntax-only", "-I", HEADER.parent, KEPT / "conversions.cpp")
    return is_kept or writes


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--write"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        if not main(Path(temporary), writes=bool(sys.argv[1:])):
            sys.exit("an interface that programs rely on has changed")
