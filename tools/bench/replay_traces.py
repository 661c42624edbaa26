"""The public traces that replay is scored on. GPENERGYD_DATA names the folder that holds them."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.trace import read_trace
from gpenergyd.model.trace import Trace

ROWS = 4000
BITBRAINS = "bitbrains/rnd-2013-08"
ALIBABA = "cluster-averages/alibaba2018-10s"
NAB = "nab/cpu_utilization_asg_misconfiguration"
RATES = ("twitter-2021-08-1s", "nasa-1995-07-1s", "worldcup98-60s", "azure-llm-conv-1s")
_SUITE_PER_CPU = (
    "hpc-mpstat-1s/node-c-32cpu-mpi",
    "ycsb-mpstat-1s/run-1104",
    "pbench-turbostat/mariadb-10users",
    "pbench-turbostat/mariadb-20users",
    "pcp/4cpu-10s",
    "pcp/12cpu-60s",
    "laptop-turbostat/second-index",
)
_OTHER_PER_CPU = (
    "hpc-mpstat-1s/node-b-24cpu-cg",
    "hpc-mpstat-1s/node-b-24cpu-ep",
    "laptop-turbostat/2020-06-05-index",
    "laptop-turbostat/2020-06-16",
    "laptop-turbostat/third",
    "pbench-turbostat/fio",
    "pbench-turbostat/latency-test",
    "pcp/2cpu-60s",
    "pcp/4cpu-1s",
    "pcp/8cpu-10s",
)


class Load(NamedTuple):
    name: str
    utilization: NDArray[np.float64]
    times: NDArray[np.float64]


@cache
def _read(data: Path, name: str) -> Trace:
    return read_trace(data / "traces" / f"{name}.csv")


def _per_cpu(data: Path, name: str, start: int = 0) -> Load:
    trace, rows = _read(data, name), slice(start, start + ROWS)
    return Load(name, trace.values[rows] / 100, trace.times[rows])


def _series(data: Path, name: str, column: int = 0, start: int = 0, cpus: int = 32, rows: int = ROWS) -> Load:
    """One series as a whole machine's percent. Request rates have their peak scaled to 70%."""
    trace = _read(data, name)
    values = trace.values[start : start + rows, column]
    share = 0.7 * values / np.nanmax(values) if name.startswith("request-rates") else values / 100
    label = f"{name} #{column + 1}" if len(trace.names) > 1 else name
    return Load(label, np.broadcast_to(share[:, None], (len(share), cpus)), trace.times[start : start + rows])


def suite(data: Path) -> Iterator[Load]:
    yield from (_per_cpu(data, name) for name in _SUITE_PER_CPU)
    yield from (_series(data, name) for name in (ALIBABA, NAB))
    yield from (_series(data, BITBRAINS, column) for column in (0, 7))
    yield from (_series(data, f"request-rates/{name}") for name in RATES)


def bitbrains(data: Path, cpus: int = 32, rows: int = ROWS) -> Iterator[Load]:
    return (_series(data, BITBRAINS, column, cpus=cpus, rows=rows) for column in range(48))


def _later_rows(data: Path, cpus: int, rows: int) -> Iterator[Load]:
    starts = {ALIBABA: 45000, NAB: 10000, "cluster-averages/google2019-300s": 4000}
    starts |= {f"request-rates/{name}": 26000 for name in RATES[:3]}
    yield from (_series(data, name, 0, start, cpus, rows) for name, start in starts.items())
    yield from (_series(data, BITBRAINS, column, 4500, cpus, rows) for column in (2, 5))


def outside_the_suite(data: Path) -> Iterator[Load]:
    yield from (_per_cpu(data, name) for name in _OTHER_PER_CPU)
    yield _per_cpu(data, _SUITE_PER_CPU[0], ROWS)
    yield _series(data, "nab/rds_cpu_utilization_cc0c53")
    yield from _later_rows(data, 32, ROWS)


def long_traces(data: Path) -> Iterator[Load]:
    """The traces of a day or more at a fine step, whole."""
    names = ALIBABA, *(f"request-rates/{name}" for name in RATES[:3])
    return (_series(data, name, rows=len(_read(data, name).times)) for name in names)


def small_machines(data: Path) -> Iterator[Load]:
    for cpus in (2, 4, 8):
        yield from _later_rows(data, cpus, 1000)


def planetlab(data: Path, first: int = 0) -> Iterator[Load]:
    """A day of 5-minute rows from every fifth machine: so short that one spike can be a tenth of the work."""
    return (_series(data, "planetlab/20110303", column) for column in range(first, 263, 5))
