"""The names and signatures that a C++ program can use, as clang sees them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from tools import Facts, Json, run

FUNCTIONS = ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl")
VALUES = ("FieldDecl", "VarDecl", "TypeAliasDecl", "EnumConstantDecl")
SCOPES = ("NamespaceDecl", "EnumDecl", "CXXRecordDecl")
TEMPLATES = ("ClassTemplateDecl", "FunctionTemplateDecl", "VarTemplateDecl")


def plain(type_: Json) -> str:
    """Without its scopes, which each clang prints in its own way."""
    return re.sub(r"\w+(<[^<>]*>)?::", "", type_["qualType"])


def call_facts(node: Json, name: str) -> Iterator[str]:
    """One for each number of arguments, so that a parameter with a default may be added."""
    parameters = [each for each in node.get("inner", []) if each["kind"] == "ParmVarDecl"]
    signature = plain(node["type"])
    result, after = signature.split("(")[0].strip(), signature.rsplit(")")[-1].split()
    traits = [word for word in after if word in ("const", "noexcept")]
    traits += ["static"] * (node.get("storageClass") == "static")
    for count in range(sum("init" not in each for each in parameters), len(parameters) + 1):
        call = f"{name}({', '.join(plain(each['type']) for each in parameters[:count])})"
        yield f"{call} gives {result}"
        yield from (f"{call} is {trait}" for trait in traits)


def member_facts(node: Json, name: str) -> Iterator[str]:
    is_public = node.get("tagUsed") != "class"
    for member in node.get("inner", []):
        if member["kind"] == "AccessSpecDecl":
            is_public = member["access"] == "public"
        elif is_public:
            yield from facts_of(member, name)


def facts_of(node: Json, scope: str) -> Iterator[str]:
    kind, name = node["kind"], f"{scope}::{node.get('name', '').split('<')[0]}"
    if node.get("isImplicit") or node.get("explicitlyDeleted"):
        return
    if kind in TEMPLATES:
        parameters = [each for each in node["inner"] if each["kind"].endswith("ParmDecl")]
        if kind != "FunctionTemplateDecl":
            least = sum("defaultArg" not in each for each in parameters)
            yield f"{name} takes {least} to {len(parameters)} arguments"
        yield from facts_of(node["inner"][len(parameters)], scope)
    elif kind in FUNCTIONS:
        yield from call_facts(node, name)
    elif kind in VALUES:
        yield f"{name} is {plain(node['type'])}"
    elif kind in SCOPES and (kind != "CXXRecordDecl" or node.get("completeDefinition")):
        yield name
        bases = (each["type"] for each in node.get("bases", []) if each["access"] == "public")
        yield from (f"{name} is a {plain(base)}" for base in bases)
        yield from member_facts(node, name)


def cpp_facts(header: str, folder: Path, *flags: str | Path) -> Facts:
    """Of `detail`, only the classes that are seen as another's base or through an alias."""
    source = folder / "facts.cpp"
    source.write_text(header)
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=hashaccel"]
    text = run("clang++", "-std=c++17", "-fsyntax-only", *dump, *flags, source)
    nodes = json.loads("[" + text.replace("\n}\n{", "\n},{") + "]")
    facts = {
        fact.removeprefix("::")
        for node in nodes
        if node["kind"] == "NamespaceDecl"
        for fact in facts_of(node, "")
    }
    public = {fact for fact in facts if not fact.startswith("hashaccel::detail")}
    seen = re.findall(r" is (?:a )?(\w+)<", "\n".join(public))
    inner = tuple(f"hashaccel::detail::{name}::" for name in seen)
    return public | {fact for fact in facts if fact.startswith(inner)}
