"""The steps of a forecast: a series' own, which are the calendar's for monthly and quarterly data."""

from dataclasses import dataclass, replace

import numpy as np

from gpenergyd.cli.analysis.traces import own_rows
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.seasonal.forecasting import SeriesForecast, forecast_or_reason, trace_step
from gpenergyd.gp.seasonal.seasons import YEAR_SECONDS

MONTH = YEAR_SECONDS / 12
"""A twelfth of 365 days. The model sees months of this one length."""
LAST_DATE = 2e11  # Unix seconds: short of the year 9999, where dates end
_DAY = 86400
_MEAN_MONTH = 365.2425 / 12 * _DAY
_LATE = 4 * _DAY  # how far weekends, holidays and summer time may move a monthly row


def _starts(months: Array) -> Array:
    """The Unix times at which months begin, counted from January 1970."""
    return months.astype(int).astype("datetime64[M]").astype("datetime64[s]").astype(float)


@dataclass(frozen=True)
class _Calendar:
    """Times on one day of the month, or on each month's last."""

    day: int
    """Days after the first. A shorter month has its last."""
    clock: float

    def times(self, months: Array) -> Array:
        return np.minimum(_starts(months) + self.day * _DAY, _starts(months + 1) - _DAY) + self.clock


@dataclass(frozen=True)
class Series:
    times: Array
    """With a calendar, multiples of MONTH."""
    values: Array
    percent: bool
    calendar: _Calendar | None = None

    def rows_in(self, seconds: float) -> int:
        return max(1, round(seconds / trace_step(self.times))) if len(self.times) > 1 else 1


def on_own_steps(times: Array, values: Array, percent: bool, dates: bool) -> Series:
    rows = own_rows(times, ~np.isnan(values))
    times, values = times[rows], values[rows]
    if (
        dates
        and len(times) > 1
        and np.abs(times).max() < LAST_DATE
        and np.diff(times).min() > 28 * _DAY - _LATE
    ):
        latest = times[-1:].astype("datetime64[s]").astype("datetime64[M]").astype(float)
        months = latest + np.rint((times - times[-1]) / _MEAN_MONTH)
        days, clock = np.maximum((times - _starts(months)) // _DAY, 0), times[-1] % _DAY
        calendars = [_Calendar(int(day), clock) for day in (30, days[-1], days.max())]
        errors = [np.abs(calendar.times(months) - times).max() for calendar in calendars]
        # Steps of four weeks, or of 30 days, stay near the calendar for a while.
        step = np.diff(times).min()
        uneven = np.abs((times - times[0] + step / 2) % step - step / 2).max()
        if min(errors) <= min(_LATE, uneven):
            return Series(MONTH * months, values, percent, calendars[int(np.argmin(errors))])
    return Series(times, values, percent)


def forecast_rows(series: Series, rows: int) -> SeriesForecast | str:
    """The forecast, or why there is none."""
    outcome = forecast_or_reason(series.times, series.values, rows, series.percent)
    if isinstance(outcome, str) or not series.calendar:
        return outcome
    times, outliers = (
        series.calendar.times(np.rint(each / MONTH)) for each in (outcome.times, outcome.outliers)
    )
    return replace(outcome, times=times, outliers=outliers)
