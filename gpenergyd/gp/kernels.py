"""Covariance functions. They are immutable, and are learned through the logarithms of their parameters."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

_STEP = 1e-5  # of central differences, in a logarithm
# exp() is many times slower where it underflows, and so is all arithmetic on the subnormals that follow.
_LEAST_EXPONENT = -150.0


def as_points(X: ArrayLike) -> Array:
    """Inputs as an (n, d) array. A 1-D array is n points on a line."""
    points = np.asarray(X, dtype=np.float64)
    if points.ndim > 2:
        raise ValueError(f"X must have one or two dimensions, not shape {points.shape}")
    return points if points.ndim == 2 else points.reshape(-1, 1)


def _positive(name: str, value: Any) -> Any:
    """A float, or for a length one float a dimension."""
    if isinstance(value, float | int):
        if 0 < value < math.inf:
            return float(value)
    else:
        values = np.array(value, dtype=np.float64)
        if values.ndim <= (name == "length") and values.size and np.all((values > 0) & (values < np.inf)):
            values.flags.writeable = False
            return values if values.ndim else float(values)
    raise ValueError(f"{name} must be a positive, finite number, not {value!r}")


def _decay(exponent: Array) -> Array:
    """exp(exponent), in place."""
    return np.exp(np.maximum(exponent, _LEAST_EXPONENT, out=exponent), out=exponent)


class Kernel(ABC):
    """A covariance function.

    A subclass passes its positive parameters to this constructor by name, and defines `matrix`. They become
    attributes, and are learned. Gradients are numerical unless it defines `matrix_and_gradient` too.
    """

    learned: tuple[str, ...]
    stationary = False

    def __init__(self, **parameters: Any) -> None:
        state = self.__dict__
        for name, value in parameters.items():
            state[name] = _positive(name, value)
        state["learned"] = tuple(parameters)

    @abstractmethod
    def matrix(self, X: Array, Z: Array) -> Array:
        """A new (n, m) array of the covariances between (n, d) and (m, d) points."""

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        """`matrix`, and its derivative by each entry of `theta`."""
        theta = self.theta
        changes = [
            self.with_theta(theta + step).matrix(X, Z) - self.with_theta(theta - step).matrix(X, Z)
            for step in _STEP * np.eye(len(theta))
        ]
        return self.matrix(X, Z), np.reshape(changes, (len(theta), len(X), len(Z))) / (2 * _STEP)

    def __call__(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        return self.matrix(*_pair(X, Z))

    def gradient(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        """One matrix a log parameter: shape (len(theta), n, m)."""
        return self.matrix_and_gradient(*_pair(X, Z))[1]

    def diagonal(self, X: ArrayLike) -> Array:
        """The prior variance at each point."""
        points = as_points(X)
        if self.stationary:
            return np.repeat(self(points[:1]), len(points))
        return np.concatenate(
            [self(part).diagonal() for part in np.array_split(points, len(points) // 64 + 1)]
        )

    def at_lags(self, tau: Array) -> Array:
        """The covariance of a stationary kernel, in one dimension, at a 1-D array of lags."""
        return self.matrix(*self._lags(tau))[0]

    def lag_gradient(self, tau: Array) -> Array:
        """The derivatives of `at_lags`: shape (len(theta), len(tau))."""
        return self.matrix_and_gradient(*self._lags(tau))[1][:, 0]

    def _lags(self, tau: Array) -> tuple[Array, Array]:
        if not self.stationary:
            raise ValueError(f"{self!r} is not stationary")
        return np.zeros((1, 1)), as_points(tau)

    @property
    def terms(self) -> tuple[Kernel, ...]:
        """The summands."""
        return (self,)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameter that each entry of `theta` belongs to."""
        return tuple(name for name in self.learned for _ in range(np.size(getattr(self, name))))

    @property
    def theta(self) -> Array:
        """The logarithms of the learned parameters."""
        values: list[float] = []
        for name in self.learned:
            value = getattr(self, name)
            values.extend((value,) if isinstance(value, float) else value)
        return np.log(values)

    def with_theta(self, theta: ArrayLike) -> Self:
        """The same kernel with other log parameters."""
        values = np.exp(theta).tolist()
        changes: dict[str, Any] = {}
        used = 0
        for name in self.learned:
            old = getattr(self, name)
            size = 1 if isinstance(old, float) else len(old)
            changes[name] = values[used] if isinstance(old, float) else np.array(values[used : used + size])
            used += size
        if used != len(values):
            raise ValueError(f"{self!r} has {used} log parameters, not {len(values)}")
        return self._replace(changes)

    def rescaled(self, amplitude: float = 1.0, distance: float = 1.0) -> Self:
        """The kernel for targets `amplitude` times as large, varying over `distance` times the distance."""
        factors = {"scale": amplitude, "length": distance}
        return self._replace({name: getattr(self, name) * factors.get(name, 1.0) for name in self.learned})

    def _replace(self, changes: dict[str, Any]) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, **changes)
        return twin

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise AttributeError(f"kernels are immutable: make a new one to change {name}")
        self.__dict__[name] = value

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(*self.terms, *other.terms) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Kernel:
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and repr(self) == repr(other)
            and np.array_equal(self.theta, other.theta)
        )

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        shown = (f"{name}={_show(value)}" for name, value in self.__dict__.items() if name != "learned")
        return f"{type(self).__name__}({', '.join(shown)})"


def _show(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_show, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _pair(X: ArrayLike, Z: ArrayLike | None) -> tuple[Array, Array]:
    left = as_points(X)
    right = left if Z is None else as_points(Z)
    if left.shape[1] != right.shape[1]:
        raise ValueError(f"points of {left.shape[1]} and of {right.shape[1]} dimensions cannot be compared")
    return left, right


def _differences(X: Array, Z: Array, length: Any) -> Array:
    """Shape (d, n, m). Subtracting before any scaling keeps the digits of large values, such as dates."""
    if not isinstance(length, float) and len(length) not in (1, X.shape[1]):
        raise ValueError(f"the kernel has {len(length)} lengths, but X has {X.shape[1]} dimensions")
    return np.ascontiguousarray(X.T)[:, :, None] - np.ascontiguousarray(Z.T)[:, None, :]


def _scaled_squares(parts: Array, length: Any) -> Array:
    """(parts / length)², in place, with one matrix a length."""
    parts *= 1 / length if isinstance(length, float) else 1 / length[:, None, None]
    parts *= parts
    return parts if len(parts) == np.size(length) else parts.sum(axis=0, keepdims=True)


def _total(squares: Array) -> Array:
    total: Array = squares[0] if len(squares) == 1 else squares.sum(axis=0)
    return total


class Radial(Kernel):
    """scale² · profile(r²), where r is the distance in lengths: one length, or one a dimension.

    A subclass defines `profile`. Its derivative is numerical unless it defines `profile_and_slope` too.
    """

    length: Any
    scale: float
    stationary = True

    def __init__(self, length: ArrayLike = 1.0, scale: float = 1.0, **shape: float) -> None:
        super().__init__(length=length, scale=scale, **shape)

    @abstractmethod
    def profile(self, r2: Array) -> Array:
        """A new array of the correlations at squared distances r2."""

    def profile_and_slope(self, r2: Array) -> tuple[Array, Array]:
        """The profile f, and −2·df/dr², which may be any finite number at r = 0."""
        change = self.profile(r2 * (1 - _STEP)) - self.profile(r2 * (1 + _STEP))
        return self.profile(r2), change / (_STEP * np.maximum(r2, 1e-200))

    def _squares(self, X: Array, Z: Array) -> Array:
        return _scaled_squares(_differences(X, Z, self.length), self.length)

    def _lag_squares(self, tau: Array) -> Array:
        if not isinstance(self.length, float):
            return self._squares(*self._lags(tau))[0]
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
            up, down = (self._replace({name: getattr(self, name) * math.exp(s)}) for s in (_STEP, -_STEP))
            gradient[row] = (up._covariance(squares) - down._covariance(squares)) / (2 * _STEP)
        return covariance, gradient

    def matrix(self, X: Array, Z: Array) -> Array:
        return self._covariance(self._squares(X, Z))

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        return self._covariance_and_gradient(self._squares(X, Z))

    def at_lags(self, tau: Array) -> Array:
        return self._covariance(self._lag_squares(tau))

    def lag_gradient(self, tau: Array) -> Array:
        return self._covariance_and_gradient(self._lag_squares(tau))[1]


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


class Periodic(Kernel):
    """scale² · exp(−sin²(π·τ/period) / length²) at lag τ. The period is not learned; length has no unit."""

    length: Any
    scale: float
    stationary = True

    def __init__(self, period: float, length: ArrayLike = 1.0, scale: float = 1.0) -> None:
        self.period: float = _positive("period", period)
        super().__init__(length=length, scale=scale)

    def _squares(self, X: Array, Z: Array) -> Array:
        return _scaled_squares(np.sin(np.pi / self.period * _differences(X, Z, self.length)), self.length)

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.scale**2 * _decay(-_total(self._squares(X, Z)))

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        squares = self._squares(X, Z)
        covariance = self.scale**2 * _decay(-_total(squares))
        return covariance, 2 * np.concatenate([squares * covariance, covariance[None]])

    def rescaled(self, amplitude: float = 1.0, distance: float = 1.0) -> Self:
        return super().rescaled(amplitude)


class Linear(Kernel):
    """scale² · (1 + Σ x·z / length²): a plane, of height `scale` at the origin and slope scale/length."""

    length: Any
    scale: float

    def __init__(self, length: ArrayLike = 1.0, scale: float = 1.0) -> None:
        super().__init__(length=length, scale=scale)

    def matrix(self, X: Array, Z: Array) -> Array:
        if np.size(self.length) not in (1, X.shape[1]):
            raise ValueError(f"the kernel has {len(self.length)} lengths, but X has {X.shape[1]} dimensions")
        covariance: Array = self.scale**2 * (1 + (X / self.length**2) @ Z.T)
        return covariance


class _Composite(Kernel):
    """Kernels combined entry by entry. Its log parameters are theirs, in order."""

    def __init__(self, *parts: Kernel) -> None:
        self.parts = parts
        self.stationary = all(part.stationary for part in parts)

    @abstractmethod
    def _combine(self, value: Callable[[Kernel], Array]) -> Array: ...

    def matrix(self, X: Array, Z: Array) -> Array:
        return self._combine(lambda part: part.matrix(X, Z))

    def diagonal(self, X: ArrayLike) -> Array:
        return self._combine(lambda part: part.diagonal(X))

    def at_lags(self, tau: Array) -> Array:
        return self._combine(lambda part: part.at_lags(tau))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.names)

    @property
    def theta(self) -> Array:
        return np.concatenate([part.theta for part in self.parts])

    def with_theta(self, theta: ArrayLike) -> Self:
        rest, parts = np.asarray(theta), []
        for part in self.parts[:-1]:
            size = len(part.theta)
            parts.append(part.with_theta(rest[:size]))
            rest = rest[size:]
        return self._replace({"parts": (*parts, self.parts[-1].with_theta(rest))})


class Sum(_Composite):
    """What `+` makes."""

    @property
    def terms(self) -> tuple[Kernel, ...]:
        return self.parts

    def _combine(self, value: Callable[[Kernel], Array]) -> Array:
        return sum(map(value, self.parts[1:]), value(self.parts[0]))

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        matrices, gradients = zip(*(part.matrix_and_gradient(X, Z) for part in self.parts), strict=True)
        return sum(matrices[1:], matrices[0]), np.concatenate(gradients)

    def lag_gradient(self, tau: Array) -> Array:
        return np.concatenate([part.lag_gradient(tau) for part in self.parts])

    def rescaled(self, amplitude: float = 1.0, distance: float = 1.0) -> Self:
        return type(self)(*(part.rescaled(amplitude, distance) for part in self.parts))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(_Composite):
    """What `*` makes, of two kernels."""

    def _combine(self, value: Callable[[Kernel], Array]) -> Array:
        return value(self.parts[0]) * value(self.parts[1])

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        (left, by_left), (right, by_right) = (part.matrix_and_gradient(X, Z) for part in self.parts)
        return left * right, np.concatenate([by_left * right, by_right * left])

    def rescaled(self, amplitude: float = 1.0, distance: float = 1.0) -> Self:
        return type(self)(self.parts[0].rescaled(amplitude, distance), self.parts[1].rescaled(1.0, distance))

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in self.parts)
