"""What every model shares: scikit-learn's conventions, checks of the input, and centring."""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpenergyd.gp.kernels import Array, Kernel, SquaredExponential, as_points

Indices = NDArray[np.intp]


class ConvergenceError(ValueError):
    """A solver could not reach an answer that can be trusted."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


def checked_floats(name: str, values: ArrayLike) -> Array:
    """`values` as a float array. Raises ValueError, with `name`, unless all are finite numbers."""
    try:
        array = np.asarray(values)
        if array is not values and isinstance(values, np.ndarray) and np.ma.is_masked(values):
            raise TypeError("some are masked")
        if array.dtype != np.float64:
            if array.dtype.kind == "c":
                raise TypeError("they must be real, not complex")
            if array.dtype.kind in "mM":
                raise TypeError("a length would have no unit; use (t - t[0]) / np.timedelta64(1, 's')")
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None
    if np.count_nonzero(np.isfinite(array)) < array.size:
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise ValueError(f"{name} holds NaN or infinity, first in row {row}")
    return array


def checked_count(name: str, value: Any, least: int = 1) -> int:
    """The setting `name` as an int. Raises ValueError unless it is a whole number, `least` or more."""
    if not isinstance(value, Integral) or not least <= int(value) < 2**31:
        raise ValueError(f"{name} must be a whole number, at least {least} and below 2**31, not {value!r}")
    return int(value)


def spread(y: Array) -> float:
    """The root mean square of centred targets, or 1 where they are all zero: a unit for scales and noise."""
    return math.sqrt(float(y @ y) / len(y)) or 1.0


def extent(X: Array) -> Array:
    """The range of each input dimension, or 1 where it is constant: a unit for lengths."""
    ranges = np.ptp(X, axis=0)
    return np.where(ranges > 0, ranges, 1.0)


def median_step(times: Array, default: float = 1.0) -> float:
    """The median distance between distinct, sorted times, or `default` if they are all the same."""
    steps = times[1:] - times[:-1]
    steps = np.sort(steps[steps > 0])  # On short series, np.median takes several times as long.
    return float(steps[len(steps) // 2] + steps[(len(steps) - 1) // 2]) / 2 if len(steps) else default


@dataclass(eq=False, repr=False)
class Model(ABC):
    """A regressor. `noise` is a standard deviation; it and `kernel` are chosen from the data when None.

    They are where learning starts, or with `optimize=False` the values used. With `center=False` the prior
    mean is zero, not the mean of y. A subclass adds its own settings as dataclass fields.
    """

    kernel: Kernel | None = None
    noise: float | None = None
    _: KW_ONLY
    optimize: bool = True
    center: bool = True

    kernel_: Kernel = field(init=False)
    noise_: float = field(init=False)
    mean_: float = field(init=False)
    n_features_in_: int = field(init=False)

    @abstractmethod
    def _fit(self, X: Array, y: Array) -> None:
        """Set `kernel_` and `noise_` from checked (n, d) points and centred y. Copy X to keep it."""

    @abstractmethod
    def _predict(self, X: Array, with_variance: bool) -> tuple[Array, Array | None]:
        """The centred mean and, if asked, the variance of a new observation, noise included."""

    def _default_kernel(self, X: Array, y: Array) -> Kernel:
        lengths = extent(X) / 10
        return SquaredExponential(lengths if len(lengths) > 1 else lengths[0], spread(y))

    def _start(self, X: Array, y: Array) -> tuple[Kernel, float]:
        """The kernel and noise that were given, or defaults that suit the data."""
        kernel = self._default_kernel(X, y) if self.kernel is None else self.kernel
        return kernel, 0.3 * spread(y) if self.noise is None else float(self.noise)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from points X, of shape (n,) or (n, d), and their targets y."""
        self.__dict__.pop("n_features_in_", None)  # A fit that fails leaves no half-fitted model.
        if not (self.kernel is None or isinstance(self.kernel, Kernel)):
            raise ValueError(f"kernel must be a Kernel, such as SquaredExponential(), not {self.kernel!r}")
        if not (self.noise is None or 0 < self.noise < math.inf):
            raise ValueError(f"noise must be a positive, finite standard deviation, not {self.noise!r}")
        points, targets = as_points(checked_floats("X", X)), checked_floats("y", y)
        if targets.shape[1:] not in ((), (1,)):
            raise ValueError(f"y must hold one value a point, not shape {targets.shape}")
        if len(points) != targets.size:
            raise ValueError(f"X and y differ in length: {len(points)} points and {targets.size} values")
        if not points.size:
            raise ValueError("X is empty: there is nothing to learn from")
        # Averaging offsets from the first value makes a constant series centre to exactly zero.
        first = float(targets.flat[0]) if self.center else 0.0
        centred = targets.reshape(-1) - first
        shift = float(np.add.reduce(centred)) / len(centred) if self.center else 0.0
        centred -= shift
        self.mean_ = first + shift
        self._fit(points, centred)
        self.n_features_in_ = points.shape[1]
        return self

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...
    @overload
    def predict(self, X: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The mean at X and, if asked, the standard deviation of a new observation there."""
        if "n_features_in_" not in self.__dict__:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        points = as_points(checked_floats("X", X))
        if not points.size:
            raise ValueError("X is empty: there is nothing to predict")
        if points.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {points.shape[1]} dimensions, but the model was fitted on {self.n_features_in_}"
            )
        mean, variance = self._predict(points, return_std)
        if return_std and variance is not None:
            return mean + self.mean_, np.sqrt(variance)
        return mean + self.mean_

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """R², the share of y's variance that the predictions explain."""
        mean, targets = self.predict(X), checked_floats("y", y).reshape(-1)
        if len(mean) != len(targets):
            raise ValueError(f"X and y differ in length: {len(mean)} points and {len(targets)} values")
        error, variance = float(np.mean((targets - mean) ** 2)), float(targets.var())
        return 1 - error / variance if variance else float(error == 0)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments. They take effect at the next `fit`."""
        known = self.get_params()
        if unknown := sorted(params.keys() - known.keys()):
            raise ValueError(
                f"{type(self).__name__} has no parameter {unknown[0]}; it has {', '.join(known)}"
            )
        self.__dict__.update(params)
        return self

    def __getstate__(self) -> dict[str, Any]:
        # An executor or a progress bar does not outlive its process, and a fitted model should.
        return self.__dict__ | dict.fromkeys(self.__dict__.keys() & {"executor", "progress"})

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        given = (f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(defaults[k].default))
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own clone copies each argument, and an executor cannot be copied.
        return type(self)(**self.get_params())

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags  # Only scikit-learn calls this.

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())
