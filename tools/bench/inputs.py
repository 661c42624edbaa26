"""Where the benchmarks find public recordings, and how they run the product's own command."""

import os
import subprocess
import sys
from pathlib import Path

GPENERGYCTL = Path(sys.executable).with_name("gpenergyctl")


def data_folder() -> Path:
    return Path(os.environ.get("GPENERGYD_DATA") or sys.exit("set GPENERGYD_DATA to the public data"))


def children_seconds() -> float:
    """The CPU time of the child processes that have ended."""
    return sum(os.times()[2:4])


def run_timed(*arguments: Path | str) -> tuple[bytes, float]:
    """What gpenergyctl prints, and its CPU seconds from start to exit."""
    start = children_seconds()
    output = subprocess.run([GPENERGYCTL, *arguments], check=True, capture_output=True).stdout
    return output, children_seconds() - start
