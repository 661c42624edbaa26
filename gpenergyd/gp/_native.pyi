"""The C kernels. Arrays are contiguous float64, and times are sorted and finite.

A kernel is given as terms, in units where the noise is 1. A solver that fails raises ArithmeticError.
A long call runs signal handlers as it goes, and ends with any exception that they raise.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = NDArray[np.float64]
_Terms: TypeAlias = tuple[tuple[int, float, float], ...]

MAX_TERMS: int

def is_sorted(x: _Array, /) -> bool:
    """Whether the values ascend. A NaN among two or more values makes it false."""

def take_in(times: _Array, values: _Array, center: bool, out: _Array, /) -> float:
    """Copy the times, then the centred values. Return their mean, or NaN if unsorted or not finite."""

def gauss_boxes(length: float, eps: float, /) -> tuple[float, int]:
    """The width of the transform's boxes, and how many boxes on each side of a target add to its sum."""

def gauss_transform(
    sources: _Array, weights: _Array, targets: _Array, length: float, eps: float, out: _Array, /
) -> None: ...
def multiply(terms: _Terms, sources: _Array, weights: _Array, targets: _Array, out: _Array, /) -> None:
    """out = k(targets, sources)·weights."""

def solve(terms: _Terms, times: _Array, b: _Array, out: _Array, /) -> None:
    """out = (K + I)⁻¹·b, for each row of b, by preconditioned IFGT-CG."""

def halo(terms: _Terms, count: int, /) -> float:
    """The distance from a target beyond which samples can be left out, in a series of `count`."""

def smooth(
    terms: _Terms,
    times: _Array,
    values: _Array,
    halo: float,
    targets: _Array,
    means: _Array,
    variances: _Array | None,
    /,
) -> None:
    """Write the posterior of an observation at each target."""

def maximize(
    first: _Array,
    second: _Array,
    step: float,
    terms: _Terms,
    bounds: _Array,
    starts: _Array,
    descents: int,
    max_steps: int,
    /,
) -> tuple[float, float, float]:
    """Maximise Whittle's likelihood or, if `step` is 0, the exact one.

    `first` and `second` are a Spectrum's `overlap` and `power` for Whittle's, and else times and values.
    A row of `bounds` or `starts` holds each term's ln length and ln(scale/noise). The best point replaces
    the first start, and its noise, cost and misfit are returned.
    """

def durbin(column: _Array, first: _Array, scratch: _Array, /) -> float:
    """Write the first column of a Toeplitz matrix's inverse, and return its log determinant or NaN."""

def add_covariances(terms: _Terms, X: _Array, Z: _Array, upper: bool, out: _Array, /) -> None:
    """out += k(X, Z), or its upper triangle. Points have shape (terms, dimensions, count), in any order."""

def add_derivatives(
    terms: _Terms, X: _Array, inverse: _Array, weights: _Array, products: _Array, traces: _Array, /
) -> None:
    """The sums that a likelihood's gradient needs, without its matrices. See csrc/scattered.h."""
