"""The kernels. `scale` is a standard deviation, and `length` is one number or one a dimension."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpenergyd.gp.kernels.algebra import STEP, positive
from gpenergyd.gp.kernels.algebra import Array as Array
from gpenergyd.gp.kernels.algebra import Kernel as Kernel
from gpenergyd.gp.kernels.algebra import Product as Product
from gpenergyd.gp.kernels.algebra import Sum as Sum
from gpenergyd.gp.kernels.algebra import as_points as as_points

# exp() is many times slower where it underflows, and so is all arithmetic on the subnormals that follow.
_MIN_EXPONENT = -150.0


def _decay(exponent: Array) -> Array:
    """exp(exponent), in place."""
    return np.exp(np.maximum(exponent, _MIN_EXPONENT, out=exponent), out=exponent)


def _check_dimensions(X: Array, values: Any, what: str = "lengths") -> None:
    if not isinstance(values, float) and len(values) not in (1, X.shape[1]):
        raise ValueError(f"the kernel has {len(values)} {what}, but X has {X.shape[1]} dimensions")


def _differences(X: Array, Z: Array, length: Any) -> Array:
    """x − z for each pair, of shape (d, n, m). Subtracting before scaling keeps the digits of dates."""
    _check_dimensions(X, length)
    return np.ascontiguousarray(X.T)[:, :, None] - np.ascontiguousarray(Z.T)[:, None, :]


def _scaled_squares(parts: Array, length: Any) -> Array:
    """(parts / length)², in place. Dimensions that share a length are summed."""
    parts *= 1 / length if isinstance(length, float) else 1 / length[:, None, None]
    parts *= parts
    return parts if len(parts) == np.size(length) else parts.sum(axis=0, keepdims=True)


def _total(squares: Array) -> Array:
    total: Array = squares[0] if len(squares) == 1 else squares.sum(axis=0)
    return total


class _OfSquares(Kernel):
    """A stationary kernel that depends on squared, scaled distances, with one array for each length."""

    length: Any
    scale: float
    stationary = True

    @abstractmethod
    def _squares(self, X: Array, Z: Array) -> Array: ...

    @abstractmethod
    def _covariance(self, squares: Array) -> Array: ...

    @abstractmethod
    def _covariance_and_gradient(self, squares: Array) -> tuple[Array, Array]: ...

    def _lag_squares(self, tau: Array) -> Array:
        return self._squares(*self._lags(tau))[:, 0]

    def matrix(self, X: Array, Z: Array) -> Array:
        return self._covariance(self._squares(X, Z))

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        return self._covariance_and_gradient(self._squares(X, Z))

    def at_lags(self, tau: Array) -> Array:
        return self._covariance(self._lag_squares(tau))

    def lag_gradient(self, tau: Array) -> Array:
        return self._covariance_and_gradient(self._lag_squares(tau))[1]


class Radial(_OfSquares):
    """scale² · profile(r²), where r is the distance in lengths: one length, or one a dimension.

    A subclass defines `profile`. Its derivative is numerical unless it defines `profile_and_slope` too.
    """

    def __init__(self, length: ArrayLike = 1.0, scale: float = 1.0, **shape: float) -> None:
        super().__init__(length=length, scale=scale, **shape)

    @abstractmethod
    def profile(self, r2: Array) -> Array:
        """A new array of the correlations at squared distances r2."""

    def profile_and_slope(self, r2: Array) -> tuple[Array, Array]:
        """The profile f, and −2·df/dr², which may be any finite number at r = 0."""
        change = self.profile(r2 * (1 - STEP)) - self.profile(r2 * (1 + STEP))
        return self.profile(r2), change / (STEP * np.maximum(r2, 1e-200))

    def _squares(self, X: Array, Z: Array) -> Array:
        return _scaled_squares(_differences(X, Z, self.length), self.length)

    def _lag_squares(self, tau: Array) -> Array:
        if not isinstance(self.length, float):
            return super()._lag_squares(tau)
        r = np.multiply(tau, 1 / self.length)
        return (r * r)[None]

    def _covariance(self, squares: Array) -> Array:
        covariance = self.profile(_total(squares))
        covariance *= self.scale**2
        return covariance

    def _covariance_and_gradient(self, squares: Array) -> tuple[Array, Array]:
        lengths, shapes, r2 = len(squares), self.learned[2:], _total(squares)
        profile, slope = self.profile_and_slope(r2)
        covariance = profile * self.scale**2
        gradient = np.empty((lengths + 1 + len(shapes), *r2.shape))
        np.multiply(squares, slope * self.scale**2, out=gradient[:lengths])
        np.multiply(covariance, 2, out=gradient[lengths])
        for row, name in enumerate(shapes, lengths + 1):
            up, down = (self._replace({name: getattr(self, name) * math.exp(s)}) for s in (STEP, -STEP))
            gradient[row] = (up._covariance(squares) - down._covariance(squares)) / (2 * STEP)
        return covariance, gradient


class SquaredExponential(Radial):
    """scale² · exp(−r²/2): very smooth."""

    def profile(self, r2: Array) -> Array:
        return _decay(-0.5 * r2)

    def profile_and_slope(self, r2: Array) -> tuple[Array, Array]:
        profile = self.profile(r2)
        return profile, profile


class Matern(Radial):
    """Rough (nu = 0.5), once (1.5) or twice (2.5) differentiable."""

    def __init__(self, nu: float = 1.5, length: ArrayLike = 1.0, scale: float = 1.0) -> None:
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}")
        self.nu = float(nu)
        super().__init__(length, scale)

    def _parts(self, r2: Array) -> tuple[Array, Array, Array]:
        """a = √(2·nu)·r, exp(−a) and the profile."""
        r2 = np.minimum(r2, _MIN_EXPONENT**2)  # The decay has a floor, so the polynomial needs a ceiling.
        a = np.sqrt(r2 if self.nu == 0.5 else 2 * self.nu * r2)
        decay = _decay(-a)
        if self.nu == 0.5:
            return a, decay, decay
        return a, decay, decay * (1 + a if self.nu == 1.5 else 1 + a + 5 / 3 * r2)

    def profile(self, r2: Array) -> Array:
        return self._parts(r2)[2]

    def profile_and_slope(self, r2: Array) -> tuple[Array, Array]:
        a, decay, profile = self._parts(r2)
        if self.nu == 0.5:
            return profile, decay / np.maximum(a, 1e-100)
        return profile, 3 * decay if self.nu == 1.5 else 5 / 3 * (1 + a) * decay


class RationalQuadratic(Radial):
    """scale² · (1 + r²/(2·alpha))^−alpha: a mixture of squared exponentials of many lengths."""

    alpha: float

    def __init__(self, length: ArrayLike = 1.0, scale: float = 1.0, alpha: float = 1.0) -> None:
        super().__init__(length, scale, alpha=alpha)

    def profile(self, r2: Array) -> Array:
        return _decay(-self.alpha * np.log1p(r2 / (2 * self.alpha)))

    def profile_and_slope(self, r2: Array) -> tuple[Array, Array]:
        profile = self.profile(r2)
        return profile, profile / (1 + r2 / (2 * self.alpha))


class Periodic(_OfSquares):
    """scale² · exp(−sin²(π·τ/period) / length²) at lag τ. The period is not learned; length has no unit."""

    def __init__(self, period: float, length: ArrayLike = 1.0, scale: float = 1.0) -> None:
        self.period: float = positive("period", period)
        super().__init__(length=length, scale=scale)

    def _squares(self, X: Array, Z: Array) -> Array:
        return _scaled_squares(np.sin(np.pi / self.period * _differences(X, Z, self.length)), self.length)

    def _lag_squares(self, tau: Array) -> Array:
        if not isinstance(self.length, float):
            return super()._lag_squares(tau)
        return _scaled_squares(np.sin(np.multiply(tau, np.pi / self.period))[None], self.length)

    def _covariance(self, squares: Array) -> Array:
        return self.scale**2 * _decay(-_total(squares))

    def _covariance_and_gradient(self, squares: Array) -> tuple[Array, Array]:
        covariance = self._covariance(squares)
        return covariance, 2 * np.concatenate([squares * covariance, covariance[None]])

    def rescaled(self, amplitude: float = 1.0, distance: float = 1.0) -> Self:
        return super().rescaled(amplitude)


class Linear(Kernel):
    """scale² · (1 + Σ x·z / length²): a plane, of height `scale` at `origin` and slope scale/length.

    x and z are measured from `origin`. Left out, it is zero, and a model moves it to the middle of its data.
    """

    length: Any
    scale: float
    origin: Any = None

    def __init__(self, length: ArrayLike = 1.0, scale: float = 1.0, origin: ArrayLike | None = None) -> None:
        super().__init__(length=length, scale=scale)
        self.origin = None if origin is None else np.array(origin, dtype=np.float64, ndmin=1)
        if origin is not None and not (self.origin.ndim == 1 and np.isfinite(self.origin).all()):
            raise ValueError(f"origin must be a finite number, or one a dimension, not {origin!r}")

    def centred_on(self, X: Array) -> Self:
        return self._replace({"origin": X.mean(axis=0)}) if self.origin is None else self

    def _in_lengths(self, X: Array) -> Array:
        origin = 0.0 if self.origin is None else self.origin
        _check_dimensions(X, self.length)
        _check_dimensions(X, origin, "coordinates of its origin")
        scaled: Array = (X - origin) / self.length
        return scaled

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.scale**2 * (1 + self._in_lengths(X) @ self._in_lengths(Z).T)

    def diagonal(self, X: ArrayLike) -> Array:
        variances: Array = self.scale**2 * (1 + np.square(self._in_lengths(as_points(X))).sum(axis=1))
        return variances

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        left, right, covariance = self._in_lengths(X), self._in_lengths(Z), self.matrix(X, Z)
        products = (
            np.einsum("ik,jk->kij", left, right) if np.size(self.length) > 1 else (left @ right.T)[None]
        )
        return covariance, np.concatenate([-2 * self.scale**2 * products, 2 * covariance[None]])
