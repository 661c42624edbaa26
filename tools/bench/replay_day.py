"""Time `gpenergyctl replay` from start to exit, on a day of samples from 32 CPUs in each format.

python -m tools.bench.replay_day [FORMAT...]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.bench.formats import CASES, CPUS
from tools.bench.replay import restless_load

_REPLAY = [sys.executable, "-c", "from gpenergyd.cli.gpenergyctl import main; main()", "replay"]


def time_replay(*arguments: Path | str) -> tuple[float, float]:
    """The wall seconds and the CPU seconds."""
    before, start = os.times(), time.perf_counter()
    subprocess.run([*_REPLAY, *arguments], check=True, capture_output=True)
    wall, after = time.perf_counter() - start, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return wall, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help="only those whose name holds this")
    wanted = parser.parse_args().formats or [""]
    busy = (100 * restless_load(86400, CPUS).clip(0, 1)).round(2)
    print("| format | MiB | wall seconds | CPU seconds |\n|---|---|---|---|")
    with TemporaryDirectory() as folder:
        for name, suffix, lines, *_ in CASES:
            if any(part in name for part in wanted):
                path = Path(folder, f"trace.{suffix}")
                with path.open("w") as file:
                    file.writelines(lines(busy))
                wall, cpu = time_replay(path)
                print(f"| {name} | {path.stat().st_size / 2**20:.0f} | {wall:.1f} | {cpu:.1f} |", flush=True)


if __name__ == "__main__":
    main()
