"""The output of vmstat, with times from `-t`, from a script that stamps its lines, or none."""

import re
from statistics import mode

import numpy as np

from gpenergyd.formats.dates import Times, log_times
from gpenergyd.formats.files import Content, head_of
from gpenergyd.formats.log import NO_ROW, Log, Names
from gpenergyd.model.trace import Trace

VMSTAT = re.compile(r"\br\s+b\s+swpd\b.*\sus\s+sy\s+id(?:\s+(?:wa|st|gu)\b)*")
_ROW = re.compile(r"(?m)^(.*(?:[^\S\n]+\d+(?!\S)){12})(.*)")  # up to the last count, and what follows it
_SHARES = {"us": "%user", "sy": "%system", "id": "%idle", "wa": "%iowait", "st": "%steal", "gu": "%guest"}
_PAGE = 20  # vmstat repeats its heading after more rows than this, so one that comes sooner begins a new run


def parse_vmstat(content: Content) -> Trace:
    # A time may stand before or after the counts, with or without a name above it.
    shapes = [(len(row[1].split()), len(row[2].split())) for row in _ROW.finditer(head_of(content[:20_000]))]
    width, after = mode(shapes or [(0, 0)])

    def names_of(line: str) -> Names | None:
        if not (heading := "swpd" in line and VMSTAT.search(line)):
            return NO_ROW if "procs " in line else None
        names = [_SHARES.get(name, name) for name in heading[0].split()]
        return (*["time"] * (width - len(names)), *names, *["time"] * after)

    log = Log(content, names_of, lambda row, _: row)
    firsts = np.flatnonzero(np.diff(log.rows_under(), prepend=-1))
    log.busy[firsts[np.diff(firsts, prepend=0) < _PAGE]] = np.nan
    notes = ["the first row of a run of vmstat is the mean since boot, and is left out"]
    if not log.stamps:
        log.samples = np.arange(len(log.lines))
        notes.append("there are no times, so rows are taken to be a second apart; vmstat -t prints them")
    times = log_times(log.stamps) if log.stamps else Times(log.samples.astype(float), dates=False)
    return log.trace(times._replace(notes=(*times.notes, *notes)), None, "vmstat -t 1")
