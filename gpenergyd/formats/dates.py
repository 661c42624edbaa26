"""Dates and times of day, as spreadsheets and locales write them. What is not a time gives NaN."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpenergyd.formats.arrays import Floats, Indexes, coded
from gpenergyd.formats.files import quoted

HOUR, DAY = 3600.0, 86400.0
Days = Mapping[int, tuple[str, str]]  # from each of these stamps on: the date, and a time on it before them
CLOCK = r"(\d{1,2})[:.時时시] ?(\d\d)[:.分분] ?(\d\d)"  # as the C library's locales write it

_TOOL_CLOCK = re.compile(rf"(?:([AP])\.?M\.? )?(?<![a-z\d]){CLOCK}(?: ?([AP])\.?M\b)?", re.IGNORECASE)
_SHEET_CLOCK = re.compile(
    r"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([APap])\.?[Mm]\.?)? *(?:[A-Z]{3,5}|Z)?"
    r"(?=(?: \d{4})?$)"  # `date` prints the year last
)
_UNIX = re.compile(r"\d{9,10}(?:\.\d*)?")
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])|Q([1-4])[- ](\d{4})")
_FORMS = ("%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%a %b %d %Y", "%Y %m", "%m %Y", "%b %Y", "%b %y")


class Times(NamedTuple):
    seconds: Floats
    dates: bool  # whether the seconds are Unix time, read from dates
    notes: tuple[str, ...] = ()

    def of(self, rows: Indexes) -> "Times":
        return self._replace(seconds=self.seconds[rows])


def _unix_time(text: str) -> float:
    """Of Unix seconds or an ISO 8601 date, which is UTC unless it names an offset."""
    if _UNIX.fullmatch(text):
        return float(text)
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.removesuffix(" UTC"))
        return moment.timestamp() if moment.tzinfo else (moment - datetime(1970, 1, 1)).total_seconds()
    return np.nan


def _since_midnight(clocks: Iterable[Sequence[str | None]]) -> Floats:
    """Of hours, minutes, seconds, and A or P on a 12-hour clock."""
    hours, minutes, seconds, halves = np.array(list(clocks), object).reshape(-1, 4).T
    hour, minute = hours.astype(float), minutes.astype(float)
    second = np.array([float(cell.replace(",", ".")) if cell else 0 for cell in seconds])
    morning, evening = np.isin(halves, ["A", "a"]), np.isin(halves, ["P", "p"])
    exists = (hour <= np.where(morning | evening, 12, 24)) & (minute < 60) & (second < 61)
    hour = np.where(morning | evening, hour % 12 + 12 * evening, hour)
    return np.where(exists, HOUR * hour + 60 * minute + second, np.nan)


def _midnight(date: str, day_first: bool) -> float:
    """The Unix time at which a day, month or quarter begins."""
    if quarter := _QUARTER.fullmatch(date):
        date = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2}"
    # Words are cut to three letters, as in Jan. Where points divide a date, the day comes first.
    parts = [number or word for number, word in re.findall(r"(\d+)|([A-Za-z]{1,3})[A-Za-z]*", date)]
    order = "%d %m" if day_first or "." in date else "%m %d"
    for form in (f"{order} %Y", f"{order} %y", *_FORMS) if len(parts) < 5 else ():
        with suppress(ValueError):
            return datetime.strptime(" ".join(parts), form).replace(tzinfo=UTC).timestamp()
    return np.nan


def _on_dates(dates: Sequence[str], clock: Floats, day_first: bool | None = None) -> Times:
    """Times of day joined to their dates. `day_first` only settles a tie."""
    distinct, codes = coded(dates)
    readings = [np.array([_midnight(date, order) for date in distinct])[codes] for order in (False, True)]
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


def in_place(seconds: Floats) -> Floats:
    """The times of a log, with NaN for one that is hours away from two close neighbours."""
    before, after = np.r_[np.nan, seconds][:-1], np.r_[seconds, np.nan][1:]
    return np.where((np.abs(seconds - before) > HOUR) & (np.abs(after - before) < HOUR / 2), np.nan, seconds)


def _past_midnight(clock: Floats) -> Floats:
    """Times of day as a running count. A step back of over an hour is midnight."""
    running = in_place(clock)
    known = running[~np.isnan(running)]
    before = np.r_[0, known][:-1]
    # From 12 to 1 is a 12-hour clock, in a language whose AM and PM we do not know.
    jumps = np.select([(before // HOUR == 12) & (known // HOUR == 1), before - known > HOUR], [DAY / 2, DAY])
    running[~np.isnan(running)] += jumps.cumsum()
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


def log_times(stamps: list[str], days: Days | None = None, day_first: bool | None = None) -> Times:
    """The times of a log. `days` is for stamps that lack the date."""
    if not days or (stamps and _UNIX.fullmatch(stamps[0])):
        return past_summer_time(parse_times(stamps))
    clock, dates = np.empty(len(stamps)), list[str]()
    for start, end in pairwise([*days, len(stamps)]):
        found = map(_TOOL_CLOCK.search, [days[start][1], *stamps[start:end]])
        clocks = _since_midnight((m[2], m[3], m[4], m[1] or m[5]) if m else [None] * 4 for m in found)
        clock[start:end] = _past_midnight(clocks)[1:]
        dates += [days[start][0]] * (end - start)
    times = _on_dates(dates, clock, day_first)
    if (np.isnan(times.seconds) != np.isnan(clock)).any():
        times = Times(clock + DAY * coded(dates)[1], dates=False)
    return past_summer_time(times)


def parse_times(cells: Iterable[str]) -> Times:
    """Read a column of dates, of times of day, or of both."""
    distinct, codes = coded(cells)
    seconds = np.array([_unix_time(cell.strip()) for cell in distinct])
    rest = np.flatnonzero(np.isnan(seconds))
    found = [(cell := distinct[at].strip(), _SHEET_CLOCK.search(cell)) for at in rest.tolist()]
    dates = [cell[: m.start()].rstrip(" ,T@") + cell[m.end() :] if m else cell or "-" for cell, m in found]
    clock = _since_midnight(m.groups() if m else ("0", "0", "", "") for _, m in found)
    if 2 * dates.count("") > len(distinct):
        seconds[:] = np.nan
        seconds[rest] = np.where([not date for date in dates], clock, np.nan)
        return Times(_past_midnight(seconds[codes]), dates=False)
    times = _on_dates(dates, clock)
    seconds[rest] = times.seconds
    return times._replace(seconds=seconds[codes])
