"""FastGP's learning: Whittle's likelihood finds the neighbourhood, and the exact one takes the last steps.

Whittle's alone misjudges low noise, which hides under the taper's leakage, and most of all at uneven times.
"""

from __future__ import annotations

import math
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.fast.search import Optimum, Point, Search, kernel_at
from gpenergyd.gp.fast.terms import as_terms
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import median_step
from gpenergyd.gp.whittle import MIN_SAMPLES, spectrum_at

_SPECTRUM_SAMPLES = 512  # few, because the periodogram only has to give a start
_SUBSET_SIZES = (2048, 32768)  # the bounds on the subset of a long series that is learned from
_SEGMENTS = 8  # contiguous parts of that subset, spread out so that no one episode decides
_NOISE_TOLERANCE = 0.06  # between the subset's noise and the whole series': four standard errors
_MISFIT_TOLERANCE = 0.005  # in nats a sample: with more, the subset's wide gaps have swayed its optimum
_DESCENTS = 4  # how many starts a sum of terms descends from
_RIVAL_NATS, _RIVAL_FLOOR = 0.15, 5.0  # a sample, and in all: a descent from a peak seldom gains more
_FEW_SAMPLES = 200  # with fewer, residuals can look white although the optimum is a poor one
_LEAST_NOISE = 1e-4  # of the spread, for a start: the search's own bound on a ratio
_MODEST_RATIO = math.log(2)  # of a scale to the noise, for a second start that assumes more noise
_CONSTANT_SHRINK = 1e-4  # multiplies the starting scale and noise when the series never varies
_cost = attrgetter("cost")


def learn(times: Array, values: Array, kernel: Kernel, noise: float, max_iter: int) -> tuple[Kernel, float]:
    """The most likely kernel of the same form, and noise, for centred values at sorted times."""
    terms = as_terms(kernel, noise)
    if len(times) < MIN_SAMPLES:
        return kernel, noise
    unit = float(np.abs(values).max())
    if not unit:
        return kernel.rescaled(_CONSTANT_SHRINK), noise * _CONSTANT_SHRINK
    y, chosen = values / unit, _subset(len(times))
    if not y[chosen].any():
        chosen = slice(None)
    spacing = median_step(times[chosen], default=terms[0][1])
    search = Search(terms, spacing, float(times[-1] - times[0]) or spacing)
    starts = [search.given()]
    for part in _spectrum_slices(len(times)):
        starts += _whittle_starts(search, times[part], y[part])
    best = _best_optimum(search, times[chosen], y[chosen], starts, max_iter)
    if not isinstance(chosen, slice):
        best = _check_on_whole(search, times, y, best, max_iter)
    return kernel_at(kernel, best.point, best.noise * unit), best.noise * unit


def _best_optimum(search: Search, t: Array, y: Array, starts: list[Point], max_iter: int) -> Optimum:
    """Descend from the likeliest start and, if that may have missed something, from others."""
    best = search.exact(t, y, starts, 1, max_iter)
    if len(search.terms) > 1:  # The terms can share the work in many ways, each with its own optimum.
        best = search.exact(t, y, [best.point, *search.starts()], _DESCENTS, max_iter)
    for term in range(len(search.terms)):
        if best.misfit > 0 or len(t) < _FEW_SAMPLES:
            for peak in _peaks(search, t, y, best, term):
                if peak.cost < best.cost + _RIVAL_NATS * len(t) + _RIVAL_FLOOR:
                    best = min(best, search.exact(t, y, [peak.point], 1, max_iter), key=_cost)
    return best


def _peaks(search: Search, t: Array, y: Array, best: Optimum, term: int) -> list[Optimum]:
    """The peaks of the likelihood as one term's length is halved from the span down to the spacing.

    A series has an optimum for each of its time scales, at which all the shorter ones count as noise. So the
    term is given what `best` calls noise, but for the part that no smooth curve could follow.
    """
    spread, point = math.sqrt(y @ y / len(y)), np.array(best.point)
    noise = max(min(_roughness(t, y), best.noise), _LEAST_NOISE * spread)
    scale = min(best.noise * math.hypot(math.exp(point[2 * term + 1]), 1), spread)
    point[1::2] += math.log(best.noise / noise)
    point[2 * term + 1] = math.log(scale / noise)
    profile = []
    for length in np.arange(math.log(search.span), math.log(search.spacing / 2), -math.log(2)):
        point[2 * term] = length
        profile.append(search.exact(t, y, [point.tolist()], 1, 1))
    costs = [math.inf, *(found.cost for found in profile), math.inf]
    return sorted((at for i, at in enumerate(profile) if costs[i] >= at.cost <= costs[i + 2]), key=_cost)


def _roughness(t: Array, y: Array) -> float:
    """The noise that explains how far each sample lies from the line through its two neighbours."""
    widths = t[2:] - t[:-2]
    share = np.divide(t[2:] - t[1:-1], widths, out=np.full(len(widths), 0.5), where=widths > 0)
    misses = share * y[:-2] + (1 - share) * y[2:] - y[1:-1]
    return math.sqrt(np.mean(misses**2 / (1 + share**2 + (1 - share) ** 2)))


def _check_on_whole(search: Search, t: Array, y: Array, sampled: Optimum, max_iter: int) -> Optimum:
    """Keep the subset's optimum if it suits the whole series, and else learn from the whole."""
    overall = search.exact(t, y, [sampled.point], 1, 0)
    if abs(overall.noise / sampled.noise - 1) > _NOISE_TOLERANCE:
        return _best_optimum(search, t, y, [search.clamp_start(sampled.point), *search.starts()], max_iter)
    if overall.misfit > _MISFIT_TOLERANCE * len(t):
        return search.exact(t, y, [sampled.point, search.given()], 1, max_iter)
    return overall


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
    latest = slice(-_SPECTRUM_SAMPLES, None)
    return (
        [latest, slice(None, None, math.ceil(count / _SPECTRUM_SAMPLES))]
        if count > _SUBSET_SIZES[0]
        else [latest]
    )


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
