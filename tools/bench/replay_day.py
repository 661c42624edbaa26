"""Time `gpenergyctl replay` from start to exit, on a day of samples from 32 CPUs in each format.

python -m tools.bench.replay_day [FORMAT...]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.bench.formats import CASES, CPUS
from tools.bench.inputs import run_timed
from tools.bench.replay import restless_load
from tools.markdown import print_head, print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help="only those whose name holds this")
    wanted = parser.parse_args().formats or [""]
    busy = (100 * restless_load(86400, CPUS).clip(0, 1)).round(2)
    print_head("format", "MiB", "CPU seconds")
    with TemporaryDirectory() as folder:
        for name, suffix, lines, *_ in CASES:
            if any(part in name for part in wanted):
                path = Path(folder, f"trace.{suffix}")
                with path.open("w") as file:
                    file.writelines(lines(busy))
                print_row(name, f"{path.stat().st_size / 2**20:.0f}", f"{run_timed('replay', path)[1]:.1f}")


if __name__ == "__main__":
    main()
