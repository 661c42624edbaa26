"""The files of `nmon -f`: a line for each CPU and snapshot, and one with the snapshot's time."""

import re

from gpenergyd.formats.dates import log_times
from gpenergyd.formats.files import Content, FormatError, decoded, head_of
from gpenergyd.formats.log import NO_ROW, Log, Names
from gpenergyd.model.trace import Trace

NMON = re.compile(r"\A\s*(?:AAA,.*\n)*AAA,progname,")
_SNAPSHOT = re.compile(rb"ZZZZ,(T\d+),([^,\r\n]*),([^,\r\n]*)")
_COUNT = re.compile(r"AAA,cpus,(?:\d+,)?(\d{1,4})\b")
_OTHER_TAG = re.compile(r"(?!CPU(?:\d|_ALL))[A-Z][-\w]*,")


def _names(line: str) -> Names | None:
    if line[:4] != "CPU0" and _OTHER_TAG.match(line):
        return NO_ROW
    if "Idle%" not in line:
        return None
    shares = ["%" + name.lower().replace("wait", "iowait") for name in re.findall(r", ?(\w+)%", line)]
    return ("CPU", "time", *shares) if "%idle" in shares else None


def parse_nmon(content: Content) -> Trace:
    snapshots = _SNAPSHOT.findall(content)
    stamps = {name.decode(): decoded(date + b" " + clock) for name, clock, date in snapshots}
    if len(stamps) < len(snapshots):
        raise FormatError("holds several recordings of nmon; use a file for each")
    log, count = Log(content, _names, None, ","), _COUNT.search(head_of(content))
    times = log_times([stamps.get(name, "") for name in log.stamps])
    return log.trace(times, int(count[1]) if count else None, "nmon -f -s 1")
