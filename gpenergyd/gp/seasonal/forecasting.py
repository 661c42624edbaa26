"""Forecasting a recorded series of any length, with gaps and an unsteady clock, at a bounded cost.

A series that fits the window gets a default `DistributedGP`. A longer one gets two: one finds the cycles in
weeks of bin means, and the other models their residuals in the latest window, at full resolution.
"""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import median_step
from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.gp.seasonal import seasons
from gpenergyd.gp.seasonal.baseline import Baseline
from gpenergyd.gp.seasonal.distributed import DistributedGP
from gpenergyd.gp.seasonal.experts import make_expert
from gpenergyd.gp.seasonal.seasons import Periods
from gpenergyd.gp.seasonal.trend import Trend

WINDOW = 840
"""The most points that one model is fitted to: five weeks of hours."""
MIN_VALUES = 3  # fewer leave nothing to estimate a spread from
_MIN_IN_WINDOW = 200  # where gaps leave the latest window fewer values, it is extended back
_SIGNIFICANT = 3.0  # standard errors: among hundreds of phases, fewer would often be reached by chance
_VARIANCES = 64  # the times at which a long series' variance is computed: each about a tenth further ahead
_HISTORY_SECONDS = WINDOW * 3600.0

_Outcome = tuple[Array, Array, Periods, Array]  # means, variances, periods and the times of outliers


@dataclass(frozen=True)
class SeriesForecast:
    """A forecast of new observations, in the series' own unit."""

    times: Array
    mean: Array
    sd: Array
    low: Array
    """With `high`, the 95% band: 1.96 sd from the mean, within the values that the series can take."""
    high: Array
    periods: Periods
    """The cycles that the series shows, in seconds."""
    outliers: Array
    """The times of the values that were set aside."""


def trace_step(times: Array) -> float:
    """The median seconds between the latest rows, rounded if within 1% of round, since samplers jitter."""
    step = median_step(times[-WINDOW:])
    rounded = (unit * round(step / unit) for unit in (3600.0, 60.0, 1.0))
    return next((plain for plain in rounded if abs(plain - step) < 0.01 * step), float(f"{step:.4g}"))


def forecast_or_reason(times: Array, values: Array, horizon: int, percent: bool) -> SeriesForecast | str:
    """The forecast, or why there is none, so that one bad series does not stop a fleet's forecasts."""
    try:
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            return forecast_series(times, values, horizon, percent=percent)
    except FloatingPointError:
        return "the numbers overflow: forecast less far ahead, or use a larger unit"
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
    method = _at_once if len(y) <= WINDOW else partial(_at_two_resolutions, step=step)
    mean, variance, periods, outliers = method(past, y, future)
    sd = np.sqrt(variance)
    # What never fell below zero is an amount, and what tops out at exactly 100 is a percentage.
    top = np.nanmax(values)
    limits = (
        0 if np.nanmin(values) >= 0 else -np.inf,
        100 if top == 100 or (percent and top < 100) else np.inf,
    )
    low, mean, high = np.clip(mean + np.outer([-BAND_SDS, 0, BAND_SDS], sd), *limits)
    return SeriesForecast(times[-1] + future, mean, sd, low, high, periods, times[-1] + outliers)


def _at_once(past: Array, y: Array, future: Array) -> _Outcome:
    model = DistributedGP().fit(past, y)
    mean, sd = model.predict(future, return_std=True)
    return mean, sd**2, _seen_to_repeat(model.periods_, past), past[model.outliers_]


def _seen_to_repeat(periods: Periods, times: Array) -> Periods:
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


def _at_two_resolutions(past: Array, y: Array, future: Array, step: float) -> _Outcome:
    baseline = Baseline(past, y)
    outliers, past, y = past[baseline.outliers], past[baseline.kept], baseline.residuals
    coarse = _BinnedModel(past, y, step)
    count = max(int(np.sum(past > past[-1] - WINDOW * step)), _MIN_IN_WINDOW)
    past, y = past[-count:], y[-count:]
    # A slope that only the window shows must not go on for ever.
    levels = Trend(past, y - coarse.lasting(past), flat=True)
    fine = _centred_model(past, levels.residuals)
    expert = make_expert(past[:, None], levels.residuals, fine.kernel_, np.arange(len(past)))
    mean = expert.term_mean(fine.kernel_, fine.noise_, future[:, None], fine.kernel_)
    # The window has not seen how far the series strays in days, so the bins set a floor under the variance.
    floor = coarse.variance(future) * np.minimum(1, (future - past[-1]) / coarse.width)
    variance = np.maximum(_variance(fine, future), floor + fine.noise_**2) + coarse.excess_variance(future)
    mean, variance = baseline.restore(future, mean + levels.at(future) + coarse.lasting(future), variance)
    return mean, variance, coarse.periods or _seen_to_repeat(fine.periods_, past), outliers


def _centred_model(times: Array, y: Array, periods: Periods | None = None) -> DistributedGP:
    """A model of one expert, for a series whose baseline has been taken out."""
    return DistributedGP(center=False, experts=1, periods=periods).fit(times, y)


def _variance(model: DistributedGP, future: Array) -> Array:
    """The variance costs FFTs at each time and changes ever more slowly, so far ahead it is interpolated."""
    some = future[np.unique(np.geomspace(1, len(future), _VARIANCES).round().astype(np.intp)) - 1]
    variance: Array = np.interp(future, some, model.predict(some, return_std=True)[1] ** 2)
    return variance


class _BinnedModel:
    """A model of a long series' bin means, with the detail within bins that comes back every period."""

    def __init__(self, times: Array, y: Array, step: float) -> None:
        self.width = width = _bin_width(step, min(times[-1] - times[0], 4 * step * len(y)))
        # Bins end with the series, so that the last one is full.
        self._step, self._end, self._origin = step, times[-1], times[-1] - (width - step) / 2
        bins, means = (part[-WINDOW:] for part in _bin_means(times - self._origin, y, width))
        self._model = _centred_model(bins, means)
        self._expert = make_expert(bins[:, None], means, self._model.kernel_, np.arange(len(bins)))
        self._profiles: dict[float, Array] = {}
        self._excess_variances: dict[float, Array] = {}
        binned = times - self._origin > bins[0] - width / 2
        times, y = times[binned], y[binned]
        real = _unaliased(self._model.periods_, times, y, self._origin, width)
        if real != self._model.periods_:
            self._model = _centred_model(bins, means, real)
        self.periods = _seen_to_repeat(self._model.periods_, bins)
        detail = y - self.lasting(times)
        detail -= np.interp(times - self._origin, *_bin_means(times - self._origin, detail, width))
        for period in self._model.periods_:
            phases = self._phases(times, period)
            self._profiles[period], self._excess_variances[period] = _phase_profile(
                phases, detail, round(period / step)
            )
            detail -= self._profiles[period][phases]

    def lasting(self, times: Array) -> Array:
        """The trend, and the part of the series that repeats."""
        kernel, knots = self._model.kernel_, self._knots(times)
        smooth = self._expert.term_mean(
            kernel, self._model.noise_, knots[:, None], seasons.lasting_terms(kernel)
        )
        sharp = (profile[self._phases(times, period)] for period, profile in self._profiles.items())
        return sum(sharp, np.interp(times - self._origin, knots, smooth))

    def variance(self, times: Array) -> Array:
        knots = self._knots(times)
        variance: Array = np.interp(times - self._origin, knots, _variance(self._model, knots))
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


def _unaliased(periods: Periods, times: Array, y: Array, origin: float, width: float) -> Periods:
    """The periods that the rows have too. A cycle too short for the bins shows in them as a longer one."""
    offsets = times - origin
    both = np.array([offsets, width * np.rint(offsets / width)])
    sizes = (np.abs(np.exp(2j * np.pi / period * both) @ y) for period in periods)
    return tuple(period for period, (rows, bins) in zip(periods, sizes, strict=True) if rows > bins / 4)


def _phase_profile(phases: NDArray[np.intp], detail: Array, size: int) -> tuple[Array, Array]:
    """At each phase, the mean of `detail` and its excess variance, where they are significant."""
    counts = np.bincount(phases, minlength=size)
    means = np.bincount(phases, detail, size) / np.maximum(counts, 1)
    scatter = np.bincount(phases, (detail - means[phases]) ** 2, size)
    own = scatter / np.maximum(counts - 1, 1)
    pooled = scatter.sum() / max(1, len(phases) - np.count_nonzero(counts))
    significant = (counts > 1) & (means**2 * counts > _SIGNIFICANT**2 * np.maximum(own, pooled))
    noisier = significant & (own > _SIGNIFICANT * pooled)
    return np.where(significant, means, 0.0), np.where(noisier, own - pooled, 0.0)
