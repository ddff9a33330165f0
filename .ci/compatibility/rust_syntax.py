"""Writes the types and signatures of rustdoc's JSON as Rust, less the names of parameters."""

from collections.abc import Iterable
from typing import Any

from tools import Json


def variant_of(value: Any) -> tuple[str, Any]:
    """An enum of the JSON: its variant, and what that holds."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def listed(before: str, parts: Iterable[str], after: str = "") -> str:
    text = ", ".join(parts)
    return f"{before}{text}{after}" if text else ""


def path(to: Json) -> str:
    """Its last name alone, since a private module may move."""
    return str(to["path"]).split("::")[-1] + arguments(to["args"])


def arguments(given: Json | None) -> str:
    kind, inner = variant_of(given or "none")
    if kind == "parenthesized":
        return f"({', '.join(map(type_, inner['inputs']))}){result(inner['output'])}"
    if kind != "angle_bracketed":
        return ""
    parts = [term(each) for each in inner["args"]]
    for each in inner["constraints"]:
        binding, to = variant_of(each["binding"])
        parts.append(each["name"] + (f" = {term(to)}" if binding == "equality" else bounds(to)))
    return listed("<", parts, ">")


def term(given: Json) -> str:
    kind, inner = variant_of(given)
    return type_(inner) if kind == "type" else str(inner if kind == "lifetime" else inner["expr"])


def bound(given: Json) -> str:
    kind, inner = variant_of(given)
    if kind == "trait_bound":
        return ("?" if inner["modifier"] == "maybe" else "") + path(inner["trait"])
    return str(inner)


def bounds(given: list[Json], before: str = ": ") -> str:
    return before + " + ".join(sorted(map(bound, given))) if given else ""


def result(output: Json | None) -> str:
    return f" -> {type_(output)}" if output else ""


def signature(given: Json) -> str:
    return f"({', '.join(type_(each) for _, each in given['inputs'])}){result(given['output'])}"


def type_(given: Json) -> str:
    kind, it = variant_of(given)
    match kind:
        case "generic" | "primitive":
            return str(it)
        case "resolved_path":
            return path(it)
        case "tuple":
            return f"({', '.join(map(type_, it))})"
        case "slice":
            return f"[{type_(it)}]"
        case "array":
            return f"[{type_(it['type'])}; {it['len']}]"
        case "borrowed_ref":
            lifetime = f"{it['lifetime']} " if it["lifetime"] else ""
            return f"&{lifetime}{'mut ' * it['is_mutable']}{type_(it['type'])}"
        case "raw_pointer":
            return f"*{'mut' if it['is_mutable'] else 'const'} {type_(it['type'])}"
        case "impl_trait":
            return bounds(it, "impl ")
        case "dyn_trait":
            return "dyn " + " + ".join(path(each["trait"]) for each in it["traits"])
        case "qualified_path":
            return f"{type_(it['self_type'])}::{it['name']}{arguments(it['args'])}"
        case "function_pointer":
            unsafe, abi = "unsafe " * it["header"]["is_unsafe"], variant_of(it["header"]["abi"])[0]
            return f'{unsafe}extern "{abi}" fn{signature(it["sig"])}'
    raise ValueError(f"rustdoc has a new kind of type, {kind}")


def parameters(generics: Json) -> str:
    parts = []
    for each in generics["params"]:
        kind, it = variant_of(each["kind"])
        if kind == "lifetime":
            parts.append(each["name"] + listed(": ", it["outlives"]))
        elif kind == "const":
            parts.append(f"const {each['name']}: {type_(it['type'])}")
        elif not it["is_synthetic"]:
            default = f" = {type_(it['default'])}" if it["default"] else ""
            parts.append(each["name"] + bounds(it["bounds"]) + default)
    return listed("<", parts, ">")


def conditions(generics: Json) -> str:
    parts = []
    for kind, it in map(variant_of, generics["where_predicates"]):
        if kind == "bound_predicate":
            parts.append(type_(it["type"]) + bounds(it["bounds"]))
        else:
            parts.append(it["lifetime"] + listed(": ", it["outlives"]))
    return listed(" where ", sorted(parts))
