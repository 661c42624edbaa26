"""FastGP's learning: Whittle's likelihood finds the neighbourhood, and the exact one takes the last steps.

Whittle's alone misjudges low noise, which hides under the taper's leakage, and most of all at uneven times.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.fast.optima import (
    ENOUGH_SAMPLES,
    EVIDENCE,
    best_length,
    best_optimum,
    is_doubtful,
    roughness,
)
from gpenergyd.gp.fast.search import Optimum, Point, Search, kernel_at
from gpenergyd.gp.fast.terms import as_terms
from gpenergyd.gp.kernels import Array, Kernel, Matern, SquaredExponential
from gpenergyd.gp.model import median_step, spread
from gpenergyd.gp.whittle import MIN_SAMPLES, spectrum_at

_SPECTRUM_SAMPLES = 512  # few, because the periodogram only has to give a start
_SUBSET_SIZES = (2048, 32768)  # the bounds on the subset of a long series that is learned from
_LATEST = slice(-_SUBSET_SIZES[0], None)  # an unbroken stretch of the same size
_MOST_SCANNED = 4096  # samples on which two terms are tried at every length
_SEGMENTS = 8  # contiguous parts of that subset, spread out so that no one episode decides
_NOISE_TOLERANCE = 0.06  # between the subset's noise and the whole series': four standard errors
_MISFIT_TOLERANCE = 0.02  # in nats a sample, which is about 2% of a forecast's error
_LESS_NOISE = 0.8  # another form is for structure that passed for noise, so it must lower the noise this far
_PLAIN_NOISE = 1 / 3  # of the roughness: with less, a rough kernel may be passing off noise as signal
_MODEST_RATIO = math.log(2)  # of a scale to the noise, for a second start that assumes more noise
_CONSTANT_SHRINK = 1e-4  # multiplies the starting scale and noise when the series never varies
_ROUGH = Matern(0.5)
_TREND_AND_DETAIL = Matern(2.5) + SquaredExponential()


def learn(
    times: Array, values: Array, kernel: Kernel, noise: float, max_iter: int, *, any_form: bool
) -> tuple[Kernel, float]:
    """The most likely kernel and noise for centred values at sorted times.

    The kernel keeps its form, unless it is a lone term that does not suit the series and `any_form` is set.
    """
    terms = as_terms(kernel, noise)
    if len(times) < MIN_SAMPLES:
        return kernel, noise
    unit = float(np.abs(values).max())
    if not unit:
        return kernel.rescaled(_CONSTANT_SHRINK), noise * _CONSTANT_SHRINK
    y, chosen = values / unit, _subset(len(times))
    if not y[chosen].any():
        chosen = slice(None)
    sample = times[chosen], y[chosen]
    spacing = median_step(sample[0], default=terms[0][1])
    search = Search(terms, spacing, float(times[-1] - times[0]) or spacing)
    starts = [search.given()]
    for part in _spectrum_slices(len(times)):
        starts += _whittle_starts(search, times[part], y[part])
    best = best_optimum(search, *sample, starts, max_iter)
    if any_form and len(times) >= ENOUGH_SAMPLES and is_doubtful(best, len(times)):
        least_noise = _PLAIN_NOISE * roughness(times[_LATEST], y[_LATEST])
        kernel, best = _best_form(kernel, search, *sample, best, least_noise, max_iter)
        search = search._replace(terms=as_terms(kernel_at(kernel, best.point, 1.0), 1.0))
    if not isinstance(chosen, slice):
        best = _check_on_whole(search, times, y, best, max_iter)
    return kernel_at(kernel, best.point, best.noise * unit), best.noise * unit


def _is_poor(optimum: Optimum, samples: int) -> bool:
    """Whether the residuals hold enough structure to harm a forecast."""
    return optimum.misfit > _MISFIT_TOLERANCE * samples


def _best_form(
    kernel: Kernel, search: Search, t: Array, y: Array, first: Optimum, least_noise: float, max_iter: int
) -> tuple[Kernel, Optimum]:
    """Try a rough term, for steps and random walks, and then two terms, for a cycle on a steep trend."""

    def beats(other: Optimum, best: Optimum) -> bool:
        less_noise = min(other.noise, best.noise) < _LESS_NOISE * first.noise
        return less_noise and other.cost < best.cost - EVIDENCE

    best, search = first, search._replace(terms=as_terms(_ROUGH, 1.0))
    rough = search.exact(t, y, [first.point, *search.starts()], 1, max_iter)
    if beats(rough, best) and rough.noise > least_noise:
        kernel, best = _ROUGH, rough
    if _is_poor(best, len(t)):
        search = search._replace(terms=as_terms(_TREND_AND_DETAIL, 1.0))
        alone = [math.log(search.span), math.log(spread(y) / first.noise), -math.inf, -math.inf]
        # Trying every length is the slow part, and a subset of the subset tells them apart.
        few = _subset(len(t)) if len(t) > _MOST_SCANNED and y[_subset(len(t))].any() else slice(None)
        both = best_length(search, t[few], y[few], search.exact(t[few], y[few], [alone], 1, 0), 1, max_iter)
        both = both if isinstance(few, slice) else search.exact(t, y, [both.point], 1, max_iter)
        # The detail must be the smooth term's: the rougher one could pass off noise as detail.
        if beats(both, best) and both.point[0] > both.point[2] and not search.is_white(both.point):
            return _TREND_AND_DETAIL, both
    return kernel, best


def _check_on_whole(search: Search, t: Array, y: Array, sampled: Optimum, max_iter: int) -> Optimum:
    """Keep the subset's optimum if it suits the whole series, and else learn from the whole."""
    overall = search.exact(t, y, [sampled.point], 1, 0)
    if abs(overall.noise / sampled.noise - 1) < _NOISE_TOLERANCE and not _is_poor(overall, len(t)):
        return overall
    starts = [sampled.point, search.given(), *search.starts()]
    # The subset's gaps count against short lengths, so an unbroken stretch gives one more start.
    if y[_LATEST].any():
        starts.append(best_optimum(search, t[_LATEST], y[_LATEST], starts, max_iter).point)
    return search.exact(t, y, starts, 1, max_iter)


def _subset(count: int) -> slice | NDArray[np.intp]:
    """The rows to learn from: segments for the noise and short lengths, single ones for long lengths."""
    budget = min(max(count // 8, _SUBSET_SIZES[0]), _SUBSET_SIZES[1])
    if count <= budget:
        return slice(None)
    segment = budget * 3 // 4 // _SEGMENTS
    firsts = np.arange(_SEGMENTS) * (count - segment) // (_SEGMENTS - 1)
    singles = np.arange(budget // 4) * count // (budget // 4)
    indices = np.sort(np.concatenate([(firsts[:, None] + np.arange(segment)).ravel(), singles]))
    return indices[np.diff(indices, prepend=-1) > 0]


def _spectrum_slices(count: int) -> list[slice]:
    """The samples to take periodograms of: the latest, and for a long series an even thinning of all."""
    latest, thinned = slice(-_SPECTRUM_SAMPLES, None), slice(None, None, math.ceil(count / _SPECTRUM_SAMPLES))
    return [latest, thinned] if count > _SUBSET_SIZES[0] else [latest]


def _whittle_starts(search: Search, times: Array, values: Array) -> list[Point]:
    spacing, centred = median_step(times, default=0.0), values - values.sum() / len(values)
    if not spacing or values.min() == values.max():
        return search.starts()
    own = Search(search.terms, spacing, float(times[-1] - times[0]))
    spectrum = spectrum_at(times, centred, spacing)
    point = own.whittle(spectrum, own.starts(), 2 * len(own.terms), 20).point
    # Where Whittle's likelihood cannot see the noise, there may yet be plenty.
    excess = max(point[1::2]) - _MODEST_RATIO
    noisier = [value - index % 2 * excess for index, value in enumerate(point)]
    return [own.clamp_start(point), own.clamp_start(noisier)] if excess > 1 else [own.clamp_start(point)]
