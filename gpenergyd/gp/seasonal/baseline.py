"""What is taken out of a series before a stationary process is fitted to it, and put back in predictions."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.polynomial import polyvander

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import Indices, spread
from gpenergyd.gp.seasonal import events
from gpenergyd.gp.seasonal.trend import Trend, least_squares

_LOG_SLOPE = 0.3  # changes grow as the level to the power 0 on a plain scale, and 1 on a log scale
_PRECISION = 1e-12  # as a share of the values: what arithmetic on floats leaves of an exact fit
_PLACES = 10.0 ** np.arange(-9, 13)
_NEARLY_ALL = 0.97  # the share of a series that must be positive for the rest to be taken for outliers


class Baseline:
    """The outliers, the scale and the `Trend` of a series with sorted times. `log=None` chooses the scale."""

    def __init__(self, times: Array, y: Array, log: bool | None = None) -> None:
        self.outliers, self.log = _outliers_and_scale(times, y, log)
        self.kept = np.delete(np.arange(len(y)), self.outliers)
        times, y = times[self.kept], y[self.kept]
        scaled = logarithms(y) if self.log else y
        self.trend = Trend(times, scaled, grow=not self.log)
        if self.log and log is None:
            # Growth or a shift after which the noise is no larger is likelier on the plain scale.
            plain, logged = Trend(times, y, grow=True), self.trend.residuals.std() * math.exp(scaled.mean())
            if (plain.rate or len(plain.edges)) and plain.residuals.std() < logged:
                self.log, self.trend, scaled = False, plain, y
        residuals = self.trend.residuals
        self.unit = max(float(residuals.std()), _PRECISION * spread(scaled))
        """The spread of the residuals, kept above that of rounding errors."""
        # Rounding a line leaves a sawtooth, which is no cycle and not worth a model.
        self._is_exact = self.trend.rate is not None and _is_rounding(residuals, scaled)
        self.residuals = 0 * residuals if self._is_exact else residuals

    def restore(self, times: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and variance of the series, from those of its residuals."""
        if self._is_exact:
            variance = self.unit**2 * (1 + self.trend.leverage(times))
        mean = mean + self.trend.at(times)
        return from_logarithms(mean, variance) if self.log else (mean, variance)


def logarithms(y: Array) -> Array:
    if not y.min() > 0:
        raise ValueError("log=True needs every y to be positive")
    return np.log(y)


def from_logarithms(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The mean and variance of exp(a Gaussian)."""
    level = np.exp(mean + variance / 2)
    return level, level**2 * np.expm1(variance)


def _outliers_and_scale(times: Array, y: Array, log: bool | None) -> tuple[Indices, bool]:
    """The outliers, judged on the scale that suits the rest of the series, and whether that is the log."""
    if log:
        return events.outliers(times, logarithms(y)), True
    if log is None and np.mean(y > 0) >= _NEARLY_ALL:
        rows = events.outliers(times, np.log(np.maximum(y, y[y > 0].min() / 100)))
        if _is_multiplicative(np.delete(times, rows), np.delete(y, rows)):
            return rows, True
    rows = events.outliers(times, y)
    if log is not None or not len(rows):
        return rows, False
    return rows, _is_multiplicative(np.delete(times, rows), np.delete(y, rows))


def _is_rounding(residuals: Array, y: Array) -> bool:
    """Whether residuals are no larger than writing y with few digits would make them."""
    # Where a file keeps a number of digits, its largest values are rounded the most.
    largest = np.sort(np.abs(y))[-20:] / _PLACES[:, None]
    whole = np.abs(largest - np.rint(largest)).max(axis=1) < 1e-6 * np.minimum(largest[:, -1], 1)
    # The fitted line is not quite the one that was rounded, hence the slack.
    return bool(np.ptp(residuals) <= max(1.2 * _PLACES[whole].max(initial=0), _PRECISION * spread(y)))


def _is_multiplicative(times: Array, y: Array) -> bool:
    """Whether a positive series changes by more where it is higher, so that its logarithm is the steadier.

    One that strays from its trend by orders of magnitude, or often leaps, is switching on and off: no
    log-normal fits that.
    """
    if len(y) < 4 or not y.min() > 0:
        return False
    line, logs = polyvander((times - times[0]) / (np.ptp(times) or 1.0), 1), np.log(y)
    off_line, off_growth = least_squares(line, y)[1], least_squares(line, logs)[1]
    second_differences, leaps = np.abs(np.diff(y, 2)), np.abs(np.diff(off_growth))
    if _is_rounding(off_line, y) or not second_differences.any():
        return False
    if off_growth.std() > 1 or np.quantile(leaps, 0.98, method="higher") > 1:
        return False
    # In logarithms, a few large jumps cannot outvote the ordinary changes.
    sizes = np.log(second_differences + 0.05 * np.median(second_differences[second_differences > 0]))
    levels = np.median(sliding_window_view(logs, 3), axis=1)
    levels -= levels.mean()
    # A trend that is much straighter on one scale decides, unless the changes are 3 standard errors against.
    bend = np.std(y * np.expm1(-off_growth)) / off_line.std()
    doubt = 3 * math.sqrt(levels @ levels) * (int(bend > 1.5) - int(bend < 1 / 1.5))
    return bool((len(y) >= 10 or doubt < 0) and sizes @ levels > _LOG_SLOPE * (levels @ levels) + doubt)
