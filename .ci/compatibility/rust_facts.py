"""A crate's public names and signatures, from rustdoc's JSON; and its layouts and constants."""

from pathlib import Path

import rust_syntax as syntax
from rust_syntax import conditions, listed, parameters, type_, variant_of
from tools import Facts, Json, run

# The traits that the compiler implements unasked, but for Send and Sync; and those private to a crate.
UNKEPT = {
    "Freeze",
    "Unpin",
    "UnsafeUnpin",
    "UnwindSafe",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "Sealed",
}

PRINTER = """
fn words<T>(value: &T) -> String {
    let bytes = unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast::<u8>(), size_of::<T>()) };
    let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.chunks(8).map(|bytes| format!("{:#x}", word(bytes))).collect::<Vec<_>>().join(" ")
}
fn width<S, F>(_: fn(&S) -> &F) -> usize { size_of::<F>() }
"""


class Crate:
    """What is reachable from the root. rustdoc has left out what is hidden."""

    def __init__(self, documented: Json) -> None:
        self.index: Json = documented["index"]
        self.facts: Facts = set()
        # The facts that end in a number, each with the Rust that gives it.
        self.numbers: dict[str, str] = {}
        self.add(self.item(documented["root"]), "")

    def item(self, number: int) -> Json:
        return dict(self.index[str(number)])

    def add(self, item: Json, owner: str, name: str | None = None) -> None:
        kind, it = variant_of(item["inner"])
        name = f"{owner}{name or item['name']}"
        generics = it.get("generics") if isinstance(it, dict) else None
        head, where = (parameters(generics), conditions(generics)) if generics else ("", "")
        match kind:
            case "module":
                for each in it["items"]:
                    self.add(self.item(each), f"{name}::")
            case "use":
                self.add_use(it, owner)
            case "function":
                unsafe = "unsafe " * it["header"]["is_unsafe"]
                self.facts.add(f"{name}: {unsafe}fn{head}{syntax.signature(it['sig'])}{where}")
                if it["header"]["is_const"]:
                    self.facts.add(f"{name} is const")
            case "constant" | "assoc_const" | "static":
                self.facts.add(f"{name}: const {type_(it['type'])}")
                if " " not in name:
                    is_text = "borrowed_ref" in it["type"]
                    self.numbers[f"{name} is"] = name if is_text else f"words(&{name})"
            case "type_alias" | "assoc_type":
                value = f" = {type_(it['type'])}" if it["type"] else ""
                self.facts.add(f"{name}: type{head}{syntax.bounds(it.get('bounds', []))}{value}")
                if kind == "type_alias" and not head:
                    self.numbers[f"{name} has a size of"] = f"size_of::<{name}>()"
            case "macro":
                self.facts.add(f"{name}: macro")
            case "struct" | "enum" | "trait":
                self.facts.add(f"{name}: {kind}{head}{syntax.bounds(it.get('bounds', []))}{where}")
                getattr(self, f"add_{kind}")(item, it, name)
                for each in it.get("impls", it.get("implementations")):
                    self.add_impl(self.item(each)["inner"]["impl"], name)
            case _:
                raise ValueError(f"{name} is a new kind of item, {kind}")

    def add_use(self, use: Json, owner: str) -> None:
        if str(use["id"]) not in self.index:
            self.facts.add(f"{owner}{use['name']}: use {use['source']}")
        elif use["is_glob"]:
            for each in self.item(use["id"])["inner"]["module"]["items"]:
                self.add(self.item(each), owner)
        else:
            self.add(self.item(use["id"]), owner, use["name"])

    def fields(self, kind: Json) -> tuple[dict[str, str], bool]:
        """The public fields of a struct or variant with their types, and whether that is all."""
        shape, it = variant_of(kind)
        numbers = (it or []) if shape == "tuple" or not it else it["fields"]
        items = [self.item(each) for each in numbers if each is not None]
        is_all = None not in numbers and not (isinstance(it, dict) and it["has_stripped_fields"])
        return {each["name"]: type_(each["inner"]["struct_field"]) for each in items}, is_all

    def add_struct(self, item: Json, it: Json, name: str) -> None:
        fields, is_all = self.fields(it["kind"])
        is_laid_out = not it["generics"]["params"] and any("repr" in each for each in item["attrs"])
        # Only a struct that is headed by its size may grow, and a reserved field may be named.
        if next(iter(fields), "") != "size":
            if is_all and "non_exhaustive" not in item["attrs"]:
                self.facts.add(f"{name} has no more than {len(fields)} fields")
            if is_laid_out:
                self.numbers[f"{name} has a size of"] = f"size_of::<{name}>()"
        for field in (each for each in fields if each != "reserved"):
            self.facts.add(f"{name}.{field}: {fields[field]}")
            if is_laid_out:
                start, width = f"offset_of!({name}, {field})", f"width(|it: &{name}| &it.{field})"
                self.numbers[f"{name}.{field} is at"] = f'format!("{{}}+{{}}", {start}, {width})'

    def add_enum(self, item: Json, it: Json, name: str) -> None:
        if "non_exhaustive" not in item["attrs"]:
            self.facts.add(f"{name} has no more than {len(it['variants'])} variants")
        for each in map(self.item, it["variants"]):
            variant = each["inner"]["variant"]
            fields = (f"{field}: {of}" for field, of in self.fields(variant["kind"])[0].items())
            value = f" = {variant['discriminant']['value']}" if variant["discriminant"] else ""
            self.facts.add(f"{name}::{each['name']}: variant{listed('(', fields, ')')}{value}")

    def add_trait(self, _: Json, it: Json, name: str) -> None:
        required = []
        for each in map(self.item, it["items"]):
            self.add(each, f"{name} ")
            kind, inner = variant_of(each["inner"])
            if not inner[{"function": "has_body", "assoc_const": "value"}.get(kind, "type")]:
                required.append(each["name"])
        if "Sealed" not in syntax.bounds(it["bounds"]):
            unsafe = "unsafe " * it["is_unsafe"]
            self.facts.add(f"{name}'s {unsafe}impls need [{', '.join(sorted(required))}]")

    def add_impl(self, it: Json, name: str) -> None:
        head, target = parameters(it["generics"]), type_(it["for"]) + conditions(it["generics"])
        items = [self.item(each) for each in it["items"] if str(each) in self.index]
        if not it["trait"]:
            for each in items:
                self.add(each, f"{name} impl{head} {target}: " if "<" in target else f"{name}::")
            return
        trait = syntax.path(it["trait"])
        if it["is_negative"] or it["blanket_impl"] or trait in UNKEPT:
            return
        # The module names the type, or else the trait.
        fact = f"{name.rpartition('::')[0]} impl{head} {trait} for {target}"
        self.facts.add(fact)
        for each in items:
            if "assoc_type" in each["inner"]:
                self.add(each, f"{fact}: ")
            elif "assoc_const" in each["inner"] and name.endswith(f"::{target}"):
                self.numbers[f"{name}::{each['name']} is"] = f"words(&{name}::{each['name']})"

    def measured(self, name: str, library: Path, folder: Path) -> Facts:
        """Its layouts and constants, from a program that is linked to its built `library`."""
        traits = [fact.split(": ")[0] for fact in self.facts if ": trait" in fact]
        lines = ["#![allow(unused)]", "use std::mem::offset_of;", PRINTER]
        lines += [f"use {trait} as _;" for trait in traits]
        prints = [f'println!("{fact} {{}}", {of});' for fact, of in self.numbers.items()]
        source = folder / "measure.rs"
        source.write_text("\n".join([*lines, "fn main() {", *prints, "}"]))
        linked = ["--extern", f"{name}={library}", "-L", str(library.parent)]
        run("rustc", "--edition=2024", *linked, source, "-o", folder / "measure")
        return set(run(folder / "measure").splitlines())
