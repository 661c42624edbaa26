"""Time `gpenergyctl replay` on fleets, and check the sample that it ranks a long trace on.

GPENERGYD_DATA=DIR python -m tools.bench.replay_fleet
"""

import time
from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.replay.fleet import Source, replay_host
from gpenergyd.replay.load import Load
from gpenergyd.replay.run import replay, total_demand
from tools.bench.inputs import data_folder, run_timed
from tools.bench.replay_traces import long_traces
from tools.markdown import print_head, print_row

CPUS = 32


def _fleets(data: Path) -> None:
    print_head("fleet", "CPU seconds")
    for name in ("planetlab/20110303", "bitbrains/rnd-2013-08"):
        _, seconds = run_timed("replay", data / "traces" / f"{name}.csv", "--cpus", str(CPUS))
        print_row(name, f"{seconds:.1f}")


def _samples(data: Path) -> None:
    print_head("trace", "parked, blocking, CPU seconds: whole", "on a sample")
    for name, utilization, times in long_traces(data):
        start = time.process_time()
        whole = replay(utilization, times, Config()).outcomes[0].scores
        middle = time.process_time()
        load = Load(CPUS, times, total_demand(utilization), ())
        sample = replay_host(Source(name, name), load, Config(), 1).summary
        runs = (whole, middle - start), (sample, time.process_time() - middle)
        cells = (f"{one.parked:.3f}, {one.blocking:.3f}, {seconds:.1f}" for one, seconds in runs)
        print_row(name, *cells)


def main() -> None:
    data = data_folder()
    _fleets(data)
    _samples(data)


if __name__ == "__main__":
    main()
