"""One recorded load, played to the real daemon and to replay: they should park the same share of the CPUs."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from gpenergyd.config import Config
from gpenergyd.formats.trace import read_trace
from gpenergyd.replay.machine import run_controller
from tools.guest.lab.lab import RUN, Lab
from tools.guest.lab.measurement import measure
from tools.guest.lab.scenario import Options, Results
from tools.markdown import table

UNIT = "trace-requests"
WORK_MS = 1
PEAK_SHARE = 0.3
"""Of the CPUs. The recording is scaled to this, so that there is both something to park and to give back."""


@dataclass(frozen=True)
class Recorded:
    """Each row lasts a second. Both are scored for three times the usual seconds, after the same settling."""

    path: Path
    name = "trace"

    def start(self, lab: Lab) -> None:
        lab.start(self.name, "requests", f"requests {4 * lab.cpus} work {WORK_MS} 1")

    def baselines(self, lab: Lab, options: Options) -> Results:
        return {}

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        settle, seconds = round(options.settle), round(3 * options.seconds)
        values = read_trace(self.path).values[: settle + seconds, 0]
        demand = PEAK_SHARE * lab.cpus * values / values.max()
        rates = " ".join(f"{cpus * 1e3 / WORK_MS:.0f}" for cpus in demand)
        with lab.daemon(self.name):
            play = f"for rate in {rates}; do echo \\$\\$rate 1<>{RUN}/{UNIT}.in; sleep 1; done"
            lab.run(f'systemd-run -qG -p CPUAffinity=0 sh -c "{play}"')
            sizes = measure(lab, UNIT, [UNIT], settle, seconds).mask_sizes
        replayed = run_controller(demand, lab.cpus, np.arange(len(demand), dtype=float), Config(), threads=2)
        return {"lab": 1 - fmean(sizes) / lab.cpus, "replay": 1 - replayed.active[settle:].mean() / lab.cpus}

    def report(self, results: Results) -> str:
        return table(
            [self.path.name, "CPUs parked"], [[where, f"{share:.0%}"] for where, share in results.items()]
        )
