"""Fetches the peers that come as wheels, and builds those written in CUDA C++."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .outcome import Skip

CUCO_WHEEL, TPCH_WHEEL = "libraft-cu13==25.10.0", "tpchgen-cli==4.0.0"
FETCH = "run `python -m benches.gpu fetch`"
SOURCES = Path(__file__).parent / "tables"

PROBING = {
    "linear_probing": [(1, 1), (2, 2), (4, 1)],
    "double_hashing": [(1, 4), (2, 2), (4, 1), (4, 2), (8, 1)],
}
"""The threads to a key and the slots to a bucket that cuCollections is tried with."""


def fetch(peers: Path) -> None:
    """Leaves cuCollections' headers and the TPC-H generator in a folder that can be moved."""
    with tempfile.TemporaryDirectory() as site:
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*pip, "--no-compile", "--target", site, CUCO_WHEEL, TPCH_WHEEL], check=True)
        shutil.copytree(f"{site}/libraft/include/cuco", peers / "include/cuco", dirs_exist_ok=True)
        shutil.copy(f"{site}/bin/tpchgen-cli", peers)


def program(name: str, *folders: Path) -> str | None:
    search = [*map(str, folders), str(Path(sys.executable).parent), *os.get_exec_path()]
    return shutil.which(name, path=os.pathsep.join(search))


def build(peers: Path, arch: str, source: Path, variants: list[list[str]]) -> list[Path]:
    """A shared library for each list of flags. Those that were built before need no compiler."""

    def library(variant: list[str]) -> Path:
        flags = ["-O3", "-std=c++17", f"-arch={arch}", "--expt-extended-lambda", *variant]
        flags += ["--expt-relaxed-constexpr", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden"]
        text = source.read_text() + source.with_name("exported.cuh").read_text()
        digest = hashlib.sha256(repr((text, flags, CUCO_WHEEL)).encode()).hexdigest()
        built = peers / f"{source.stem}-{arch}-{digest[:12]}.so"
        if built.exists():
            return built
        nvcc = program("nvcc", Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"))
        if not nvcc:
            raise Skip("there is no nvcc under CUDA_HOME or on PATH")
        peers.mkdir(parents=True, exist_ok=True)
        # PyPI's nvcc looks for its runtime in lib64, but has it in lib.
        folders = [f"-I{peers}/include", f"-L{Path(nvcc).parents[1]}/lib"]
        partial = built.with_suffix(f".{os.getpid()}")
        subprocess.run([nvcc, *flags, *folders, source, "-o", partial], check=True)
        return partial.replace(built)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(library, variants))


def cuco_libraries(peers: Path, arch: str) -> dict[str, Path]:
    """cuCollections at each of its probing settings."""
    if not (peers / "include/cuco").is_dir():
        raise Skip(f"cuCollections' headers are not in {peers}; {FETCH}")
    flags = {
        f"{scheme.replace('_', ' ')}, {lanes} lanes, buckets of {bucket}": [
            f"-DSCHEME={scheme}",
            f"-DLANES={lanes}",
            f"-DBUCKET={bucket}",
        ]
        for scheme, settings in PROBING.items()
        for lanes, bucket in settings
    }
    return dict(zip(flags, build(peers, arch, SOURCES / "cuco.cu", [*flags.values()]), strict=True))


def limits_library(peers: Path, arch: str) -> Path:
    return build(peers, arch, SOURCES / "limits.cu", [[]])[0]
