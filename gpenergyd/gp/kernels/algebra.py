"""The Kernel base class, and sums and products. Kernels are immutable; their log parameters are learned."""

from __future__ import annotations

import inspect
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

STEP = 1e-5  # of central differences in a log parameter: near the cube root of a float's precision
_CACHED = 2**13  # the entries of a strip that fit the cache
_STRIP_ROWS = 64  # with fewer, BLAS is slow
_STRIP_ENTRIES = 2**21  # 16 MB, whatever the dimension


def as_points(X: ArrayLike) -> Array:
    """Inputs as an (n, d) array. A 1-D array is n points on a line."""
    points = np.asarray(X, dtype=np.float64)
    if points.ndim > 2:
        raise ValueError(f"X must have one or two dimensions, not shape {points.shape}")
    return points if points.ndim == 2 else points.reshape(-1, 1)


def strips(count: int, others: Array) -> list[slice]:
    """Cut `count` rows into strips, whose separations from the (n, d) `others` take little memory."""
    rows = max(1, min(max(_STRIP_ROWS, _CACHED // len(others)), _STRIP_ENTRIES // others.size))
    return [slice(first, min(first + rows, count)) for first in range(0, count, rows)]


def positive(name: str, value: Any) -> Any:
    """A parameter as a float, or a length as one float a dimension. Raises ValueError unless positive."""
    if isinstance(value, float | int):
        if 0 < value < math.inf:
            return float(value)
    else:
        values = np.array(value, dtype=np.float64)
        if values.ndim <= (name == "length") and values.size and np.all((values > 0) & (values < np.inf)):
            values.flags.writeable = False
            return values if values.ndim else float(values)
    raise ValueError(f"{name} must be a positive, finite number, not {value!r}")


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
            state[name] = positive(name, value)
        state["learned"] = tuple(parameters)

    @abstractmethod
    def matrix(self, X: Array, Z: Array) -> Array:
        """A new (n, m) array of the covariances between (n, d) and (m, d) points."""

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        """`matrix`, and its derivative by each entry of `theta`."""
        theta = self.theta
        changes = [
            self.with_theta(theta + step).matrix(X, Z) - self.with_theta(theta - step).matrix(X, Z)
            for step in STEP * np.eye(len(theta))
        ]
        return self.matrix(X, Z), np.reshape(changes, (len(theta), len(X), len(Z))) / (2 * STEP)

    def triangle(self, X: Array) -> Array:
        """`matrix(X, X)` on and above the diagonal, which is all that a Cholesky factorisation reads."""
        matrix = np.zeros((len(X), len(X)))
        for rows in strips(len(X), X):
            matrix[rows, rows.start :] = self.matrix(X[rows], X[rows.start :])
        return matrix

    def __call__(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        return self.matrix(*_pair(X, Z))

    def gradient(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        """The derivative of the matrix by each log parameter: shape (len(theta), n, m)."""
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
        return self.matrix(*self._lags(tau)).ravel()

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
        theta: Array = np.log(values)
        return theta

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

    def centred_on(self, X: Array) -> Self:
        """The kernel with its origin, if it has one that is not yet set, at the mean of (n, d) points."""
        return self

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments."""
        taken = inspect.signature(type(self)).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
        return {k: v for k, v in self.__dict__.items() if k in taken or (takes_any and k in self.learned)}

    def with_parameters(self, **changes: Any) -> Self:
        """The same kernel with other values for some of its `parameters`."""
        known = self.parameters
        self._check_names(changes)
        return self if all(known[k] is v for k, v in changes.items()) else type(self)(**known | changes)

    def _check_names(self, names: Iterable[str], others: Iterable[str] = ()) -> None:
        if unknown := sorted(set(names).difference(self.parameters, others)):
            raise ValueError(f"{self!r} has no parameter {unknown[0]}; it has {', '.join(self.parameters)}")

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
        shown = (
            f"{name}={_show(value)}"
            for name, value in self.__dict__.items()
            if name != "learned" and value is not None
        )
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

    def centred_on(self, X: Array) -> Self:
        return self._replace({"parts": tuple(part.centred_on(X) for part in self.parts)})

    @property
    def parameters(self) -> dict[str, Any]:
        """The parts, as k1, k2 and so on, and their parameters, such as k1__length."""
        parts = {f"k{number}": part for number, part in enumerate(self.parts, 1)}
        return parts | {f"{k}__{name}": v for k in parts for name, v in parts[k].parameters.items()}

    def with_parameters(self, **changes: Any) -> Self:
        """A plain name, such as length, stands for that parameter in every part that has it."""
        parts, used = [], set[str]()
        for number, old in enumerate(self.parts, 1):
            key = f"k{number}"
            if not isinstance(part := changes.get(key, old), Kernel):
                raise ValueError(f"{key} must be a Kernel, not {part!r}")
            plain = (
                changes.keys() & {name.split("__")[-1] for name in part.parameters} - self.parameters.keys()
            )
            own = [name for name in changes if name.startswith(f"{key}__")]
            used.update(plain, own)
            parts.append(
                part.with_parameters(**{k.removeprefix(f"{key}__"): changes[k] for k in [*plain, *own]})
            )
        self._check_names(changes, used)
        return self if all(map(operator.is_, parts, self.parts)) else type(self)(*parts)

    def with_theta(self, theta: ArrayLike) -> Self:
        rest, parts = np.asarray(theta), []
        for part in self.parts[:-1]:
            size = len(part.theta)
            parts.append(part.with_theta(rest[:size]))
            rest = rest[size:]
        return self._replace({"parts": (*parts, self.parts[-1].with_theta(rest))})


class Sum(_Composite):
    """A sum of kernels, as `+` builds it."""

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
    """A product of two kernels, as `*` builds it."""

    def _combine(self, value: Callable[[Kernel], Array]) -> Array:
        return value(self.parts[0]) * value(self.parts[1])

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        (left, by_left), (right, by_right) = (part.matrix_and_gradient(X, Z) for part in self.parts)
        return left * right, np.concatenate([by_left * right, by_right * left])

    def lag_gradient(self, tau: Array) -> Array:
        left, right = self.parts
        by_left, by_right = left.lag_gradient(tau), right.lag_gradient(tau)
        return np.concatenate([by_left * right.at_lags(tau), by_right * left.at_lags(tau)])

    def rescaled(self, amplitude: float = 1.0, distance: float = 1.0) -> Self:
        return type(self)(self.parts[0].rescaled(amplitude, distance), self.parts[1].rescaled(1.0, distance))

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in self.parts)
