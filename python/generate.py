"""Writes the ctypes form of the C header. With --check, only says whether that is current."""

import re
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
NUMBERS = {"hashaccel_status": "c_int32", "void": "None"}
NUMBERS |= {name: f"c_{name}" for name in ("char", "float", "double")}


def ctype(declared: str) -> str:
    """Every pointer but text is a `c_void_p`, which takes a handle or `byref` of anything."""
    words = [word for word in declared.replace("*", " ").split() if word not in ("const", "struct")]
    if "*" in declared or words[0].endswith("_function"):
        return (
            "ctypes.c_char_p"
            if words == ["char"] and declared.count("*") == 1
            else "ctypes.c_void_p"
        )
    name = NUMBERS.get(words[0], re.sub(r"(u?int\d+)_t", r"c_\1", words[0]))
    return f"ctypes.{name}" if name.startswith("c_") else name.removeprefix("hashaccel_")


def generate(header: str) -> str:
    header = re.sub(r"/\*.*?\*/|//[^\n]*", "", header, flags=re.DOTALL)
    lines = [
        '"""hashaccel.h for ctypes. Written by generate.py; do not edit."""',
        "",
        "# fmt: off",
        "import ctypes",
        "from typing import Any",
        "",
    ]
    lines += [
        f"{name} = {value}" for name, value in re.findall(r"#define HASHACCEL_(\w+) (\d+)", header)
    ]
    for name, body in re.findall(r"typedef struct hashaccel_(\w+) \{(.*?)\}", header, re.DOTALL):
        lines += [
            "",
            "",
            f"class {name}(ctypes.Structure):",
            "    __slots__ = ()",
            "    _fields_ = (",
        ]
        for declared, field, length in re.findall(r"\s*([^;]*?)(\w+)(?:\[(\d+)\])?;", body):
            lines.append(
                f'        ("{field}", {ctype(declared)}{f" * {length}" if length else ""}),'
            )
        lines.append("    )")
    lines += ["", "", "FUNCTIONS: dict[str, tuple[Any, ...]] = {"]
    for result, name, arguments in re.findall(
        r"^([\w *]+?)hashaccel_(\w+)\(([^)]*)\);", header, re.MULTILINE
    ):
        declared = [
            re.sub(r"\w+$", "", each.strip()) for each in arguments.split(",") if each != "void"
        ]
        lines.append(f'    "{name}": ({", ".join(map(ctype, [result, *declared]))},),')
    return "\n".join([*lines, "}", ""])


if __name__ == "__main__":
    text = generate((HERE / "../ffi/include/hashaccel.h").read_text())
    path = HERE / "src/hashaccel/_abi.py"
    if sys.argv[1:] != ["--check"]:
        path.write_text(text)
    elif path.read_text() != text:
        sys.exit(f"{path.name} is stale; run python/generate.py")
