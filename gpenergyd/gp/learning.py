"""FastGP's learning: Whittle's likelihood finds the neighbourhood, and the exact one takes the last steps.

Whittle's alone misjudges low noise, which hides under the taper's leakage, and most of all at uneven times.
"""

from __future__ import annotations

import math

import numpy as np

from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.search import Search, kernel_at
from gpenergyd.gp.terms import as_terms
from gpenergyd.gp.whittle import LEAST_SAMPLES, spectrum_at

_SPECTRUM = 512  # samples
_SAMPLE = (2048, 32768)  # the fewest and most samples that a long series is judged by
_STRETCHES = 8
_MODEST_RATIO = math.log(2)  # of a scale to the noise
_CONSTANT = 1e-4  # what is left of the starting scale and noise when the series never varies


def learn(times: Array, values: Array, kernel: Kernel, noise: float, max_iter: int) -> tuple[Kernel, float]:
    """The most likely kernel of the same form, and noise, for centred values at sorted times."""
    terms = as_terms(kernel, noise)
    if len(times) < LEAST_SAMPLES:
        return kernel, noise
    chosen = _sample(len(times))
    t, y = times[chosen], values[chosen]
    unit = float(np.abs(y).max())
    if not unit:  # The sample missed whatever varies.
        t, y, unit = times, values, float(np.abs(values).max())
    if not unit:
        return kernel.rescaled(_CONSTANT), noise * _CONSTANT
    spacing = _spacing(t) or terms[0][1]
    search = Search(terms, spacing, float(t[-1] - t[0]) or spacing)
    # A sum has many optima, and the given values may say which is meant.
    starts = [search.off_plateaus(search.given())] if len(terms) > 1 else []
    for view in _views(len(times)):
        starts += _whittle_starts(search, times[view], values[view] / unit)
    point, noise = search.run(t, y / unit, 0.0, starts, len(terms), max_iter)
    return kernel_at(kernel, point, noise * unit), noise * unit


def _sample(count: int) -> slice | np.ndarray:
    """Unbroken stretches, for the noise and short lengths, and single samples between, for long ones."""
    budget = min(max(count // 8, _SAMPLE[0]), _SAMPLE[1])
    if count <= budget:
        return slice(None)
    stretch = budget * 3 // 4 // _STRETCHES
    firsts = np.arange(_STRETCHES) * (count - stretch) // (_STRETCHES - 1)
    singles = np.arange(budget // 4) * count // (budget // 4)
    indices = np.sort(np.concatenate([(firsts[:, None] + np.arange(stretch)).ravel(), singles]))
    return indices[np.diff(indices, prepend=-1) > 0]


def _views(count: int) -> list[slice]:
    """The latest samples, and for a long series every so many of the whole."""
    latest = slice(-_SPECTRUM, None)
    return [latest, slice(None, None, math.ceil(count / _SPECTRUM))] if count > 4 * _SPECTRUM else [latest]


def _spacing(times: Array) -> float:
    """The median step between distinct times, or 0 if there is none."""
    steps = times[1:] - times[:-1]
    steps = steps[steps > 0]
    return float(np.partition(steps, len(steps) // 2)[len(steps) // 2]) if len(steps) else 0.0


def _whittle_starts(search: Search, times: Array, values: Array) -> list[list[float]]:
    spacing, centred = _spacing(times), values - values.sum() / len(values)
    if not spacing or values.min() == values.max():
        return search.starts()
    own = Search(search.terms, spacing, float(times[-1] - times[0]))
    spectrum = spectrum_at(times, centred, spacing)
    point, _ = own.run(*spectrum, own.starts(), 2 * len(own.terms), 20)
    # Where Whittle's likelihood cannot see the noise, there may yet be plenty.
    excess = max(point[1::2]) - _MODEST_RATIO
    noisier = [value - index % 2 * excess for index, value in enumerate(point)]
    return [own.off_plateaus(point), own.off_plateaus(noisier)] if excess > 1 else [own.off_plateaus(point)]
