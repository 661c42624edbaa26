"""Forecasting a recorded series of any length, with gaps and an unsteady clock, at a bounded cost.

A series that fits the window gets a default `DistributedGP`. A longer one gets two: one finds the cycles in
weeks of bin means, and the other models their residuals in the latest window, at full resolution.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from gpenergyd.gp import fusion, likelihood
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import median_step, spread
from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.gp.seasonal import seasons
from gpenergyd.gp.seasonal.distributed import DistributedGP
from gpenergyd.gp.seasonal.experts import make_expert

WINDOW = 840
"""The most points that one model is fitted to: five weeks of hours."""
MIN_VALUES = 3  # fewer leave nothing to estimate a spread from
_MIN_IN_WINDOW = 200  # where gaps leave the latest window fewer values, it is extended back
_SMALL_SAMPLE = 30  # with fewer values, the band widens to Student's t
_SIGNIFICANT = 3.0  # standard errors: among hundreds of phases, fewer would often be reached by chance
_COMPARED_STEPS = 10  # the latest steps, on which the model is compared with persistence
_CONTEXT = 100  # the latest values, from which those steps are predicted
_PRIOR_STEPS = 20  # the weight, in steps, of the same comparison over the whole context
_HISTORY_SECONDS = WINDOW * 3600.0


@dataclass(frozen=True)
class SeriesForecast:
    """A forecast of new observations, in the series' own unit."""

    times: Array
    mean: Array
    sd: Array
    low: Array
    """With `high`, the 95% band: 1.96 sd from the mean, within the values that the series can take."""
    high: Array
    periods: tuple[float, ...]
    """The cycles that the series shows, in seconds."""


def trace_step(times: Array) -> float:
    """The median seconds between the latest rows, rounded if within 1% of round, since samplers jitter."""
    step = median_step(times[-WINDOW:])
    rounded = (unit * round(step / unit) for unit in (3600.0, 60.0, 1.0))
    return next((plain for plain in rounded if abs(plain - step) < 0.01 * step), float(f"{step:.4g}"))


def forecast_or_reason(series: tuple[Array, Array, bool], horizon: int) -> SeriesForecast | str:
    """The forecast, or why there is none, so that one bad series does not stop a fleet's forecasts."""
    times, values, percent = series
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            return forecast_series(times, values, horizon, percent=percent)
    except (ValueError, ArithmeticError) as error:
        return str(error)


def forecast_series(times: Array, values: Array, horizon: int, *, percent: bool = False) -> SeriesForecast:
    """The `horizon` steps after the last of the rising times, in seconds. `values` is NaN where missing."""
    known = ~np.isnan(values)
    if known.sum() < MIN_VALUES:
        raise ValueError(f"a forecast needs at least {MIN_VALUES} values, and there are {known.sum()}")
    step = trace_step(times)
    past, y = _bin_means(times[known] - times[-1], values[known], step)
    recent = past > past[-1] - _HISTORY_SECONDS
    recent[-WINDOW:] = True
    past, y, future = past[recent], y[recent], step * np.arange(1.0, horizon + 1, dtype=np.float64)
    if len(y) <= WINDOW:
        mean, variance, periods = _extrapolate(DistributedGP().fit(past, y), past, y, future)
    else:
        log = seasons.is_multiplicative(y)
        mean, variance, periods = _at_two_resolutions(past, np.log(y) if log else y, future, step)
        mean, variance = seasons.from_logarithms(mean, variance) if log else (mean, variance)
    sd = np.sqrt(variance)
    if 1 < len(y) < _SMALL_SAMPLE:
        # So few values leave their own spread uncertain.
        sd = sd * stdtrit(len(y) - 1, 0.975) / BAND_SDS
    # What never fell below zero is an amount, and what tops out at exactly 100 is a percentage.
    top = np.nanmax(values)
    limits = (
        0 if np.nanmin(values) >= 0 else -np.inf,
        100 if top == 100 or (percent and top < 100) else np.inf,
    )
    low, mean, high = np.clip(mean + np.outer([-BAND_SDS, 0, BAND_SDS], sd), *limits)
    return SeriesForecast(times[-1] + future, mean, sd, low, high, periods)


def _extrapolate(
    model: DistributedGP, past: Array, y: Array, future: Array
) -> tuple[Array, Array, tuple[float, ...]]:
    """The mean, variance and periods from a model that was fitted to `past` and `y`."""
    mean, sd = model.predict(future, return_std=True)
    if periods := _significant_periods(model):
        return mean, sd**2, _seen_to_repeat(periods, past)
    persistence = _persistence_weight(model, past, np.log(y) if model.log_ else y)
    means = np.array([mean, np.full_like(mean, y[-1])])
    return *fusion.mixture(means, sd**2, np.array([1 - persistence, persistence])), ()


def _persistence_weight(model: DistributedGP, times: Array, y: Array) -> float:
    """The weight, from 0 to 1, that the latest steps give to persistence: repeating the last value.

    Load moves to a new level when a job starts or ends. A stationary model expects it to move back.
    """
    latest = y[-_CONTEXT:] - y.mean()
    factor = likelihood.cholesky(model.kernel_(times[-_CONTEXT:]), model.noise_)
    model_errors = np.abs(likelihood.whiten(factor, latest) * factor.diagonal())[1:]
    persistence_errors = np.abs(np.diff(latest))
    if not len(persistence_errors):
        return 0.0
    # Errors count by their ratio, so that the one large move cannot outvote the calm steps after it.
    floor = 0.1 * spread(model_errors)
    log_odds = np.log((model_errors + floor) / (persistence_errors + floor))[-_COMPARED_STEPS:].sum()
    # In noise, a few like values in a row are chance, as the error over all the context shows.
    penalty = _PRIOR_STEPS * max(0.0, math.log(spread(persistence_errors) / spread(model_errors)))
    return 1 - math.exp(min(0.0, penalty - log_odds))


def _significant_periods(model: DistributedGP) -> tuple[float, ...]:
    """The periods whose kernel terms turned out to matter. A day and a week are tried on any series."""
    if not model.periods_:
        return ()
    cyclic, significant = seasons.cyclic_terms(model.kernel_), []
    least = 0.1 * model.noise_**2 + 0.02 * float(cyclic.at_lags(np.zeros(1))[0])
    for period in model.periods_:
        # A week is judged at whole days, where the day's own cycle does not show.
        step = max((other for other in model.periods_ if other < period), default=period / 24)
        covariance = cyclic.at_lags(np.append(np.arange(0, period - step / 2, step), period))
        covariance -= covariance.min()
        if covariance[-1] > max(least, covariance[0] / 4):
            significant.append(period)
    return tuple(significant)


def _seen_to_repeat(periods: tuple[float, ...], times: Array) -> tuple[float, ...]:
    """The periods that fit often enough into the times. A longer one may only be tracing a trend."""
    longest = (times[-1] - times[0]) / seasons.MIN_CYCLES
    return tuple(float(f"{period:.9g}") for period in periods if period <= longest)


def _bin_means(times: Array, y: Array, width: float) -> tuple[Array, Array]:
    """The multiples of `width` that are nearest to some of the times, and the mean of y at each."""
    bins, members, counts = np.unique(np.rint(times / width), return_inverse=True, return_counts=True)
    return width * bins, np.bincount(members, y) / counts


def _bin_width(step: float, span: float) -> float:
    """The narrowest bins of whole steps that fit the window, widened a little if they then divide a day."""
    least = max(2, math.ceil(span / step / WINDOW))
    widths = (step * steps for steps in range(least, 2 * least))
    return next((width for width in widths if seasons.DAY_SECONDS % width == 0), step * least)


def _at_two_resolutions(
    past: Array, y: Array, future: Array, step: float
) -> tuple[Array, Array, tuple[float, ...]]:
    coarse = _BinnedModel(past, y, step)
    count = max(int(np.sum(past > past[-1] - WINDOW * step)), _MIN_IN_WINDOW)
    past, y = past[-count:], y[-count:]
    rest = y - coarse.cycles(past)
    fine = DistributedGP(log=False).fit(past, rest)
    mean, variance, periods = _extrapolate(fine, past, rest, future)
    # The window has not seen how far the series strays in days, so the bins set a floor under the variance.
    floor = coarse.variance(future) * np.minimum(1, (future - past[-1]) / coarse.width)
    variance = np.maximum(variance, floor + fine.noise_**2) + coarse.excess_variance(future)
    return mean + coarse.cycles(future), variance, coarse.periods or periods


class _BinnedModel:
    """A model of a long series' bin means, with the detail within bins that comes back every period."""

    def __init__(self, times: Array, y: Array, step: float) -> None:
        self.width = width = _bin_width(step, min(times[-1] - times[0], 4 * step * len(y)))
        # Bins end with the series, so that the last one is full.
        self._step, self._end, self._origin = step, times[-1], times[-1] - (width - step) / 2
        bins, means = (part[-WINDOW:] for part in _bin_means(times - self._origin, y, width))
        self._model = model = DistributedGP(log=False).fit(bins, means)
        self._expert = make_expert(bins[:, None], means - model.mean_, model.kernel_, np.arange(len(bins)))
        self.periods = _seen_to_repeat(_significant_periods(model), bins)
        self._profiles: dict[float, Array] = {}
        self._excess_variances: dict[float, Array] = {}

        binned = times - self._origin > bins[0] - width / 2
        times, detail = times[binned], y[binned] - self.cycles(times[binned])
        detail -= np.interp(times - self._origin, *_bin_means(times - self._origin, detail, width))
        for period in model.periods_:
            phases = self._phases(times, period)
            self._profiles[period], self._excess_variances[period] = _phase_profile(
                phases, detail, round(period / step)
            )
            detail -= self._profiles[period][phases]

    def cycles(self, times: Array) -> Array:
        """The part of the series that repeats."""
        if not self._model.periods_:
            return np.zeros(len(times))
        kernel, knots = self._model.kernel_, self._knots(times)
        smooth = self._expert.term_mean(
            kernel, self._model.noise_, knots[:, None], seasons.cyclic_terms(kernel)
        )
        sharp = (profile[self._phases(times, period)] for period, profile in self._profiles.items())
        return sum(sharp, np.interp(times - self._origin, knots, smooth))

    def variance(self, times: Array) -> Array:
        knots = self._knots(times)
        _, sd = self._model.predict(knots, return_std=True)
        variance: Array = np.interp(times - self._origin, knots, sd**2)
        return variance

    def excess_variance(self, times: Array) -> Array:
        """The variance that some phases have beyond the others, as where a job comes on most days."""
        extra = (excess[self._phases(times, period)] for period, excess in self._excess_variances.items())
        return reduce(np.maximum, extra, np.zeros(len(times)))

    def _knots(self, times: Array) -> Array:
        """The centres of the bins on both sides of each time, to interpolate between."""
        below = np.unique(np.floor((times - self._origin) / self.width))
        knots: Array = self.width * np.union1d(below, below + 1)
        return knots

    def _phases(self, times: Array, period: float) -> NDArray[np.intp]:
        steps: Array = np.rint((times - self._end) % period / self._step)
        return steps.astype(np.intp) % round(period / self._step)


def _phase_profile(phases: NDArray[np.intp], detail: Array, size: int) -> tuple[Array, Array]:
    """At each phase, the mean of `detail` and its excess variance, where they are significant."""
    counts = np.bincount(phases, minlength=size)
    means = np.bincount(phases, detail, size) / np.maximum(counts, 1)
    scatter = np.bincount(phases, (detail - means[phases]) ** 2, size)
    own = scatter / np.maximum(counts - 1, 1)
    pooled = scatter.sum() / max(1, len(phases) - np.count_nonzero(counts))
    significant = (counts > 1) & (means**2 * counts > _SIGNIFICANT**2 * np.maximum(own, pooled))
    return np.where(significant, means, 0.0), np.where(
        significant & (own > _SIGNIFICANT * pooled), own - pooled, 0.0
    )
