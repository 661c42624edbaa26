"""The daemon's Controller on multi-week traces, with and without the rhythm. Needs GPENERGYD_DATA."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple

import msgspec
import numpy as np

from gpenergyd.config import Config
from gpenergyd.control.migrator.outlook import History
from gpenergyd.control.migrator.rhythm import MAX_SLOTS
from gpenergyd.formats.trace import read_trace
from gpenergyd.replay.offline import compare_rhythm
from tools.bench.inputs import data_folder
from tools.markdown import print_head, print_row

CPUS = 32
PEAK = 90
"""Percent, for series of counts."""
# A file, whether it holds percentages, and the columns of a default run. Of these traces, only the UK one and
# the scaling group's first month had a part in choosing the defaults.
TRACES = {
    "Milan": ("traffic/milan-internet-hourly.csv", False, [c for c in range(25) if c % 5]),
    "ISP, transatlantic": ("traffic/isp-transatlantic-hourly.csv", False, [0]),
    "ISP, UK academic": ("traffic/isp-uk-academic-hourly.csv", False, [0]),
    "World Cup 98": ("traces/request-rates/worldcup98-60s.csv", False, [0]),
    "AWS scaling group": ("traces/nab/cpu_utilization_asg_misconfiguration.csv", True, [0]),
    "Google 2019": ("traces/cluster-averages/google2019-300s.csv", True, [0]),
    "Bitbrains": ("traces/bitbrains/rnd-2013-08.csv", True, range(1, 48, 4)),
}
REFIT = """
import sys, time
from gpenergyd.daemon import refit
refit.main()
status = dict(line.split(":") for line in open("/proc/self/status"))
sizes = [int(status[name].split()[0]) / 1024 for name in ("VmHWM", "RssFile")]
print([time.process_time(), sizes[0], sizes[0] - sizes[1]], file=sys.stderr)
"""


def effect(times, percent):
    return astuple(compare_rhythm(percent.clip(0, 100) * CPUS / 100, CPUS, times, Config()))


def replays(full):
    shown = ["met offline cores", "with the rhythm", "less by", "with a fixed reserve instead"]
    print_head("trace", "series", "days", *shown, "beyond online CPUs", "with", "offline time", "with")
    with ProcessPoolExecutor() as pool:
        jobs = {}
        for name, (file, is_percent, columns) in TRACES.items():
            trace = read_trace(data_folder() / file)
            values = trace.values if is_percent else PEAK * trace.values / trace.values.max(axis=0)
            chosen = values.T if full else values.T[list(columns)]
            jobs[name] = (
                np.ptp(trace.times) / 86400,
                [pool.submit(effect, trace.times, one) for one in chosen],
            )
        for name, (days, results) in jobs.items():
            ours, without, reserve = np.mean([result.result() for result in results], axis=0)
            met = (
                f"{without[0]:.2%}",
                f"{ours[0]:.2%}",
                f"{1 - ours[0] / without[0]:.0%}",
                f"{reserve[0]:.2%}",
            )
            rest = f"{without[1]:.3%}", f"{ours[1]:.3%}", f"{without[2]:.1%}", f"{ours[2]:.1%}"
            print_row(name, len(results), f"{days:.0f}", *met, *rest)


def refits():
    print_head("refit of four weeks", "CPU time", "peak resident", "of that, not shared with the daemon")
    random = np.random.default_rng(0)
    for name, missing in (("always on", 0), ("30% missing, at random", 0.3)):
        peaks = {slot: CPUS * random.random() for slot in range(MAX_SLOTS) if random.random() >= missing}
        child = subprocess.run(
            [sys.executable, "-c", REFIT],
            input=msgspec.json.encode(History(peaks, MAX_SLOTS)),
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            check=True,
        )
        seconds, resident, private = json.loads(child.stderr)
        print_row(name, f"{seconds:.2f} s", f"{resident:.0f} MB", f"{private:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="every series of Milan and Bitbrains")
    full = parser.parse_args().full
    refits()
    replays(full)


if __name__ == "__main__":
    main()
