"""A C header's signatures, layouts and constants, as the compiler sees them."""

import json
import re
from pathlib import Path

from tools import Facts, Json, run


def type_of(node: Json) -> str:
    return str(node["type"]["qualType"]).replace("struct ", "")


def refused_sizes(header: str, library: str, folder: Path) -> list[str]:
    """The header's structs that are shorter than the least that the library's Rust source takes."""
    lists = "".join(re.findall(r"plain_data!\((.*?)\);", library, re.DOTALL))
    least = dict(re.findall(r"(hashaccel_\w+) = (\d+)", lists))
    names = re.findall(r"struct (hashaccel_\w+) \{[^;]*\bsize;", header)
    if not names or not set(names) <= set(least):
        return [f"the least size of {name} is unknown" for name in names if name not in least] or [
            "no struct has a size"
        ]
    sizes = measured(header, {name: f"sizeof({name})" for name in names}, folder)
    return [
        f"{line} bytes are taken"
        for line in sizes
        if int(line.split()[1]) < int(least[line.split()[0]])
    ]


def measured(header: str, numbers: dict[str, str], folder: Path) -> list[str]:
    """Each text, and then the value of its expression."""
    prints = [f'printf("{fact} %lld\\n", (long long){of});' for fact, of in numbers.items()]
    includes, source = ["#include <stddef.h>", "#include <stdio.h>"], folder / "facts.c"
    source.write_text("\n".join([header, *includes, "int main(void) {", *prints, "}"]))
    run("clang", source, "-o", folder / "facts")
    return run(folder / "facts").splitlines()


def header_facts(header: str, folder: Path) -> Facts:
    source = folder / "facts.c"
    source.write_text(header)
    tree = json.loads(run("clang", "-Xclang", "-ast-dump=json", "-fsyntax-only", source))
    constants = re.findall(r"#define (HASHACCEL_\w+) \S", header)
    facts, numbers = set(), {f"{name} is": name for name in constants}
    for node in tree["inner"]:
        name = node.get("name", "")
        if not name.startswith("hashaccel_"):
            continue
        if node["kind"] != "RecordDecl":
            facts.add(f"{node['kind'].removesuffix('Decl')} {name}: {type_of(node)}")
        elif fields := [each for each in node.get("inner", []) if each["kind"] == "FieldDecl"]:
            # Only a struct that is headed by its size may grow, and a reserved field may be named.
            if fields[0]["name"] != "size":
                numbers[f"{name} has a size of"] = f"sizeof({name})"
            for field in fields:
                if field["name"] != "reserved":
                    fact = f"{name}.{field['name']}: {type_of(field)}, at"
                    numbers[fact] = f"offsetof({name}, {field['name']})"
    return facts | set(measured(header, numbers, folder))
