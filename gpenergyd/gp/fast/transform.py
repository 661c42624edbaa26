"""The improved fast Gauss transform, in one piece or as map and reduce over boxes."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpenergyd.gp import _native
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import checked_floats
from gpenergyd.gp.workers import AnyExecutor, Workers

MIN_EPS = 1e-14  # below it, rounding outweighs the error of the expansion
_PART_TARGETS = 2**17  # about a millisecond of work


class _Part(NamedTuple):
    """Whole boxes of targets, with the sources in them and in the halo of boxes around them."""

    sources: Array
    weights: Array
    targets: Array
    out: Array | None


def gauss_transform(
    sources: ArrayLike,
    weights: ArrayLike,
    targets: ArrayLike,
    length: float,
    eps: float = 1e-11,
    *,
    executor: AnyExecutor = None,
) -> Array:
    """Σ weights·exp(−(target − sources)² / (2·length²)) at each target, within eps·Σ|weights|.

    Sorted points take linear time. On an executor the result is the same to the last bit.
    """
    length = float(length)  # numpy's scalars would overflow in the checks.
    if not 1e-300 < length < 1e300:
        raise ValueError(f"length must be a positive, finite number, not {length!r}")
    if not MIN_EPS <= eps < 1:
        raise ValueError(f"eps must be at least {MIN_EPS} and below 1, not {eps!r}")
    x, source_order = _sorted_vector("sources", sources)
    z, target_order = (x, source_order) if targets is sources else _sorted_vector("targets", targets)
    q = as_vector("weights", checked_floats("weights", weights))
    if len(q) != len(x):
        raise ValueError(f"sources and weights differ in length: {len(x)} and {len(q)}")
    if max(-float(z[0]), float(z[-1])) > 1e300 * length:
        raise ValueError(f"length {length!r} is too small for targets of this size")
    whole = _Part(x, q if source_order is None else q[source_order], z, np.empty(len(z)))
    sums = _sum(whole, length, eps) if executor is None else _sum_in_parts(whole, length, eps, executor)
    return unsorted(sums, target_order)


def as_vector(name: str, array: Array) -> Array:
    """The array as a contiguous, aligned vector, which C can read."""
    if array.ndim and array.size != len(array):
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    if not array.size:
        raise ValueError(f"{name} is empty")
    flat = array.ravel()
    return flat if flat.flags.aligned else flat.copy()


def _sorted_vector(name: str, values: ArrayLike) -> tuple[Array, NDArray[np.intp] | None]:
    """Check that the values are a finite vector, and sort them as `ascending` does."""
    is_floats = isinstance(values, np.ndarray) and values.dtype == np.float64
    points = as_vector(name, np.asarray(values) if is_floats else checked_floats(name, values))
    # Sorted points with finite ends are all finite, which saves a pass.
    if _native.is_sorted(points) and math.isfinite(points[0]) and math.isfinite(points[-1]):
        return points, None
    return ascending(checked_floats(name, points))


def ascending(points: Array) -> tuple[Array, NDArray[np.intp] | None]:
    """Finite points in ascending order, and the order that sorted them, or None if they were sorted."""
    if _native.is_sorted(points):
        return points, None
    order = np.argsort(points)
    return points[order], order


def unsorted(values: Array, order: NDArray[np.intp] | None) -> Array:
    """Results for sorted points, in the order that the points came."""
    if order is None:
        return values
    restored = np.empty_like(values)
    restored[order] = values
    return restored


def _sum(part: _Part, length: float, eps: float) -> Array:
    out = np.empty(len(part.targets)) if part.out is None else part.out
    _native.gauss_transform(part.sources, part.weights, part.targets, length, eps, out)
    return out


def _sum_in_parts(whole: _Part, length: float, eps: float, executor: AnyExecutor) -> Array:
    sources, weights, targets, out = whole
    assert out is not None
    width, reach = _native.gauss_boxes(length, eps)
    firsts = np.searchsorted(targets, np.floor(targets[::_PART_TARGETS] / width) * width)
    in_place = isinstance(executor, ThreadPoolExecutor)
    parts = []
    for first, end in pairwise([*np.unique(firsts), len(targets)]):
        edges = (np.floor(targets[[first, end - 1]] / width) + np.array([-reach, reach + 1])) * width
        halo = slice(np.searchsorted(sources, edges[0]), np.searchsorted(sources, edges[1], "right"))
        parts.append(
            _Part(sources[halo], weights[halo], targets[first:end], out[first:end] if in_place else None)
        )
    sums = Workers(parts, executor).map(_sum, length, eps)
    return out if in_place else np.concatenate(sums, out=out)
