"""What every model shares: scikit-learn's conventions, checks of the input, and centring."""

from __future__ import annotations

import inspect
import math
import sys
import warnings
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpenergyd.gp.kernels import Array, Kernel, SquaredExponential, as_points

if TYPE_CHECKING:
    from gpenergyd.gp.doubt import Doubt

Indices = NDArray[np.intp]

_POINTS_PER_PARAMETER = 15  # from here on, taking the learned values as known costs a band a few percent
_MOST_FEW = 300  # on more points, allowing for it would take many times as long as the fit


class ConvergenceError(ValueError):
    """A solver could not reach an answer that can be trusted."""


class NotFittedError(ValueError, AttributeError):
    """A model was used before `fit`."""


class DataConversionWarning(UserWarning):
    """The input had to be reshaped."""


class _NotNumbersError(ValueError, TypeError):
    """An array holds something other than real numbers."""


def _shared_with_sklearn(kind: type[Exception]) -> Any:
    """The class or, where scikit-learn is loaded, one that is also scikit-learn's of that name."""
    if "sklearn" not in sys.modules:
        return kind
    from gpenergyd.gp import sklearn_errors

    return getattr(sklearn_errors, kind.__name__)


def checked_floats(name: str, values: ArrayLike) -> Array:
    """`values` as a float array. Raises ValueError, with `name`, unless all are finite numbers."""
    try:
        array = np.asarray(values)
        if array is not values and isinstance(values, np.ndarray) and np.ma.is_masked(values):
            raise TypeError("some are masked")
        if array.dtype != np.float64:
            if hasattr(values, "toarray"):
                raise TypeError("it is sparse, so call its toarray()")
            if array.dtype.kind == "c":
                raise TypeError("they must be real, not complex. Complex data not supported")
            if array.dtype.kind in "mM":
                raise TypeError("a length would have no unit; use (t - t[0]) / np.timedelta64(1, 's')")
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise _NotNumbersError(f"{name} must be an array of numbers: {error}") from None
    if np.count_nonzero(np.isfinite(array)) < array.size:
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise ValueError(f"{name} holds NaN or infinity, first in row {row}")
    return array


def checked_count(name: str, value: Any, least: int = 1) -> int:
    """The setting `name` as an int. Raises ValueError unless it is a whole number, `least` or more."""
    if not isinstance(value, Integral) or not least <= int(value) < 2**31:
        raise ValueError(f"{name} must be a whole number, at least {least} and below 2**31, not {value!r}")
    return int(value)


def _checked_targets(y: ArrayLike | None, count: int) -> Array:
    if y is None:
        raise ValueError("a regressor requires y to be passed, but the target y is None")
    targets = checked_floats("y", y)
    if targets.shape[1:] not in ((), (1,)):
        raise ValueError(f"y must hold one value a point, not shape {targets.shape}")
    if targets.size != count:
        raise ValueError(f"X and y differ in length: {count} points and {targets.size} values")
    if targets.ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected: pass y.ravel()"
        warnings.warn(message, _shared_with_sklearn(DataConversionWarning), stacklevel=3)
    return targets.reshape(-1)


def _column_names(X: object) -> list[str] | None:
    """The names of a data frame's columns, unless they are only numbered."""
    names = list(getattr(X, "columns", ()))
    return list(map(str, names)) if any(isinstance(name, str | tuple) for name in names) else None


def spread(y: Array) -> float:
    """The root mean square of centred targets, or 1 where they are all zero: a unit for scales and noise."""
    return math.sqrt(float(y @ y) / len(y)) or 1.0


def tail_factor(y: Array) -> float:
    """What a kernel gains by chance on these centred targets, as a multiple of its gain on Gaussian noise.

    A short kernel gains by fitting the calm stretches between outliers. The kurtosis says how much.
    """
    return max(1.0, (float(np.mean(np.square(y / spread(y)) ** 2)) - 1) / 2)


def extent(X: Array) -> Array:
    """The range of each input dimension, or 1 where it is constant: a unit for lengths."""
    ranges = np.ptp(X, axis=0)
    return np.where(ranges > 0, ranges, 1.0)


def median_step(times: Array, default: float = 1.0) -> float:
    """The median distance between distinct, sorted times, or `default` if they are all the same."""
    steps = times[1:] - times[:-1]
    steps = np.sort(steps[steps > 0])  # On short series, np.median takes several times as long.
    return float(steps[len(steps) // 2] + steps[(len(steps) - 1) // 2]) / 2 if len(steps) else default


class FewPoints:
    """Keeps a small data set until a band is asked for, since a mean needs no `Doubt`."""

    def __init__(self, kernel: Kernel, learned: tuple[Kernel, float], X: Array, y: Array) -> None:
        self._arguments = kernel, learned, X.copy(), y.copy()

    @cached_property
    def doubt(self) -> Doubt:
        from gpenergyd.gp.doubt import Doubt

        return Doubt(*self._arguments)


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
    feature_names_in_: NDArray[np.object_] = field(init=False)
    """The names of X's columns, if it had any."""
    _few: FewPoints | None = field(init=False, default=None)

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
        if self.center or self.optimize:
            kernel = kernel.centred_on(X)
        return kernel, 0.3 * spread(y) if self.noise is None else float(self.noise)

    def _few_points(self, X: Array, y: Array) -> FewPoints | None:
        """The data, if the kernel and the noise were learned from too few points to be taken as known."""
        few = 1 < len(y) < min(_POINTS_PER_PARAMETER * (X.shape[1] + 2), _MOST_FEW)
        if not (few and self.optimize and y.any()):
            return None
        # The many parameters of a subclass's default would make the band wider than it needs to be.
        form = Model._default_kernel(self, X, y) if self.kernel is None else self.kernel.centred_on(X)
        return FewPoints(form, (self.kernel_, self.noise_), X, y)

    def _take_in(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """Set `mean_`, and return the checked points and centred targets for `_fit`."""
        points = as_points(checked_floats("X", X))
        if not points.size:
            missing = "feature" if len(points) else "point"
            raise ValueError(
                f"X is empty: it has 0 {missing}(s) (shape={points.shape}) while a minimum of 1 is required."
            )
        targets = _checked_targets(y, len(points))
        # Averaging offsets from the first value makes a constant series centre to exactly zero.
        first = float(targets[0]) if self.center else 0.0
        centred = targets - first
        shift = float(np.add.reduce(centred)) / len(centred) if self.center else 0.0
        centred -= shift
        self.mean_ = first + shift
        return points, centred

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from points X, of shape (n,) or (n, d), and their targets y."""
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)  # A fit that fails leaves no half-fitted model.
        if not (self.kernel is None or isinstance(self.kernel, Kernel)):
            raise ValueError(f"kernel must be a Kernel, such as SquaredExponential(), not {self.kernel!r}")
        noise = np.asarray(self.noise)[()] if isinstance(self.noise, np.ndarray) else self.noise
        if not (noise is None or (isinstance(noise, Real) and 0 < float(noise) < math.inf)):
            raise ValueError(
                f"noise must be a positive, finite standard deviation, one number for all points, "
                f"not {noise!r:.40}"
            )
        points, centred = self._take_in(X, y)
        self._fit(points, centred)
        self._few = self._few_points(points, centred)
        self.n_features_in_ = points.shape[1]
        if names := _column_names(X):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    @overload
    def predict(self, X: ArrayLike, return_std: Literal[False] = False) -> Array: ...
    @overload
    def predict(self, X: ArrayLike, return_std: Literal[True]) -> tuple[Array, Array]: ...
    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The mean at X and, if asked, the standard deviation of a new observation there."""
        points = self._checked_queries(X)
        with np.errstate(over="ignore"):  # A distance that overflows is as good as an infinite one.
            mean, variance = self._predict(points, return_std and not self._few)
            if return_std and self._few:
                variance = self._few.doubt.squared_error(points, mean)
        if return_std and variance is not None:
            return mean + self.mean_, np.sqrt(variance)
        return mean + self.mean_

    def _checked_queries(self, X: ArrayLike) -> Array:
        """X as points, if it has the columns that the model was fitted on."""
        name = type(self).__name__
        if not self.__sklearn_is_fitted__():
            raise _shared_with_sklearn(NotFittedError)(f"this {name} is not fitted yet: call fit first")
        if (given := _column_names(X)) and given != (
            known := list(getattr(self, "feature_names_in_", given))
        ):
            raise ValueError(f"X has the columns {given}, but {name} was fitted on {known}, in that order")
        points = as_points(checked_floats("X", X))
        if not points.size:
            raise ValueError("X is empty: there is nothing to predict")
        if points.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {points.shape[1]} features, but {name} is expecting {self.n_features_in_} features "
                f"as input: it was fitted on {self.n_features_in_}. Reshape your data to a row for each point"
            )
        return points

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """R², the share of y's variance that the predictions explain."""
        mean = self.predict(X)
        targets = _checked_targets(y, len(mean))
        error, variance = float(np.mean((targets - mean) ** 2)), float(targets.var())
        return 1 - error / variance if variance else float(error == 0)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments and, if `deep`, the kernel's, such as `kernel__length`."""
        params = {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}
        if deep and isinstance(self.kernel, Kernel):
            params |= {f"kernel__{name}": value for name, value in self.kernel.parameters.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Change what `get_params` lists. It takes effect at the next `fit`."""
        nested = [name for name in params if name.startswith("kernel__")]
        if changes := {name.removeprefix("kernel__"): params.pop(name) for name in nested}:
            if not isinstance(kernel := params.get("kernel", self.kernel), Kernel):
                raise ValueError(f"{nested[0]} needs a kernel, such as SquaredExponential(), not {kernel!r}")
            params["kernel"] = kernel.with_parameters(**changes)
        known = self.get_params(deep=False)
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
        given = (
            f"{k}={v!r}"
            for k, v in self.get_params(deep=False).items()
            if repr(v) != repr(defaults[k].default)
        )
        return f"{type(self).__name__}({', '.join(given)})"

    def __sklearn_clone__(self) -> Self:
        # scikit-learn's own clone copies each argument, and an executor cannot be copied.
        return type(self)(**self.get_params(deep=False))

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags, Tags, TargetTags  # Only scikit-learn calls this.

        return Tags("regressor", TargetTags(required=True), regressor_tags=RegressorTags())
