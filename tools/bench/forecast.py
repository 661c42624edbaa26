"""`gpenergyctl forecast` on traces: CPU time, and the error on their last rows. Needs GPENERGYD_DATA."""

import json
import tempfile
from pathlib import Path

import numpy as np

from gpenergyd.formats.table import write_table
from gpenergyd.formats.trace import read_trace
from tools.bench.inputs import data_folder, run_timed
from tools.markdown import print_head, print_row

HORIZON = 12
TRACES = (
    "traces/planetlab/20110303.csv",
    "traces/bitbrains/rnd-2013-08.csv",
    "traffic/milan-internet-hourly.csv",
    "traces/pcp/12cpu-60s.csv",
    "traces/hpc-mpstat-1s/node-c-32cpu-mpi.csv",
    "traces/short-percore/linkedin-app-24cpu-1s.csv",
    "traces/cluster-averages/alibaba2018-10s.csv",
)


def forecast(trace, folder):
    """The command's CPU seconds, means and sds, for the trace without its last rows."""
    path = folder / "trace.csv"
    write_table(path, ("time", *trace.names), (trace.times[:-HORIZON], *trace.values[:-HORIZON].T))
    output, seconds = run_timed("forecast", path, f"--horizon={HORIZON}", "--json")
    series = json.loads(output)["series"]
    return seconds, *(np.array([series[name][key] for name in trace.names]).T for key in ("mean", "sd"))


def main():
    print_head("trace", "rows", "series", "CPU", "RMSE", "last value", "recent mean", "95% band covers")
    for name in TRACES:
        trace = read_trace(data_folder() / name)
        with tempfile.TemporaryDirectory() as folder:
            seconds, mean, sd = forecast(trace, Path(folder))
        past, actual = trace.values[:-HORIZON], trace.values[-HORIZON:]
        guesses = mean, past[-1], np.nanmean(past[-5 * HORIZON :], axis=0)
        errors = (f"{np.sqrt(np.nanmean((guess - actual) ** 2)):.3g}" for guess in guesses)
        covered = np.mean(np.abs(mean - actual)[~np.isnan(actual)] <= 1.96 * sd[~np.isnan(actual)])
        print_row(name, f"{len(past):,}", len(trace.names), f"{seconds:.1f} s", *errors, f"{covered:.0%}")


if __name__ == "__main__":
    main()
