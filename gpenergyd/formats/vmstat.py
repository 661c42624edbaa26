"""The output of vmstat, with times from `-t`, from a script that stamps each line, or none."""

import re

import numpy as np

from gpenergyd.formats.dates import Times, parse_times, past_summer_time
from gpenergyd.formats.log import Log
from gpenergyd.formats.readings import ALL, Readings, busy_percent
from gpenergyd.model.trace import Trace

_HEADING = re.compile(r"(.*?)\b(r +b +swpd\b.* us +sy +id(?: +(?:wa|st|gu)\b)*)(.*)")
_ROW = re.compile(r"(?!.*procs).*\d\s+\d")


def _names(line: str) -> list[str] | None:
    if not (heading := "swpd" in line and _HEADING.match(line)):
        return None
    # With -t, the name of the zone stands above a date and a time.
    before, after = len(heading[1].split()), 2 * bool(heading[3].strip())
    clock = [f"time {at}" for at in range(before + after)]
    return [*clock[:before], *heading[2].split(), *clock[before:]]


def is_vmstat(head: str) -> bool:
    return any(map(_names, head.split("\n")))


def parse_vmstat(text: str) -> Trace:
    log, timed = Log(text), True
    readings, notes = Readings(log.damage), ["the first row is vmstat's mean since boot, and is left out"]
    for names, rows in log.sections(_names):
        clock = [name for name in names if name.startswith("time ")]
        kinds = dict.fromkeys(("id", "wa", "st"), "f8") | dict.fromkeys(clock, "O")
        cells = log.parse(rows, names, kinds, lambda line: line if _ROW.match(line) else None)
        busy = busy_percent(cells["id"] + cells.get("wa", 0), cells.get("st", 0))
        busy[: not readings.stamps], timed = np.nan, timed and bool(clock)
        readings.add(cells["line"], [cells[name] for name in clock] or [cells["line"]], ALL, busy)
    if timed:
        times = past_summer_time(parse_times(readings.stamps))
    else:
        times = Times(np.arange(float(len(readings.stamps))), dates=False)
        notes.append("there are no times, so rows are taken to be a second apart; vmstat -t prints them")
    return readings.trace(times._replace(notes=(*times.notes, *notes)), None, "vmstat -t 1")
