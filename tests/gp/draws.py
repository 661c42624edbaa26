"""Awkward times, and draws from a process at them."""

import numpy as np

UNIX_TIME = 1.8e9

TIMES = {
    "even": lambda n, rng: np.arange(float(n)),
    "gappy": lambda n, rng: np.sort(rng.choice(n * 3 // 2, n, replace=False)) + 0.0,
    "uneven": lambda n, rng: np.sort(rng.uniform(0, n, n)),
    "repeated": lambda n, rng: np.sort(rng.integers(0, n // 2 + 1, n)) * 2.0,
    "unsorted": lambda n, rng: rng.uniform(-n / 2, n / 2, n),
    "clustered": lambda n, rng: rng.choice(rng.uniform(0, 20 * n, 4), n) + rng.normal(size=n) * n / 20,
    "unix": lambda n, rng: UNIX_TIME + np.cumsum(rng.uniform(0.9, 1.1, n)),
}


def draw(kernel, noise, t, rng, series=None):
    """One series, or several in rows."""
    factor = np.linalg.cholesky(kernel(t) + noise**2 * np.eye(len(t)))
    return (factor @ rng.normal(size=len(t) if series is None else (len(t), series))).T
