"""Series and kernels that the tests of DistributedGP share."""

import os
import signal
from pathlib import Path

import numpy as np

from gpenergyd import gp

DAY = 86400
KERNEL = gp.Periodic(24, length=0.8) + gp.SquaredExponential(length=5, scale=0.6)
NOISE = 0.3


def drawn(n=240, seed=0):
    t = np.arange(float(n))
    factor = np.linalg.cholesky(KERNEL(t) + NOISE**2 * np.eye(n))
    return t, factor @ np.random.default_rng(seed).normal(size=n)


def office(seconds):
    """Busy from nine to five on weekdays."""
    return 10.0 + 50 * ((seconds // DAY % 7 < 5) & (np.abs(seconds % DAY / 3600 - 13) < 4))


def nightly_job(seconds):
    return 5.0 + 70 * (np.abs(seconds % DAY - 7200) < 900)


def wave(seconds):
    return 40 + 20 * np.sin(2 * np.pi * seconds / DAY)


def noisy(values, sd=1.0, seed=0):
    return values + sd * np.random.default_rng(seed).normal(size=len(values))


class Fatal(gp.SquaredExponential):
    """Kills the worker that computes its seventh gradient, which is well into a fit."""

    def __init__(self, log, length):
        self.log = str(log)
        super().__init__(length)

    def lag_gradient(self, tau):
        with Path(self.log).open("ab", buffering=0) as log:
            log.write(b".")
            if log.tell() == 7:
                os.kill(os.getpid(), signal.SIGKILL)
        return super().lag_gradient(tau)
