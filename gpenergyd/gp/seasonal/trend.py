"""A least-squares fit to a series with sorted times: a level between each two shifts, and a steep trend."""

import math

import numpy as np

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.seasonal import events

_LEAVES = 0.4  # of the spread, if a trend is steep: a lone step leaves 0.5, and a kernel follows the rest
_STRETCHES = 10
_MAX_RATE = 40  # in factors of e over the series: floats hold no more
_MIN_GROWING = 10  # the fewest points that can tell growth from a parabola


class Trend:
    """The trend is a line or, if the series may `grow`, an exponential. A `flat` one has only levels."""

    def __init__(self, times: Array, y: Array, *, grow: bool = False, flat: bool = False) -> None:
        # Measuring from the first value leaves a constant series exactly no residuals.
        self._end, self._span, self._first = times[-1], float(np.ptp(times)) or 1.0, y[0]
        for shifts in (events.level_shifts(times, y), np.zeros(0, np.intp)):
            self.edges = (times[shifts - 1] + times[shifts]) / 2
            """The times of the level shifts."""
            self.rate = self._find_rate(times, y - y[0], grow) if len(y) > 2 and not flat else None
            """The growth in factors of e over the series: below 0 a decay, 0 a line, None no steep trend."""
            terms = self._terms(times, self.rate)
            self._weights, self.residuals = least_squares(terms, y - y[0])
            # A leap that the levels do not take up did not last.
            if np.all(np.abs(np.diff(self.residuals)[shifts - 1]) < np.abs(np.diff(y)[shifts - 1]) / 2):
                break
        self._inverse = np.linalg.pinv(terms.T @ terms, hermitian=True)
        self.freedom = max(1, len(y) - len(self._weights))
        """The residuals' degrees of freedom."""

    def at(self, times: Array) -> Array:
        values: Array = self._first + self._terms(times, self.rate) @ self._weights
        return values

    def leverage(self, times: Array) -> Array:
        """The variance of the fit, as a share of the noise's."""
        terms = self._terms(times, self.rate)
        shares: Array = np.vecdot(terms @ self._inverse, terms)
        return shares

    def _terms(self, times: Array, rate: float | None) -> Array:
        """A column for each level, then the line, or else the exponential and its derivative by the rate."""
        levels = np.eye(len(self.edges) + 1)[np.searchsorted(self.edges, times)]
        if rate is None:
            return levels
        u = (times - self._end) / self._span
        u += rate < 0  # A decay is measured from the start, where it is largest.
        return np.column_stack([levels, np.exp(rate * u), u * np.exp(rate * u)] if rate else [levels, u])

    def _find_rate(self, times: Array, y: Array, grow: bool) -> float | None:
        terms, count = self._terms(times, 0.0), len(y)
        u = terms[:, -1]
        terms = np.column_stack([terms, u * u, u * u * u])
        flat, line, parabola, cubic = (_left(terms[:, :end], y) for end in (-3, -2, -1, None))
        if grow and count >= _MIN_GROWING and cubic < 0.9 * line:
            # A rate far above the count would only fit the last point.
            rates = np.geomspace(1, min(_MAX_RATE, count / 4), 12)
            rate = min([*rates, *-rates], key=lambda rate: _left(self._terms(times, rate)[:, :-1], y))
            for _ in range(4):  # Gauss-Newton steps, of which each doubles the correct digits
                *_, size, change = least_squares(self._terms(times, rate), y)[0]
                rate *= np.clip(1 + change / (size * rate or np.inf), 0.8, 1.2)
            # Many curves are somewhat like growth. Growth itself beats a parabola by 10 in deviance, and
            # loses no more to a cubic than chance would.
            left = _left(self._terms(times, rate)[:, :-1], y)
            if left < min(_LEAVES * flat, parabola * math.exp(-5 / count), cubic * math.exp(3 / count)):
                return float(rate)
        # A cycle or noise may be larger than a trend. Means over long stretches are free of both.
        starts = np.arange(_STRETCHES) * count // _STRETCHES
        with_line, without = (
            np.add.reduceat(least_squares(terms[:, :end], y)[1], starts).std() for end in (-2, -3)
        )
        return 0.0 if line < _LEAVES * flat or with_line < _LEAVES / 2 * without else None


def least_squares(terms: Array, y: Array) -> tuple[Array, Array]:
    """The weights of a few columns of about one size, and the residuals."""
    weights = np.linalg.lstsq(terms.T @ terms, y @ terms)[0].astype(np.float64)
    return weights, y - terms @ weights


def _left(terms: Array, y: Array) -> float:
    """The spread that the columns leave unexplained."""
    return float(least_squares(terms, y)[1].std())
