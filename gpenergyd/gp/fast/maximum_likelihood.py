"""FastGP's learning: Whittle's likelihood finds the neighbourhood, and the exact one takes the last steps.

Whittle's alone misjudges low noise, which hides under the taper's leakage, and most of all at uneven times.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.fast.search import Optimum, Point, Search, kernel_at
from gpenergyd.gp.fast.terms import as_terms
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import median_step
from gpenergyd.gp.whittle import MAX_CELLS_PER_SAMPLE, MIN_SAMPLES, spectrum_at

_SPECTRUM_SAMPLES = 512  # few, because the periodogram only has to give a start
_SUBSET_SIZES = (2048, 32768)  # the bounds on the subset of a long series that is learned from
_SEGMENTS = 8  # contiguous parts of that subset, spread out so that no one episode decides
_NOISE_TOLERANCE = 0.06  # between the subset's noise and the whole series': four standard errors
_SECOND_DESCENTS = 4  # how many starts are descended from when the first optimum may be only local
_NEIGHBOURS = ((-1.3, 0.0), (-0.6, 0.3), (1.3, -0.5))  # steps in ln length and ln ratio to other time scales
_NEIGHBOUR_NATS = 0.08  # per sample: descent from a less likely neighbour seldom finds a better optimum
_FAINT_RATIO = math.log(0.35)  # of a scale to the noise, below which a term explains about a tenth or less
_MODEST_RATIO = math.log(2)  # of a scale to the noise, for a second start that assumes more noise
_CONSTANT_SHRINK = 1e-4  # multiplies the starting scale and noise when the series never varies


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
    # A sum has many optima, and the given values may say which is meant.
    starts = [search.clamp_start(search.given())] if len(terms) > 1 else []
    for part in _spectrum_slices(len(times)):
        starts += _whittle_starts(search, times[part], y[part])
    multimodal = len(terms) > 1 or _is_clustered(times[-_SPECTRUM_SAMPLES:], spacing)
    best = _multi_start(search, times[chosen], y[chosen], starts, max_iter, multimodal)
    if not isinstance(chosen, slice):
        best = _check_on_whole(search, times, y, best, max_iter)
    return kernel_at(kernel, best.point, best.noise * unit), best.noise * unit


def _multi_start(
    search: Search, t: Array, y: Array, starts: list[Point], max_iter: int, multimodal: bool
) -> Optimum:
    """Descend from the likeliest start and, if the best optimum may lie elsewhere, from others."""
    best = search.exact(t, y, starts, 1, max_iter)
    if multimodal or _is_nearly_noise(best.point, search.spacing):
        best = search.exact(t, y, [best.point, *search.starts()], _SECOND_DESCENTS, max_iter)
    if [order for order, _, _ in search.terms] == [0]:
        return _try_neighbours(search, t, y, best, max_iter)
    return best


def _try_neighbours(search: Search, t: Array, y: Array, best: Optimum, max_iter: int) -> Optimum:
    """Try a shorter and a longer length: a squared exponential has one time scale, real series several."""
    starts = [search.clamp_start(np.add(best.point, step).tolist()) for step in _NEIGHBOURS]
    other = search.exact(t, y, starts, 1, 0)
    if other.cost < best.cost + _NEIGHBOUR_NATS * len(t):
        other = search.exact(t, y, [other.point], 1, max_iter)
    return other if other.cost < best.cost else best


def _is_clustered(times: Array, spacing: float) -> bool:
    """Whether gaps make the spectrum's grid too coarse to show what happens inside a cluster."""
    return bool(times[-1] - times[0] > MAX_CELLS_PER_SAMPLE * len(times) * spacing)


def _check_on_whole(search: Search, t: Array, y: Array, sampled: Optimum, max_iter: int) -> Optimum:
    """Keep the subset's optimum if the whole series has the same noise, and else learn from the whole."""
    overall = search.exact(t, y, [sampled.point], 1, 0)
    if abs(overall.noise / sampled.noise - 1) < _NOISE_TOLERANCE:
        return overall
    return _multi_start(search, t, y, [search.clamp_start(sampled.point), *search.starts()], max_iter, False)


def _is_nearly_noise(point: Point, spacing: float) -> bool:
    """Whether every term is faint or white. A short spectrum can miss what all the samples would show."""
    terms = zip(point[::2], point[1::2], strict=True)
    return all(ratio < _FAINT_RATIO or length < math.log(spacing / 2) for length, ratio in terms)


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
