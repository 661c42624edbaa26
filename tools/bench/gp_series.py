"""Seeded series drawn from a Gaussian process, and the timing that the benchmarks of FastGP share."""

import time
from collections.abc import Callable
from typing import NamedTuple

import finufft
import numpy as np

from gpenergyd import gp

FAMILIES = ("SE", "Matérn")
SAMPLINGS = ("even", "gappy", "uneven")
LENGTHS = (5.0, 100.0)  # in mean steps
NOISES = (0.01, 0.3)  # of the signal


class Case(NamedTuple):
    family: str
    sampling: str
    length: float
    noise: float

    def kernel(self, length: float, scale: float = 1.0) -> gp.Kernel:
        return gp.SquaredExponential(length, scale) if self.family == "SE" else gp.Matern(1.5, length, scale)

    def __str__(self) -> str:
        return f"{self.family}, {self.sampling}, length {self.length:g}, noise {self.noise:g}"


def sample_times(sampling: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """Gappy times lack 30% of a grid, singly and in runs of 20."""
    if sampling == "even":
        return np.arange(float(count))
    if sampling == "uneven":
        return np.sort(rng.uniform(0, count, count))
    kept = (rng.random(2 * count) > 0.16) & np.repeat(rng.random(count) > 0.16, 20)[: 2 * count]
    return np.flatnonzero(kept)[:count].astype(float)


def observe(case: Case, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw at any times, as a random Fourier series that resolves a sixteenth of the length."""
    period = np.ptp(times) + 20 * case.length
    modes = 2 * int(16 * period / case.length)
    frequencies = 2 * np.pi * case.length / period * (np.arange(modes) - modes // 2)
    density = np.exp(-(frequencies**2) / 2) if case.family == "SE" else (3 + frequencies**2) ** -2.0
    amplitudes = np.sqrt(density / density.sum()) * (rng.normal(size=modes) + 1j * rng.normal(size=modes))
    signal = finufft.nufft1d2(
        2 * np.pi / period * (times - times.min()), amplitudes, eps=1e-8, nthreads=1
    ).real
    return signal + case.noise * rng.normal(size=len(times))


def seconds(
    call: Callable[[], object], budget: float = 0.05, clock: Callable[[], float] = time.thread_time
) -> float:
    """The least time of as many calls as fit the budget, and of at least two unless one is slow.

    The default clock is this thread's CPU time, which leaves out other work on the machine.
    """
    times: list[float] = []
    while sum(times) < budget or (len(times) < 2 and times[0] < 0.3):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def milliseconds(time: float) -> str:
    return f"{float(f'{1e3 * time:.3g}'):g}"
