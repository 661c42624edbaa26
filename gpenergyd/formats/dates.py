"""Dates and times of day, as spreadsheets and locales write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import FormatError, quoted

DAY = 86400.0

CLOCK = r"(\d{1,2})[:.時时시] ?(\d\d)[:.分분] ?(\d\d)"
"""Hours, minutes and seconds, as the C library's locales write them."""

_TOOL_CLOCK = re.compile(rf"(?:([AP])\.?M\.? )?{CLOCK}(?: ?([AP])\.?M\b)?", re.IGNORECASE)
_SHEET_CLOCK = re.compile(
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([AP])\.?M\.?)?\s*(?:UTC|GMT|Z)?$", re.IGNORECASE
)
_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%Y년 %m월 %d일")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_UNMISTAKABLE = (*_YEAR_FIRST, *_MONTH_NAMED, "%d.%m.%Y", "%d.%m.%y")
_MONTH_FIRST = (*_UNMISTAKABLE, "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y")
_DAY_FIRST = (*_UNMISTAKABLE, "%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y")


@dataclass(frozen=True)
class Times:
    seconds: NDArray[np.float64]
    dates: bool
    """Whether the seconds are Unix time, read from dates."""
    notes: tuple[str, ...] = ()


def _unix_time(text: str) -> float:
    """The Unix time of an ISO 8601 date, which is UTC unless it names an offset. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _since_midnight(hours: str, minutes: str, seconds: str | None, half: str | None) -> float:
    """The seconds since midnight. `half` is A or P on a 12-hour clock. Raises ValueError."""
    second = float((seconds or "0").replace(",", "."))
    if int(hours) > (12 if half else 24) or int(minutes) > 59 or second >= 61:
        raise ValueError(f"{hours}:{minutes} is not a time of day")
    hour = int(hours) % 12 + 12 * (half.upper() == "P") if half else int(hours)
    return 3600 * hour + 60 * int(minutes) + second


def time_of_day(stamp: str) -> float:
    """Seconds since midnight of a time as sar or mpstat print it. Raises ValueError."""
    match = _TOOL_CLOCK.search(stamp)
    if not match:
        raise ValueError(f"{quoted(stamp)} is not a time of day")
    before, hours, minutes, seconds, after = match.groups()
    return _since_midnight(hours, minutes, seconds, before or after)


@lru_cache(4096)
def _midnight(date: str, day_first: bool) -> float | None:
    """The Unix time at which a date begins, or None if it cannot be read that way round."""
    for form in _DAY_FIRST if day_first else _MONTH_FIRST:
        with suppress(ValueError):
            return datetime.strptime(date, form).replace(tzinfo=UTC).timestamp()
    return None


def _on_dates(
    dates: Sequence[str], clock: NDArray[np.float64], day_first: bool | None = None
) -> Times | None:
    """Times of day joined to their dates, or None if those cannot be read. `day_first` only settles a tie."""
    readings = [np.array([_midnight(date, order) for date in dates], float) for order in (False, True)]
    whole = [days for days in readings if not np.isnan(days).any()]
    if not whole:
        return None
    # Read the wrong way round, days that follow each other lie a month apart.
    spans = [np.ptp(days) for days in whole]
    if np.array_equal(whole[0], whole[-1]) or spans[0] != spans[-1]:
        return Times(whole[int(np.argmin(spans))] + clock, dates=True)
    if day_first is not None:
        return Times(whole[day_first] + clock, dates=True)
    note = f"{quoted(dates[0])} may be day or month first, so times count from that day's midnight"
    return Times(whole[0] - whole[0].min() + clock, dates=False, notes=(note,))


class WallClock:
    """Turns the times of day in a log, which names its date seldom or never, into a running count."""

    def __init__(self) -> None:
        self._date = ""
        self._last = 0.0
        self._elapsed = 0.0
        self._set_back = 0.0
        self._dates: list[str] = []
        self._seconds: list[float] = []

    def begin(self, date: str) -> None:
        """Start a new day, whose date the log has named."""
        self._date, self._last, self._elapsed = date, 0.0, 0.0

    def advance(self, clock: float) -> None:
        """Follow the clock. A step back of over an hour is midnight; a shorter one ends summer time."""
        back = self._last - clock
        if self._last // 3600 == 12 and clock // 3600 == 1:
            # A 12-hour clock, in a language whose AM and PM we do not know.
            self._elapsed += DAY / 2
        elif back > 3600:
            self._elapsed += DAY
        elif back > 300:
            self._set_back += 3600
        self._last = clock

    def mark(self, clock: float) -> None:
        """Note the time of a sample."""
        self.advance(clock)
        self._dates.append(self._date)
        self._seconds.append(clock + self._elapsed + self._set_back)

    def times(self, day_first: bool | None = None) -> Times:
        seconds = np.array(self._seconds)
        times = _on_dates(self._dates, seconds, day_first)
        if times is None:
            days = {date: DAY * day for day, date in enumerate(dict.fromkeys(self._dates))}
            times = Times(seconds + [days[date] for date in self._dates], dates=False)
        note = "the clock goes back, as when summer time ends, so later times are moved an hour on"
        return replace(times, notes=(*times.notes, note)) if self._set_back else times


def _date_and_clock(cell: str, line: int) -> tuple[str, float]:
    clock = _SHEET_CLOCK.search(cell)
    if not clock:
        return cell, 0.0
    try:
        return cell[: clock.start()].rstrip(" ,T"), _since_midnight(*clock.groups())
    except ValueError as error:
        raise FormatError(str(error), line) from None


def _local_times(cells: Sequence[str], lines: Sequence[int]) -> Times:
    dates, clocks = zip(*map(_date_and_clock, cells, lines), strict=True)
    if all(cells) and not any(dates):
        wall = WallClock()
        for clock in clocks:
            wall.mark(clock)
        return wall.times()
    if times := _on_dates(dates, np.array(clocks)):
        return times
    row = max([_midnight(date, order) for date in dates].index(None) for order in (False, True))
    raise FormatError(f"{quoted(cells[row])} is not a time; use seconds or 2024-01-31T13:05:00", lines[row])


def parse_times(cells: Sequence[str], lines: Sequence[int]) -> Times:
    """Read a column of dates, of times of day, or of both."""
    with suppress(ValueError):
        seconds = {cell: _unix_time(cell.strip().removesuffix(" UTC")) for cell in set(cells)}
        return Times(np.fromiter(map(seconds.__getitem__, cells), float, len(cells)), dates=True)
    return _local_times([cell.strip() for cell in cells], lines)
