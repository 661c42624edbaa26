"""The reports that sar and mpstat print, in any locale and among any other sections."""

import re
from dataclasses import dataclass, field
from functools import partial

from gpenergyd.formats.dates import CLOCK, log_times
from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.formats.log import Log
from gpenergyd.formats.readings import SYSSTAT, Readings, sysstat_busy
from gpenergyd.model.trace import Trace

_BANNER = re.compile(
    r"\s*Linux \S+ \((?P<host>[^)]*)\)\s+(?P<date>[^\t]+?)\s*(?:\s_\S+_\s+\((?P<cpus>\d+) CPU\)\s*)?$"
)
_STAMP = re.compile(rf"\s*(?:[^\s\d]+ ){{0,2}}(?:{CLOCK}|\d{{10}}\b)")
# Most sections have a column of rates or percentages. The others are known by their first.
_OTHER_HEADING = re.compile(r"[a-zA-Z]/s\b|%[a-z]|\s(?:CPU|BUS|FAN|runq-sz|dentunusd|totsck|tcp6sck)\s")
_ROW = re.compile(
    rf"{_STAMP.pattern}\D*\s(?:all|\d+)(?:\s+[^\sa-zA-Z]|\s*$)|\s*(?:\S*\d|all\s).*(?:\s+\d+\.\d\d){{3}}"
)
_TICKLESS = re.compile(r"(?:\s+0\.00){4,}\s+100\.00\s*$")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TOPOLOGY = ("CORE", "SOCK", "NODE")


@dataclass
class _Heading:
    columns: str
    """What follows CPU in a heading of CPU utilization. Empty for any other section."""
    stamp: str = field(compare=False)


def _heading(line: str) -> _Heading | re.Match[str] | None:
    if line[-3:-2] == "." or not line:
        return None
    if not _STAMP.match(line) or " COM " in line:
        return _BANNER.match(line)
    stamp, _, columns = line.partition("CPU")
    if "%idle" in columns:
        return _Heading(columns, stamp)
    return _Heading("", "") if _OTHER_HEADING.search(line) and not _ROW.match(line) else None


def _as_row(line: str, names: list[str]) -> str | None:
    if not _ROW.match(line):
        return None
    # --human adds percent signs, and mpstat -T leaves the topology of "all" blank.
    line = line.replace("%", "").replace("all", "all" + " -" * sum(name in _TOPOLOGY for name in names))
    # Some releases print a zero too few for a CPU that was idle throughout.
    if len(line.split()) == len(names) - 1 and _TICKLESS.search(line):
        return line.replace("100.00", "0.00 100.00")
    return line


def is_sysstat_text(head: str) -> bool:
    headings = filter(None, map(_heading, _TERMINAL_COLOUR.sub("", head).split("\n")))
    return any(isinstance(heading, re.Match) or heading.columns for heading in headings)


def parse_sysstat_text(text: str) -> Trace:
    log = Log(_TERMINAL_COLOUR.sub("", text) if "\x1b" in text else text)
    readings, days, hosts, count = Readings(log.damage), {0: ""}, dict[str, None](), 0
    for heading, rows in log.sections(_heading):
        if isinstance(heading, re.Match):
            days[len(readings.stamps)], hosts[heading["host"]] = heading["date"], None
            count = max(count, int(heading["cpus"] or 0))
        elif heading.columns:
            if len(readings.stamps) in days:
                # The date is that of the first heading, and midnight may come before the first row.
                readings.stamps.append(heading.stamp)
            clock = [f"time {at}" for at in range(len(heading.stamp.split()))]
            names = [*clock, "CPU", *heading.columns.split()]
            cells = log.parse(
                rows, names, SYSSTAT | dict.fromkeys(clock, "U16"), partial(_as_row, names=names)
            )
            readings.add(cells["line"], [cells[name] for name in clock], cells["CPU"], sysstat_busy(cells))
    if len(hosts) > 1:
        raise FormatError(
            f"holds both {' and '.join(map(quoted, list(hosts)[:2]))}; use a file for each host"
        )
    # Locales with a decimal comma put the day first. Only en_US has AM, PM and a four-digit year.
    american = "".join(readings.stamps[:1]).rstrip().endswith("M") and len(days[0]) == 10
    day_first = True if re.search(r" \d+,\d\d ", text[:100_000]) else False if american else None
    return readings.trace(log_times(readings.stamps, days, day_first), count or None, "sar -u -P ALL")
