"""Shows that each check fails for a break, and passes an addition, by making them in small samples."""

import json
import os
import sys
from pathlib import Path

from c_facts import header_facts, refused_sizes
from cpp_facts import cpp_facts
from program_facts import help_facts
from rust_facts import Crate
from tools import Facts, run

# A text of the sample, what it becomes, and whether that is a break.
Edits = list[tuple[str, str, bool]]

HEADER = """
#define HASHACCEL_A 1
typedef struct hashaccel_open { long size; int a; int reserved; } hashaccel_open;
typedef struct hashaccel_closed { long b; } hashaccel_closed;
int hashaccel_f(const hashaccel_open *options, long n);
"""
HEADER_EDITS: Edits = [
    ("A 1", "A 2", True),
    ("long n", "int n", True),
    ("int a;", "int c; int a;", True),
    ("long b;", "long b; long c;", True),
    ("int reserved;", "int flags; long c;", False),
    ("long n);", "long count); int hashaccel_g(void);", False),
]

CPP = """
namespace hashaccel {
namespace detail {
struct Helper { int help(); };
template <class K> class Base { public: long size() const; };
}
enum class Rule { first, last };
struct Groups { long rows; };
template <class K> class Set : public detail::Base<K> {
 public: Set(int capacity = 0); static Set load(); private: int held;
};
void join(long left);
}
"""
CPP_EDITS: Edits = [
    ("void join", "void merge", True),
    ("long left", "int left", True),
    ("first, last", "first", True),
    ("long rows;", "long ids;", True),
    ("size() const", "size()", True),
    (": public detail", ": private detail", True),
    ("capacity = 0", "capacity", True),
    ("static Set load", "Set load", True),
    ("static Set load", "private: static Set load", True),
    ("class K> class Set", "class K, class V> class Set", True),
    ("long left", "long rows, int kind = 0", False),
    ("first, last", "first, any, last", False),
    ("int held", "long kept", False),
    ("int help();", "", False),
]

CRATE = """
#[repr(C)] pub struct Op { pub size: u64, pub a: u32, pub b: u32, }
#[repr(C)] pub struct Closed { pub c: u64, }
pub enum Kind { One, }
#[non_exhaustive] pub enum Open { First, }
pub trait Coded { const CODE: u32; }
impl Coded for Op { const CODE: u32 = 1; }
pub trait Backend { fn run(&self); }
pub const FLAG: u32 = 4;
#[derive(Clone)] pub struct Table(u8);
impl Table { pub fn find<K: Copy>(&self, keys: &[K]) -> u64 { 0 } }
"""
CRATE_EDITS: Edits = [
    ("pub a: u32, pub b: u32", "pub b: u32, pub a: u32", True),
    ("pub c: u64,", "pub c: u64, pub d: u64", True),
    ("One,", "One, Two", True),
    ("u32 = 1", "u32 = 2", True),
    ("u32 = 4", "u32 = 8", True),
    ("fn run(&self);", "fn run(&self); fn stop(&self);", True),
    ("#[derive(Clone)]", "", True),
    ("Table(u8)", "Table(*const u8)", True),
    ("pub fn find", "fn find", True),
    ("pub fn find", "pub unsafe fn find", True),
    ("K: Copy", "K: Copy + Send", True),
    ("-> u64", "-> u32", True),
    ("pub b: u32,", "pub b: u32, pub e: u64", False),
    ("First,", "First, Second", False),
    ("fn run(&self);", "fn run(&self); fn stop(&self) {}", False),
    ("keys: &[K]) -> u64 { 0 }", "rows: &[K]) -> u64 { 0 } pub fn len(&self) {}", False),
]

HELP = """Usage: hashaccel [OPTIONS]

Options:
      --only <TEXT>  Run some
  -q, --quick        Run few
"""
HELP_EDITS: Edits = [
    ("--only", "--filter", True),
    ("-q, ", "    ", True),
    ("--quick ", "--quick <N>", True),
    ("[OPTIONS]", "[OPTIONS] <DEVICE>", True),
    ("Run few\n", "Run the short ones\n      --new\n", False),
]


def versions(sample: str, edits: Edits) -> list[str]:
    return [sample, *(sample.replace(old, new) for old, new, _ in edits)]


def judge(facts: list[Facts], edits: Edits) -> None:
    for (old, new, breaks), edited in zip(edits, facts[1:], strict=True):
        if bool(facts[0] - edited) != breaks:
            sys.exit(f"the check {'misses' if breaks else 'refuses'} `{old}` becoming `{new}`")


def crate_facts(sources: list[str], folder: Path) -> list[Facts]:
    """Each is a module of one crate, so that the tools run once."""
    source = folder / "sample.rs"
    source.write_text("".join(f"pub mod v{at} {{ {text} }}" for at, text in enumerate(sources)))
    common = ["--edition=2024", "--crate-type=lib", "--cap-lints=allow", str(source)]
    unstable = {**os.environ, "RUSTC_BOOTSTRAP": "1"}
    run(
        "rustdoc", *common, "-Zunstable-options", "--output-format=json", "-o", folder, env=unstable
    )
    run("rustc", *common, "--out-dir", folder)
    crate = Crate(json.loads((folder / "sample.json").read_text()))
    facts = crate.facts | crate.measured("sample", folder / "libsample.rlib", folder)
    modules = [f"sample::v{at}" for at in range(len(sources))]
    return [
        {
            fact.removeprefix(module)
            for fact in facts
            if fact.startswith((f"{module}:", f"{module} "))
        }
        for module in modules
    ]


def text_facts(text: str) -> Facts:
    return help_facts(lambda _: text, [])


def check_the_checks(folder: Path) -> None:
    judge([header_facts(each, folder) for each in versions(HEADER, HEADER_EDITS)], HEADER_EDITS)
    judge([cpp_facts(each, folder) for each in versions(CPP, CPP_EDITS)], CPP_EDITS)
    judge(crate_facts(versions(CRATE, CRATE_EDITS), folder), CRATE_EDITS)
    judge([text_facts(each) for each in versions(HELP, HELP_EDITS)], HELP_EDITS)
    for least, is_break in ("16 + 8", False), ("24", True):
        if (
            bool(refused_sizes(HEADER, f"plain_data!(hashaccel_open = {least});", folder))
            != is_break
        ):
            sys.exit(f"the check of sizes misjudges a least size of {least}")
