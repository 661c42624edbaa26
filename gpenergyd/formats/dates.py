"""Dates and times of day, as spreadsheets and locales write them. What is not a time gives NaN."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import quoted

Floats = NDArray[np.float64]

HOUR, DAY = 3600.0, 86400.0

CLOCK = r"(\d{1,2})[:.時时시] ?(\d\d)[:.分분] ?(\d\d)"
"""Hours, minutes and seconds, as the C library's locales write them."""

_TOOL_CLOCK = re.compile(rf"(?:([AP])\.?M\.? )?{CLOCK}(?: ?([AP])\.?M\b)?", re.IGNORECASE)
_SHEET_CLOCK = re.compile(
    r"(?<![\d:])(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:((?i:[AP]))\.?[Mm]\.?)?\s*(?:[A-Z]{3,5}|Z)?$"
)
_UNIX = re.compile(r"\d{9,10}(?:\.\d*)?")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- ](\d{4})")
_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y년 %m월 %d일")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_MONTHS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y")
_UNMISTAKABLE = (*_YEAR_FIRST, *_MONTH_NAMED, *_MONTHS, "%d.%m.%Y", "%d.%m.%y")
_MONTH_FIRST = (*_UNMISTAKABLE, "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y")
_DAY_FIRST = (*_UNMISTAKABLE, "%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y")


class Times(NamedTuple):
    seconds: Floats
    dates: bool
    """Whether the seconds are Unix time, read from dates."""
    notes: tuple[str, ...] = ()


def _unix_time(text: str) -> float:
    """Of Unix seconds or an ISO 8601 date, which is UTC unless it names an offset."""
    if _UNIX.fullmatch(text):
        return float(text)
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return np.nan


def _since_midnight(hours: str, minutes: str, seconds: str | None, half: str | None) -> float:
    """`half` is A or P on a 12-hour clock."""
    second = float((seconds or "0").replace(",", "."))
    if int(hours) > (12 if half else 24) or int(minutes) > 59 or second >= 61:
        return np.nan
    hour = int(hours) % 12 + 12 * (half.upper() == "P") if half else int(hours)
    return HOUR * hour + 60 * int(minutes) + second


@lru_cache(4096)
def midnight(date: str, day_first: bool = False) -> float:
    """The Unix time at which a day, month or quarter begins."""
    if quarter := _QUARTER.fullmatch(date):
        date = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2}"
    for form in _DAY_FIRST if day_first else _MONTH_FIRST:
        with suppress(ValueError):
            return datetime.strptime(date, form).replace(tzinfo=UTC).timestamp()
    return np.nan


def _on_dates(dates: Sequence[str], clock: Floats, day_first: bool | None = None) -> Times:
    """Times of day joined to their dates. `day_first` only settles a tie."""
    readings = [np.array([midnight(date, order) for date in dates]) for order in (False, True)]
    # Read the wrong way round, some dates do not exist, or neighbours lie months apart.
    faults = [(np.isnan(one).sum(), np.diff(np.unique(one[one == one])).max(initial=0)) for one in readings]
    order = faults[1] < faults[0] if faults[0] != faults[1] else day_first
    if np.array_equal(readings[0], readings[1], equal_nan=True):
        return Times(readings[0] + clock, dates=True)
    if order is None:
        note = f"{quoted(dates[0])} may be day or month first, so times count from that day's midnight"
        return Times(readings[0] - np.nanmin(readings[0]) + clock, dates=False, notes=(note,))
    # Twelve days of January also read as the firsts of twelve months.
    doubt = faults[0][0] == faults[1][0] and not clock.any()
    note = f"dates such as {quoted(dates[-1])} are read with the {'day' if order else 'month'} first"
    return Times(readings[bool(order)] + clock, dates=True, notes=(note,) * bool(doubt))


def _past_midnight(clock: Floats) -> Floats:
    """Times of day as a running count. A step back of over an hour is midnight."""
    known, running = clock[~np.isnan(clock)], clock.copy()
    before = np.r_[0, known][:-1]
    # From 12 to 1 is a 12-hour clock, in a language whose AM and PM we do not know.
    jumps = np.select([(before // HOUR == 12) & (known // HOUR == 1), before - known > HOUR], [DAY / 2, DAY])
    running[~np.isnan(clock)] += jumps.cumsum()
    return running


def past_summer_time(times: Times) -> Times:
    """Where a local clock is set back an hour at night, between two samples, move the later ones on."""
    known, seconds = ~np.isnan(times.seconds), times.seconds.copy()
    steps = np.diff(seconds[known], prepend=np.nan)
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
    at_night = (seconds[known] + HOUR) % DAY < 5 * HOUR
    ends = at_night & (steps <= 0) & (np.abs(steps + HOUR - usual) <= max(60, min(usual, HOUR) / 2))
    seconds[known] += HOUR * ends.cumsum()
    note = "the clock goes back, as when summer time ends, so later times are moved an hour on"
    return Times(seconds, times.dates, times.notes + (note,) * bool(ends.any()))


def log_times(stamps: Sequence[str], days: Mapping[int, str], day_first: bool | None = None) -> Times:
    """Times of day as sar and mpstat print them. `days` has the date from each index on, if it is named."""
    if stamps and _UNIX.fullmatch(stamps[0].strip()):
        return parse_times(stamps)
    matches = map(_TOOL_CLOCK.search, stamps)
    clock = np.array([_since_midnight(m[2], m[3], m[4], m[1] or m[5]) if m else np.nan for m in matches])
    dates: list[str] = []
    for start, end in pairwise([*days, len(stamps)]):
        clock[start:end] = _past_midnight(clock[start:end])
        dates += [days[start]] * (end - start)
    times = _on_dates(dates, clock, day_first)
    if (np.isnan(times.seconds) != np.isnan(clock)).any():
        numbers = {date: day for day, date in enumerate(dict.fromkeys(dates))}
        times = Times(clock + [DAY * numbers[date] for date in dates], dates=False)
    return past_summer_time(times)


def parse_times(cells: Sequence[str]) -> Times:
    """Read a column of dates, of times of day, or of both."""
    seconds = np.array([_unix_time(cell.strip()) for cell in cells])
    if not len(rest := np.flatnonzero(np.isnan(seconds))):
        return Times(seconds, dates=True)
    clocks = [(cell := cells[at].strip(), _SHEET_CLOCK.search(cell)) for at in rest.tolist()]
    dates = [cell[: found.start()].rstrip(" ,T") if found else cell or "-" for cell, found in clocks]
    clock = np.array([_since_midnight(*found.groups()) if found else 0.0 for _, found in clocks])
    if 2 * dates.count("") > len(cells):
        seconds[:] = np.nan
        seconds[rest] = _past_midnight(np.where([not date for date in dates], clock, np.nan))
        return Times(seconds, dates=False)
    times = _on_dates(dates, clock)
    seconds[rest] = times.seconds
    return times._replace(seconds=seconds)
