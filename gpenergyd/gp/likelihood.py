"""The exact likelihood, and learning by maximising it.

With C = K + noise²·I, the deviance is yᵀC⁻¹y + ln det C: minus twice the log likelihood, less a constant.
Its parameters are the kernel's `theta` followed by ln(noise).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import blas, lapack

from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.kernels.algebra import strips
from gpenergyd.gp.model import ConvergenceError
from gpenergyd.gp.newton import Expansion, minimise

Objective = Callable[[Kernel, float], Expansion]

TOLERANCE = 1e-8  # learning stops when the next step would gain less deviance than this for each point
_MAX_LOG_CHANGE = math.log(1e4)  # how far a log parameter may move, which keeps the matrix finite
_MIN_NOISE = 1e-4  # as a share of the targets' spread: repeated points would otherwise drive it to zero
_KEPT_ENTRIES = 2**23  # up to 64 MB of the kernel's derivatives are kept, rather than made twice


def pack(kernel: Kernel, noise: float) -> Array:
    """The kernel's log parameters, followed by the logarithm of the noise."""
    return np.append(kernel.theta, math.log(noise))


def unpack(kernel: Kernel, theta: Array) -> tuple[Kernel, float]:
    """The inverse of `pack`, for a kernel of the same form."""
    return kernel.with_theta(theta[:-1]), math.exp(theta[-1])


def cholesky(covariance: Array, noise: float | Array) -> Array:
    """The lower factor of covariance + noise²·I. Reads only the upper triangle, and overwrites it."""
    covariance.flat[:: len(covariance) + 1] += noise**2
    factor: Array
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if failed or not np.isfinite(factor.diagonal()).all():
        raise ConvergenceError(
            f"the covariance matrix is not positive definite with noise {np.min(noise):.3g}: "
            "raise the noise, or check the kernel"
        )
    return factor


def solve(factor: Array, values: Array) -> Array:
    """C⁻¹·values, from C's lower factor."""
    solution: Array = lapack.dpotrs(factor, values, lower=True)[0]
    return solution


def whiten(factor: Array, values: Array) -> Array:
    """L⁻¹·values, for the lower factor L."""
    solution: Array = lapack.dtrtrs(factor, values, lower=True)[0]
    return solution


def whiten_rows(factor: Array, rows: Array) -> Array:
    """rows·L⁻ᵀ, which is `whiten` of each row. It may overwrite them."""
    solution: Array = blas.dtrsm(1.0, factor, rows, side=1, lower=True, trans_a=True, overwrite_b=True)
    return solution


def factored_deviance(factor: Array, y: Array, weights: Array) -> float:
    """The deviance, from C's lower factor and the weights C⁻¹y."""
    return float(y @ weights + 2 * np.log(factor.diagonal()).sum())


def deviance(kernel: Kernel, noise: float, X: Array, y: Array) -> float:
    """The deviance of (n, d) points and centred targets."""
    factor = cholesky(kernel.triangle(X), noise)
    return factored_deviance(factor, y, solve(factor, y))


def expand(kernel: Kernel, noise: float, X: Array, y: Array) -> Expansion:
    """The deviance with its gradient and curvature, in the log parameters of `pack`.

    With α = C⁻¹y, the gradient is tr(C⁻¹·∂C) − αᵀ·∂C·α. The curvature is the average information,
    (∂ᵢC·α)ᵀC⁻¹(∂ⱼC·α), whose expectation is the Hessian's and which costs little more than the gradient.
    """
    # Evaluating the kernel is most of the cost, so only the upper triangle is made, a strip at a time.
    size, covariance, kept = len(kernel.theta) + 1, np.zeros((len(X), len(X))), []
    parts = [(rows, slice(rows.start, None)) for rows in strips(len(X), X)]
    for rows, columns in parts:
        if size * covariance.size <= 2 * _KEPT_ENTRIES:
            covariance[rows, columns], derivatives = kernel.matrix_and_gradient(X[rows], X[columns])
            kept.append(derivatives)
        else:
            covariance[rows, columns] = kernel.matrix(X[rows], X[columns])
    factor = cholesky(covariance, noise)
    weights = solve(factor, y)
    # ∂C is symmetric, so twice the one triangle that LAPACK fills stands for all of C⁻¹.
    inverse = lapack.dpotri(factor, lower=True)[0].T
    inverse *= 2
    inverse.flat[:: len(X) + 1] /= 2
    traces, products = np.zeros(size), np.zeros((size, len(X)))
    traces[-1], products[-1] = 2 * noise**2 * inverse.trace(), 2 * noise**2 * weights
    for index, (rows, columns) in enumerate(parts):
        derivatives = kept[index] if kept else kernel.gradient(X[rows], X[columns])
        traces[:-1] += np.einsum("kij,ij->k", derivatives, inverse[rows, columns])
        products[:-1, rows] += derivatives @ weights[columns]
        products[:-1, rows.stop :] += weights[rows] @ derivatives[:, :, rows.stop - rows.start :]
    white = whiten(factor, products.T)
    return Expansion(factored_deviance(factor, y, weights), traces - products @ weights, white.T @ white)


def start_and_bounds(
    kernel: Kernel, noise: float, spread: float, least: float = _MIN_NOISE
) -> tuple[Array, Array]:
    """The log parameters to start from, and two rows: their lowest and their highest values.

    The noise stays above `least` times the spread.
    """
    start = pack(kernel, max(noise, least * spread))
    bounds = np.array([start - _MAX_LOG_CHANGE, start + _MAX_LOG_CHANGE])
    bounds[0, -1] = math.log(least * spread)
    return start, bounds


def expand_at(objective: Objective, kernel: Kernel, theta: Array) -> Expansion:
    """The objective at log parameters for a kernel of this form, or infinity where its matrix is singular."""
    try:
        return objective(*unpack(kernel, theta))
    except ConvergenceError:
        return Expansion.infeasible(len(theta))


def learn(
    objective: Objective,
    kernel: Kernel,
    noise: float,
    *,
    count: int,
    spread: float,
    max_iter: int = 100,
    tolerance: float = TOLERANCE,
) -> tuple[Kernel, float]:
    """Minimise a deviance of `count` targets with root mean square `spread`, from the given values."""
    start, bounds = start_and_bounds(kernel, noise, spread)
    expansion = partial(expand_at, objective, kernel)
    return unpack(kernel, minimise(expansion, start, bounds, tolerance * count, max_iter).theta)
