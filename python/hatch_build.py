"""Builds the library and its plugins with cargo, and the native module with cc, for the wheel."""

import os
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BACKENDS = ("cpu", "vulkan", "cuda")
MODULE = "_native.abi3.so"


def build_module(root: Path, folder: Path) -> Path:
    """It keeps to the stable ABI, so one build serves CPython 3.11 and later."""
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise RuntimeError("building hashaccel needs Python's headers; install python3-dev")
    command = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11", "-O2", "-shared", "-fPIC"]
    command += ["-fvisibility=hidden", f"-I{headers}", f"-I{root.parent}/ffi/include"]
    # The last flag wins, and native.h says why it must be this one.
    command += [*shlex.split(os.environ.get("CFLAGS", "")), "-fno-exceptions"]
    subprocess.run([*command, *sorted(root.glob("native/*.c")), "-o", folder / MODULE], check=True)
    return folder / MODULE


class Cargo(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        workspace = Path(self.root).parent
        if not (workspace / "Cargo.toml").exists():
            raise RuntimeError(
                "hashaccel builds only inside its repository; install from a checkout or a git URL"
            )
        if not shutil.which("cargo"):
            raise RuntimeError("building hashaccel needs cargo; install Rust 1.95 or later")
        # An editable install imports from the source folder, so everything goes there.
        source, self._scratch = Path(self.root, "src/hashaccel"), tempfile.TemporaryDirectory()
        module = build_module(
            Path(self.root), source if version == "editable" else Path(self._scratch.name)
        )
        profile = os.environ.get("HASHACCEL_PROFILE", "release")
        target = workspace / os.environ.get("CARGO_TARGET_DIR", "target")
        packages = [
            "--package=hashaccel-ffi",
            *(f"--package=hashaccel-{name}-plugin" for name in BACKENDS),
        ]
        command = [
            "cargo",
            "build",
            "--locked",
            f"--profile={profile}",
            f"--target-dir={target}",
            *packages,
        ]
        subprocess.run(command, cwd=workspace, check=True)

        built = target / ("debug" if profile == "dev" else profile)
        files = [
            built / "libhashaccel.so",
            *(built / f"libhashaccel_{name}.so" for name in BACKENDS),
        ]
        if version == "editable":
            folder = source / "lib"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for file in files:
                (folder / file.name).symlink_to(file)
            return
        build_data["force_include"][str(module)] = f"hashaccel/{MODULE}"
        for file in [*files, *workspace.glob("LICENSE-*")]:
            build_data["force_include"][str(file)] = f"hashaccel/lib/{file.name}"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"cp311-abi3-{platform}"
        build_data["pure_python"] = False
