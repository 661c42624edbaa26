"""The mean of the next tick's total demand: five forecasts, fused by how they have erred together."""

from operator import mul

import numpy as np
from numpy.typing import NDArray

from gpenergyd.control.predictor.process import NOISE, ROUGH_AND_SMOOTH, learn_weights, refit_due, weights_for
from gpenergyd.control.predictor.window import Window
from gpenergyd.gp.kernels import Matern

_HISTORY = 2048  # Ticks: eight cycles of a four-minute job.
_CYCLES = 8  # The most that the periodic expert averages. Older ones would get little weight.
_PERIODS = np.arange(3, _HISTORY / 3, 1 / _CYCLES)  # With fractions, because ticks drift against a timer.
_MULTIPLES = np.outer(range(1, _CYCLES + 1), _PERIODS).round().astype(np.int16)
_SIGNIFICANT = 7.0  # Standard errors. So many periods are tried that noise alone often reaches five.
_REACH = 128  # Ticks that the other experts weigh.
_LEARN_FROM = 512  # Ticks. More forecast no better.
_WALK = Matern(0.5, 1000.0, 1.0)  # Nearly a random walk. The more noise beside it, the more it averages.
_LAST_VALUE, _AVERAGE, _MOMENTUM, _LEARNED, _PERIODIC = range(5)

# docs/internals/predictor.md shows what each of these earns on public traces.
_KEEP = np.array([0.998, 0.5])[:, None, None]  # Of the long-term and short-term loss: 500 ticks, and two.
_RIDGE = 0.06  # The penalty of an expert doing as well as the last value, as a share of the latter's loss.
_DISTANCE_PENALTY = 0.5  # For each squared CPU from the last value. Small past errors say nothing of a leap.
_PROVEN = 0.9  # The periodic expert's long-term loss over the next best's. Chance seldom gets below this.
_TINY = 1e-7  # Squared CPUs, below what can be measured. It keeps constant load from dividing by zero.


def find_period(values: NDArray[np.float64]) -> float:
    """The period, in ticks, at whose multiples the changes in `values` correlate most. 0 if by chance."""
    changes = values[2:] - values[:-2]  # Over two ticks, so that runs that start a tick apart still match.
    count = len(changes)
    products = np.fft.irfft(np.abs(np.fft.rfft(changes, 2 * _HISTORY)) ** 2)[: count + 1]
    lags = _MULTIPLES[:, : _PERIODS.searchsorted(count / 2)]
    errors = np.sqrt(np.maximum(count - lags, 0).sum(axis=0)) / count  # Of a sum of autocorrelations.
    scores = products.take(lags, mode="clip").sum(axis=0) / errors
    return float(_PERIODS[scores.argmax()]) if scores.max() > _SIGNIFICANT * products[0] else 0.0


def _periodic_weights(period: float, seen: int) -> NDArray[np.float64]:
    """A slow average, plus what it missed at the same point of earlier cycles."""
    average, weights = weights_for(_WALK, 0.8, _REACH), np.zeros(_HISTORY)
    weights[-_REACH:] = average
    if period:
        cycles = min(_CYCLES, int(min(seen, _HISTORY - _REACH) / period))
        for back, share in enumerate(weights_for(_WALK, 0.08, cycles)[::-1], start=1):
            then = _HISTORY - round(back * period)
            weights[then] += share
            weights[then - _REACH : then] -= share * average
    return weights


class Experts:
    """Each expert is a row of weights on the history, so between refits one product gives all their means."""

    def __init__(self) -> None:
        self._ticks, self._period, self._history = 0, 0.0, Window(_HISTORY)
        self._weights = weights = np.zeros((5, _HISTORY))
        weights[_LAST_VALUE, -1] = 1.0
        weights[_AVERAGE, -_REACH:] = weights_for(_WALK, 0.23, _REACH)
        weights[_MOMENTUM, -_REACH:] = weights_for(_WALK + Matern(1.5, 3.0, 0.3), 0.001, _REACH)
        weights[_LEARNED, -_REACH:] = weights_for(ROUGH_AND_SMOOTH, NOISE, _REACH)
        weights[_PERIODIC] = _periodic_weights(0.0, 0)
        self._means, self._ones = np.zeros(5), np.ones(5)
        # The long-term and the short-term loss: fading sums of the products of each two experts' errors.
        self._losses = np.full((2, 5, 5), _TINY)

    def forecast(self, demand: float) -> float:
        """Take in this tick's demand, and return the mean for the next, in CPUs. It is never negative."""
        if self._ticks:
            errors = self._means - demand
            self._losses *= _KEEP
            self._losses += errors[:, None] * errors + _TINY
        self._ticks += 1
        self._history.push(demand)
        if refit_due(self._ticks):
            self._refit()
        self._means = self._weights.dot(self._history.latest(_HISTORY))
        return max(0.0, self._fuse(demand))

    def _fuse(self, demand: float) -> float:
        """The mix with the least long-term loss (Bates and Granger's), penalised towards the last value."""
        means, (long_term, short_term) = self._means.tolist(), self._losses.diagonal(0, 1, 2).tolist()
        ridge = _RIDGE * long_term[_LAST_VALUE] / short_term[_LAST_VALUE]
        penalised = self._losses[0].copy()
        for expert in range(1, 5):
            penalty = ridge * short_term[expert] + _DISTANCE_PENALTY * (means[expert] - demand) ** 2
            penalised[expert, expert] = long_term[expert] + penalty
        shares = np.linalg.solve(penalised, self._ones).tolist()
        mean: float = sum(map(mul, shares, means)) / sum(shares)
        # A job that may start a tick late would be hedged to half its height, and then find too few CPUs.
        proven = long_term[_PERIODIC] < _PROVEN * min(long_term[:_PERIODIC])
        return max(mean, means[_PERIODIC]) if proven else mean

    def _refit(self) -> None:
        seen = self._history.latest(self._history.count)
        self._weights[_LEARNED, -_REACH:] = learn_weights(ROUGH_AND_SMOOTH, seen[-_LEARN_FROM:], _REACH)
        before, self._period = self._period, find_period(seen)
        self._weights[_PERIODIC] = _periodic_weights(self._period, len(seen))
        if abs(self._period - before) > 1:  # This is a new expert, and it starts level with the best.
            best = self._losses[0].diagonal()[:_PERIODIC].argmin()
            self._losses[0, _PERIODIC] = self._losses[0, best]
            self._losses[0, :, _PERIODIC] = self._losses[0, :, best]
