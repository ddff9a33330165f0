"""What the checks share."""

import subprocess
import sys
from pathlib import Path
from typing import Any

# Statements about an interface, each of which a later release must keep true.
Facts = set[str]
Json = dict[str, Any]


def run(*command: str | Path, **options: Any) -> str:
    """What a command prints. The check ends if it fails."""
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, **options)
    if result.returncode:
        sys.exit(f"{result.stdout}{' '.join(map(str, command))} ended with {result.returncode}")
    return str(result.stdout)
