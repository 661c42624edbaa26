"""Dates and times of day, as spreadsheets and locales write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import FormatError, quoted

DAY = 86400.0

_CLOCK = re.compile(
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([AP])\.?M\.?)?\s*(?:UTC|GMT|Z)?$", re.IGNORECASE
)
_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_UNMISTAKABLE = (*_YEAR_FIRST, "%d.%m.%Y", "%d.%m.%y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y")
_NAME_FIRST = ("%b %d, %Y", "%B %d, %Y", "%b %d %Y")
_MONTH_FIRST = (*_UNMISTAKABLE, *_NAME_FIRST, "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%m-%d-%y")
_DAY_FIRST = (*_UNMISTAKABLE, *_NAME_FIRST, "%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y", "%d-%m-%y")


@dataclass(frozen=True)
class Times:
    seconds: NDArray[np.float64]
    dates: bool
    """The seconds are Unix time. Otherwise they count from the first day's midnight."""
    notes: tuple[str, ...] = ()


def unix_time(text: str) -> float:
    """Of an ISO 8601 date, which is UTC unless it names an offset. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def clock_seconds(hours: str, minutes: str, seconds: str | None, half: str | None) -> float:
    """Seconds since midnight. `half` is A or P on a 12-hour clock. Raises ValueError."""
    second = float((seconds or "0").replace(",", "."))
    if int(hours) > (12 if half else 24) or int(minutes) > 59 or second >= 61:
        raise ValueError
    hour = int(hours) % 12 + 12 * (half.upper() == "P") if half else int(hours)
    return 3600 * hour + 60 * int(minutes) + second


@lru_cache(4096)
def midnight(date: str, day_first: bool) -> float | None:
    """The Unix time at which a date begins, or None if it cannot be read that way round."""
    for form in _DAY_FIRST if day_first else _MONTH_FIRST:
        with suppress(ValueError):
            return datetime.strptime(date, form).replace(tzinfo=UTC).timestamp()
    return None


def across_midnights(clock: NDArray[np.float64]) -> NDArray[np.float64]:
    """Times of day as a running count. A step back of over an hour is a new day."""
    return clock + DAY * np.cumsum(np.diff(clock, prepend=clock[:1]) < -3600)


def _date_and_clock(cell: str, line: int) -> tuple[str, float]:
    clock = _CLOCK.search(cell)
    if not clock:
        return cell, 0.0
    try:
        return cell[: clock.start()].rstrip(" ,T"), clock_seconds(*clock.groups())
    except ValueError:
        raise FormatError(f"{quoted(cell)} is not a time of day", line) from None


def _local_times(cells: Sequence[str], lines: Sequence[int]) -> Times:
    dates, clocks = zip(*map(_date_and_clock, cells, lines), strict=True)
    clock = np.array(clocks)
    if all(cells) and not any(dates):
        return Times(across_midnights(clock), dates=False)
    readings = [np.array([midnight(date, order) for date in dates], float) for order in (False, True)]
    whole = sorted(
        (days for days in readings if not np.isnan(days).any()), key=lambda days: float(np.ptp(days))
    )
    if not whole:
        row = max(int(np.isnan(days).argmax()) for days in readings)
        raise FormatError(
            f"{quoted(cells[row])} is not a time; use seconds or 2024-01-31T13:05:00", lines[row]
        )
    # Read the wrong way round, days that follow each other lie a month apart.
    if len(whole) == 1 or np.array_equal(*whole) or np.ptp(whole[0]) < np.ptp(whole[1]):
        return Times(whole[0] + clock, dates=True)
    note = f"{quoted(dates[0])} may be day or month first, so times count from that day's midnight"
    return Times(whole[0] - whole[0].min() + clock, dates=False, notes=(note,))


def parse_times(cells: Sequence[str], lines: Sequence[int]) -> Times:
    """A column of dates, of times of day, or of both."""
    cells = [cell.strip() for cell in cells]
    try:
        return Times(np.fromiter(map(unix_time, cells), float, len(cells)), dates=True)
    except ValueError:
        return _local_times(cells, lines)
