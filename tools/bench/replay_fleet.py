"""Time `gpenergyctl replay` on fleets, and check the sample that it ranks a long trace on.

GPENERGYD_DATA=DIR python -m tools.bench.replay_fleet
"""

import os
import time
from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.replay.fleet import Source, replay_host
from gpenergyd.replay.load import Load
from gpenergyd.replay.run import replay, total_demand
from tools.bench.replay_day import time_replay
from tools.bench.replay_traces import long_traces

CPUS = 32


def _fleets(data: Path) -> None:
    print("| fleet | CPU seconds |\n|---|---|")
    for name in ("planetlab/20110303", "bitbrains/rnd-2013-08"):
        print(f"| {name} | {time_replay(data / 'traces' / f'{name}.csv', '--cpus', str(CPUS))[1]:.1f} |")


def _samples(data: Path) -> None:
    print("\n| trace | parked, blocking, CPU seconds: whole | on a sample |\n|---|---|---|")
    for name, utilization, times in long_traces(data):
        start = time.process_time()
        whole = replay(utilization, times, Config()).outcomes[0].scores
        middle = time.process_time()
        load = Load(CPUS, times, total_demand(utilization), ())
        sample = replay_host(Source(name, name), load, Config(), 1).summary
        runs = (whole, middle - start), (sample, time.process_time() - middle)
        cells = (f"{one.parked:.3f}, {one.blocking:.3f}, {seconds:.1f}" for one, seconds in runs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    data = Path(os.environ["GPENERGYD_DATA"])
    _fleets(data)
    _samples(data)


if __name__ == "__main__":
    main()
