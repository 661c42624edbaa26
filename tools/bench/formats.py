"""Time each trace reader on a day of samples from 32 CPUs, beside a program that only parses the same file.

python -m tools.bench.formats [--hours N]
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.table import read_table
from gpenergyd.formats.trace import read_trace
from tools.bench.inputs import children_seconds
from tools.markdown import print_head, print_row

CPUS = 32
START = 1_706_659_200
"""Midnight on 31 January 2024."""

Percent = NDArray[np.float64]


def _clock(second: int) -> str:
    return time.strftime("%H:%M:%S", time.gmtime(second))


def _csv(busy: Percent) -> Iterator[str]:
    yield ",".join(["time", *(f"cpu{cpu}" for cpu in range(CPUS))]) + "\n"
    for second, row in enumerate(busy.tolist()):
        yield ",".join(map(str, [START + second, *row])) + "\n"


def _spreadsheet(busy: Percent) -> Iterator[str]:
    return (line.replace(",", ";").replace(".", ",") for line in _csv(busy))


def _sar(busy: Percent) -> Iterator[str]:
    yield f"Linux 6.1.0 (host) \t2024-01-31 \t_x86_64_\t({CPUS} CPU)\n\n"
    yield "00:00:00        CPU     %user     %nice   %system   %iowait    %steal     %idle\n"
    for second, row in enumerate(busy.tolist()):
        clock = _clock(second)
        for cpu, percent in [("all", row[0]), *enumerate(row)]:
            yield f"{clock}{cpu:>11}{percent:10.2f}{'      0.00' * 4}{100 - percent:10.2f}\n"


def _mpstat(busy: Percent) -> Iterator[str]:
    yield f"Linux 6.1.0 (host) \t2024-01-31 \t_x86_64_\t({CPUS} CPU)\n"
    names = "%usr %nice %sys %iowait %irq %soft %steal %guest %gnice %idle"
    heading = "".join(f"{name:>8}" for name in ("CPU", *names.split()))
    for second, row in enumerate(busy.tolist()):
        clock = _clock(second)
        yield f"\n{clock}{heading}\n"
        for cpu, percent in [("all", row[0]), *enumerate(row)]:
            yield f"{clock}{cpu:>8}{percent:8.2f}{'    0.00' * 8}{100 - percent:8.2f}\n"


def _sadf(busy: Percent) -> Iterator[str]:
    yield "# hostname;interval;timestamp;CPU;%user;%nice;%system;%iowait;%steal;%idle\n"
    for second, row in enumerate(busy.tolist()):
        stamp = f"host;1;2024-01-31 {_clock(second)} UTC"
        for cpu, percent in enumerate([row[0], *row], -1):
            yield f"{stamp};{cpu};{percent:.2f};0.00;0.00;0.00;0.00;{100 - percent:.2f}\n"


def _mpstat_json(busy: Percent) -> Iterator[str]:
    yield '{"sysstat": {"hosts": [{"date": "2024-01-31", "statistics": [\n'
    zeros = "".join(
        f'"{name}": 0.00, ' for name in ("nice", "sys", "iowait", "irq", "soft", "steal", "guest", "gnice")
    )
    for second, row in enumerate(busy.tolist()):
        loads = (
            f'\n\t\t\t\t\t\t{{"cpu": "{cpu}", "usr": {percent:.2f}, {zeros}"idle": {100 - percent:.2f}}}'
            for cpu, percent in enumerate(row)
        )
        yield f'{"," if second else ""}{{"timestamp": "{_clock(second)}", "cpu-load": [{",".join(loads)}]}}\n'
    yield "]}]}}\n"


def _turbostat(busy: Percent) -> Iterator[str]:
    for row in busy.tolist():
        yield f"Core\tCPU\tAvg_MHz\tBusy%\tBzy_MHz\tPkgWatt\n-\t-\t100\t{row[0]}\t2000\t50.00\n"
        yield "".join(f"{cpu}\t{cpu}\t100\t{percent}\t2000\n" for cpu, percent in enumerate(row))


def _nmon(busy: Percent) -> Iterator[str]:
    yield f"AAA,progname,nmon\nAAA,cpus,{CPUS}\nCPU001,CPU 1 host,User%,Sys%,Wait%,Idle%,Steal%\n"
    for second, row in enumerate(busy.tolist()):
        yield f"ZZZZ,T{second + 1:04},{_clock(second)},31-JAN-2024\n"
        for cpu, percent in enumerate(row, 1):
            yield f"CPU{cpu:03},T{second + 1:04},{percent},0.0,0.0,{100 - percent:.2f},0.0\n"
        for tag in ("MEM", "VM", "PROC", "NET", "NETPACKET", "JFSFILE", "DISKBUSY", "DISKREAD", "DISKWRITE"):
            yield f"{tag},T{second + 1:04},1.0,2.0,3.0,4.0\n"


def _series_as_rows(busy: Percent) -> Iterator[str]:
    yield "time,series,busy\n"
    for second, row in enumerate(busy.tolist()):
        stamp = f"2024-01-31T{_clock(second)}Z"
        yield "".join(f"{stamp},cpu{cpu},{percent}\n" for cpu, percent in enumerate(row))


def _prometheus(busy: Percent) -> Iterator[str]:
    yield '{"status": "success", "data": {"resultType": "matrix", "result": ['
    for cpu, column in enumerate(busy.T.tolist()):
        points = ",".join(f'[{START + second},"{percent}"]' for second, percent in enumerate(column))
        yield f'{"," if cpu else ""}{{"metric": {{"cpu": "{cpu}"}}, "values": [{points}]}}'
    yield "]}}\n"


def _loadtxt(path: Path, usecols: int | None = None) -> object:
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=usecols)


def _loadtxt_commas(path: Path) -> object:
    return np.loadtxt(path, delimiter=";", skiprows=1, converters=lambda cell: float(cell.replace(",", ".")))


def _awk(path: Path) -> object:
    separator = ["-F;"] if path.suffix == ".csv" else []
    return subprocess.run(["awk", *separator, "{total += $NF}", path], check=True)


def _json(path: Path) -> object:
    return json.loads(path.read_bytes())


CASES = (
    ("CSV", "csv", _csv, "numpy.loadtxt", _loadtxt),
    ("CSV, decimal commas", "csv", _spreadsheet, "numpy.loadtxt", _loadtxt_commas),
    ("CSV, series as rows", "csv", _series_as_rows, "numpy.loadtxt", partial(_loadtxt, usecols=2)),
    ("sar text", "txt", _sar, "awk, summing a column", _awk),
    ("mpstat text", "txt", _mpstat, "awk, summing a column", _awk),
    ("sadf -d", "csv", _sadf, "awk, summing a column", _awk),
    ("turbostat", "txt", _turbostat, "awk, summing a column", _awk),
    ("nmon", "txt", _nmon, "awk, summing a column", _awk),
    ("mpstat JSON", "json", _mpstat_json, "json.loads", _json),
    ("Prometheus JSON", "json", _prometheus, "json.loads", _json),
)


def _cpu_seconds() -> float:
    return time.process_time() + children_seconds()


def _row(
    name: str, path: Path, read: Callable[[Path], object], peer: str, parse: Callable[[Path], object]
) -> object:
    start = _cpu_seconds()
    result = read(path)
    ours = _cpu_seconds() - start
    parse(path)
    theirs = _cpu_seconds() - start - ours
    size = path.stat().st_size / 2**20
    print_row(name, f"{size:.0f}", f"{ours:.2f}", peer, f"{theirs:.2f}", f"{ours / max(theirs, 0.01):.1f}")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=24, choices=range(1, 25), metavar="N")
    hours = parser.parse_args().hours
    generator = np.random.default_rng(0)
    busy = generator.uniform(0, 100, (3600 * hours, CPUS)).round(2)
    print_head("format", "MiB", "CPU seconds", "bare parser", "its seconds", "ours ÷ its")
    with TemporaryDirectory() as folder:
        for name, suffix, lines, peer, parse in CASES:
            path = Path(folder, f"trace.{suffix}")
            with path.open("w") as file:
                file.writelines(lines(busy))
            np.testing.assert_allclose(_row(name, path, read_trace, peer, parse).values, busy, atol=1e-6)
        path = Path(folder, "table.csv")
        points = generator.normal(size=(1_000_000 * hours // 24, 3))
        np.savetxt(path, points, "%.6f", ",", header="x,y,z", comments="")
        _row(f"table of {len(points):,} rows", path, read_table, "numpy.loadtxt", _loadtxt)


if __name__ == "__main__":
    main()
