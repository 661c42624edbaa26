"""Scores of predictions against held-out targets."""

import numpy as np

from gpenergyd.gp.kernels import Array

BAND_SDS = 1.96
"""The standard deviations on each side of a mean that make its 95% band."""


def mean_squared_error(y: Array, mean: Array) -> float:
    return float(np.mean((y - mean) ** 2))


def nlpd(y: Array, mean: Array, sd: Array) -> float:
    """The mean negative log predictive density."""
    return float(np.mean(0.5 * ((y - mean) / sd) ** 2 + np.log(sd * np.sqrt(2 * np.pi))))


def coverage(y: Array, mean: Array, sd: Array) -> float:
    """The share of y within the 95% band."""
    return float(np.mean(np.abs(y - mean) <= BAND_SDS * sd))
