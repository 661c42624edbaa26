"""The files of `nmon -f`: a line for each CPU and snapshot, and one with the snapshot's time."""

import re
from functools import lru_cache

from gpenergyd.formats.dates import parse_times, past_summer_time
from gpenergyd.formats.files import FormatError
from gpenergyd.formats.log import Log
from gpenergyd.formats.readings import ALL, Readings, busy_percent, cpu_of
from gpenergyd.model.trace import Trace

_SNAPSHOT = re.compile(r"ZZZZ,(T\d+),([^,\n]*),([^,\n]*)")
_COUNT = re.compile(r"AAA,cpus,(?:\d+,)?(\d{1,4})\b")
_ROW = re.compile(r"CPU(?:\d|_ALL)").match


def is_nmon(head: str) -> bool:
    return head.lstrip().startswith("AAA,") and "AAA,progname," in head


def _names(line: str) -> list[str] | None:
    names = [name.strip() for name in line.split(",")[2:]] if "Idle%" in line and _ROW(line) else []
    return ["CPU", "snapshot", *(name for name in names if name.endswith("%"))] if "Idle%" in names else None


@lru_cache(1 << 14)
def _cpu(label: str) -> float:
    """nmon counts CPUs from 1. Raises ValueError."""
    if not _ROW(label):
        raise ValueError(label)
    return ALL if label == "CPU_ALL" else cpu_of(str(int(label[3:]) - 1))


def parse_nmon(text: str) -> Trace:
    snapshots = _SNAPSHOT.findall(text)
    stamps = {name: f"{date} {clock}" for name, clock, date in snapshots}
    if len(stamps) < len(snapshots):
        raise FormatError("holds several recordings of nmon; use a file for each")
    log, count = Log(text, ","), _COUNT.search(text[:100_000])
    readings = Readings(log.damage)
    kinds = {"CPU": _cpu, "snapshot": "O"} | dict.fromkeys(("Idle%", "Wait%", "Steal%"), "f8")
    for names, rows in log.sections(_names):
        cells = log.parse(rows, names, kinds, lambda line: line if _ROW(line) else None, ragged=True)
        busy = busy_percent(cells["Idle%"] + cells.get("Wait%", 0), cells.get("Steal%", 0))
        readings.add(cells["line"], [cells["snapshot"]], cells["CPU"], busy)
    times = past_summer_time(parse_times([stamps.get(name, "") for name in readings.stamps]))
    return readings.trace(times, int(count[1]) if count else None, "nmon -f -s 1")
