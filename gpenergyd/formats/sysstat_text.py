"""The reports that sar and mpstat print, in any locale and among any other sections."""

import re
from bisect import bisect

from gpenergyd.formats.dates import CLOCK, log_times
from gpenergyd.formats.files import Content, decoded, head_of
from gpenergyd.formats.log import OTHER_SECTION, Log, Names
from gpenergyd.formats.readings import refuse_several
from gpenergyd.model.trace import Trace

_BANNER = re.compile(
    r"\s*Linux \S+ \((?P<host>[^)]*)\)\s+(?P<date>[^\t]+?)\s*(?:\s_\S+_\s+\((?P<cpus>\d+) CPU\)\s*)?$"
)
_STAMP = re.compile(rf"\s*(?:[^\s\d]+ ){{0,2}}(?:{CLOCK}|\d{{10}}\b)")
# Most sections have a column of rates or percentages. The others are known by their first.
_OTHER_HEADING = re.compile(r"[a-zA-Z]/s\b|%[a-z]|\s(?:CPU|BUS|FAN|runq-sz|dentunusd|totsck|tcp6sck)\s")
_NO_ROW = re.compile(r"\D+:\s\s|.* (?:COM |LINUX RESTART)")  # such as "Average:"
_TICKLESS = re.compile(r"(?:\s+0\.00){4,}\s+100\.00\s*$")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _names(line: str) -> Names | None:
    if line[-3:-2] == ".":
        return None
    if not _STAMP.match(line) or " COM " in line or "RESTART" in line:
        return OTHER_SECTION if _BANNER.match(line) else None
    stamp, _, columns = line.partition("CPU")
    if "%idle" in columns and "%idle" in (names := columns.split()):
        return (*["time"] * len(stamp.split()), "CPU", *names)
    return OTHER_SECTION if _OTHER_HEADING.search(line) and not columns.lstrip().startswith("%us") else None


def _mend(row: str, names: Names) -> str:
    if _NO_ROW.match(row):
        return ""
    # --human adds percent signs, and mpstat -T leaves the topology of "all" blank.
    row = row.replace("%", "").replace("all", "all - - -" if "CORE" in names else "all")
    # Some releases print a zero too few for a CPU that was idle throughout.
    short = row.endswith("100.00") and len(row.split()) == len(names) - 1 and _TICKLESS.search(row)
    return row.replace("100.00", "0.00 100.00") if short else row


def is_sysstat_text(head: str) -> bool:
    lines = _TERMINAL_COLOUR.sub("", head).split("\n")
    return any(_BANNER.match(line) or "%idle" in (_names(line) or ()) for line in lines)


def parse_sysstat_text(content: Content) -> Trace:
    if "\x1b" in head_of(content):
        content = _TERMINAL_COLOUR.sub("", decoded(content)).encode()
    log = Log(content, _names, mend=_mend)
    banners = {line: banner for line, heading in log.headings.items() if (banner := _BANNER.match(heading))}
    refuse_several(dict.fromkeys(banner["host"] for banner in banners.values()))
    # A report's date is that of its first heading, and midnight may come before the first row.
    headings, days = list(log.headings), {}
    for line, date in ({0: ""} | {line: banner["date"] for line, banner in banners.items()}).items():
        if (row := bisect(log.lines, line)) < len(log.lines):
            days[int(log.samples[row])] = date, log.headings[headings[bisect(headings, log.lines[row]) - 1]]
    # Locales with a decimal comma put the day first. Only en_US has AM, PM and a four-digit year.
    american = any(log.stamps[0].endswith("M") and len(date) == 10 for date, _ in days.values())
    day_first = True if re.search(r" \d+,\d\d ", head_of(content)) else False if american else None
    count = max((int(banner["cpus"] or 0) for banner in banners.values()), default=0)
    return log.trace(log_times(log.stamps, days, day_first), count or None, "sar -u -P ALL")
