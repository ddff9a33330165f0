"""Builds the library and its plugins with cargo, and puts them in the wheel."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BACKENDS = ("cpu", "vulkan", "cuda")


class Cargo(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        workspace = Path(self.root).parent
        if not (workspace / "Cargo.toml").exists():
            raise RuntimeError(
                "hashaccel builds only inside its repository; install from a checkout or a git URL"
            )
        if not shutil.which("cargo"):
            raise RuntimeError("building hashaccel needs cargo; install Rust 1.95 or later")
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
        # An editable install imports from the source folder, so the libraries go there.
        if version == "editable":
            folder = Path(self.root, "src/hashaccel/lib")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for file in files:
                (folder / file.name).symlink_to(file)
            return
        for file in [*files, *workspace.glob("LICENSE-*")]:
            build_data["force_include"][str(file)] = f"hashaccel/lib/{file.name}"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
