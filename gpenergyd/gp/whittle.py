"""Learning in the frequency domain, by the tapered and debiased Whittle likelihood."""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpenergyd.gp.fast.search import Search, kernel_at
from gpenergyd.gp.fast.terms import as_terms
from gpenergyd.gp.kernels import Array, Kernel

MIN_SAMPLES = 4  # more than the three values to estimate: a mean, a scale and a length
_TAPERED = 0.05  # the share of the span that is tapered at each end: little, so that few samples lose weight
_MAX_CELLS_PER_SAMPLE = 4  # bounds the FFT; times that need a finer grid count as off the grid


class Spectrum(NamedTuple):
    """All that the likelihood needs to know of a series, on a grid of n cells `step` apart."""

    overlap: Array
    """The window's autocorrelation at lags 0 to n − 1. The window is the taper, with zeros in the gaps."""
    power: Array
    """The periodogram at frequencies 0 to n/2."""
    step: float


def learn(
    values: ArrayLike, kernel: Kernel, noise: float, *, warm: bool = False, max_iter: int = 30
) -> tuple[Kernel, float]:
    """One kernel and noise for all the rows of `values`: series on a unit grid, with NaN where missing.

    Each row is centred by itself. With `warm` the search starts from the given values alone, else from others
    too. They are returned unchanged where there is nothing to learn from: too few samples, or constant ones.
    """
    terms, rows = as_terms(kernel, noise), np.atleast_2d(np.asarray(values, dtype=np.float64))
    if rows.ndim > 2 or np.isinf(rows).any():
        raise ValueError("values must be a (series, n) array of finite numbers, with NaN where missing")
    spectrum = pooled_spectrum(rows)
    if spectrum is None:
        return kernel, noise
    search = Search(terms, 1.0, rows.shape[1])
    starts = [search.given()] if warm else search.starts()
    point, noise, *_ = search.whittle(spectrum, starts, len(starts) // 2 + 1, max_iter)
    return kernel_at(kernel, point, noise), noise


def pooled_spectrum(rows: Array) -> Spectrum | None:
    """The mean spectrum of series on a unit grid, or None if they are too short or do not vary."""
    present = ~np.isnan(rows)
    counts = present.sum(axis=1)
    if counts.max(initial=0) < MIN_SAMPLES:
        return None
    taper = _grid_taper(rows.shape[1])
    # Offsets from the highest value make a constant row centre to exactly zero.
    offsets = np.where(present, rows - np.fmax.reduce(rows, axis=1, keepdims=True), 0.0)
    windows = (present & (counts >= MIN_SAMPLES)[:, None]) * taper
    tapered = windows * (offsets - (offsets.sum(axis=1) / np.maximum(counts, 1))[:, None])
    if not tapered.any():
        return None
    window_power = _power(np.fft.rfft(windows, 2 * len(taper))).sum(axis=0)
    return _spectrum(
        window_power, _power(np.fft.rfft(tapered)).sum(axis=0), float(np.vdot(windows, windows)), 1.0
    )


def spectrum_at(times: Array, values: Array, spacing: float) -> Spectrum:
    """The spectrum of centred values at sorted times that are typically `spacing` apart."""
    span = float(times[-1] - times[0])
    steps = round(min(span / spacing, _MAX_CELLS_PER_SAMPLE * len(times)))
    positions = (times - times[0]) * (steps / span)
    cells = np.rint(positions)
    if np.abs(positions - cells).max() < 0.1:
        return _on_grid(cells.astype(np.intp), values, steps + 1, span / steps)
    return _off_grid(positions * ((len(times) - 1) / steps), values, span / (len(times) - 1))


def _on_grid(cells: NDArray[np.intp], values: Array, count: int, step: float) -> Spectrum:
    window = _grid_taper(count)[cells]
    gridded = np.array([np.bincount(cells, window), np.bincount(cells, window * values)])
    # Zeros up to a power of two keep the FFT fast, and only interpolate the periodogram.
    size = 1 << (count - 1).bit_length()
    window_power, power = _power(np.fft.rfft(gridded, 2 * size))
    return _spectrum(window_power, np.ascontiguousarray(power[::2]), float(window @ window), step)


def _off_grid(positions: Array, values: Array, step: float) -> Spectrum:
    """The spectrum at uneven times, by the non-uniform FFT.

    The inverse transform of the window's power is its autocorrelation, interpolated to whole lags.
    """
    count = 1 << (len(positions) - 1).bit_length()
    window = _taper(positions, len(positions))
    signals = np.array([window, window * values], dtype=np.complex128)
    # The transform's modes are centred on zero. A phase on each point shifts them to 0 .. count.
    angles = positions * (np.pi / count)
    signals *= np.exp(0.5j * count * angles)
    plan = _plan(count + 1, threading.get_ident())
    plan.setpts(angles)
    window_power, power = _power(plan.execute(signals))
    return _spectrum(window_power, np.ascontiguousarray(power[::2]), float(window @ window), step)


@lru_cache(maxsize=16)
def _plan(modes: int, thread: int) -> Any:
    """A finufft plan, which costs more than a transform. It keeps its points, so each thread has its own."""
    import finufft  # Too large for the daemon, whose samples are on a grid.

    return finufft.Plan(1, (modes,), n_trans=2, eps=1e-5, nthreads=1, upsampfac=2.0)


def _spectrum(window_power: Array, power: Array, energy: float, step: float) -> Spectrum:
    return Spectrum(np.fft.irfft(window_power)[: len(window_power) - 1] / energy, power / energy, step)


def _power(transform: NDArray[np.complex128]) -> Array:
    return transform.real**2 + transform.imag**2


def _taper(positions: Array, count: int) -> Array:
    """Tukey's window. Without it, the step between the series' two ends leaks into every frequency."""
    inside = (np.minimum(positions, count - 1 - positions) + 0.5) / (_TAPERED * count)
    return np.sin(np.pi / 2 * np.minimum(inside, 1.0)) ** 2


@lru_cache(maxsize=4)
def _grid_taper(count: int) -> Array:
    return _taper(np.arange(float(count)), count)
