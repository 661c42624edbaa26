"""The seasonal, distributed Gaussian process of Xu, Yin, Xu, Lin and Cui (IEEE JSAC 37(6), 2019)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gpenergyd.gp import fusion, likelihood
from gpenergyd.gp.exact import MAX_POINTS
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import Indices, Model, checked_count, checked_floats, spread
from gpenergyd.gp.seasonal import admm, seasons
from gpenergyd.gp.seasonal.admm import Problem
from gpenergyd.gp.seasonal.experts import Expert, expert_size, make_expert, split_rows
from gpenergyd.gp.workers import AnyExecutor, Workers

_SOLVERS = {"proximal": admm.proximal, "exact": admm.exact}
_FUSIONS = ("variance", "mirror", "softmax", "rbcm")
_UNUSUAL_PERIOD_PENALTY = 3.0  # the deviance by which measured periods must beat a day or a whole number
_TEMPERATURE = 0.25  # an expert whose variance is this share above the least has 1/e of the weight
_ROUGH_TOLERANCE = 0.05  # in deviance, for the default kernel: a smaller gain does not show in a forecast
_FINE_TOLERANCE = 1e-7  # in deviance, for the caller's kernel, whose values should match ExactGP's
_ROUGH_POINTS = 1000  # beyond these the rough tolerance grows with the series, as the deviance does
_MAX_GROWTH = 20  # the factor by which a scale of the default kernel may grow from its start
_MIN_NOISE = 1e-3  # under the default kernel, as a share of y's spread
_ROUNDING = 1e-6  # the least learned noise, as a share of the prior standard deviation
_HELD_OUT = 10  # the latest points, on which mirror descent and softmax judge the experts
_ENTRIES = 2**22  # the experts' predictions that are held at once: 32 MB of means


@dataclass(eq=False, repr=False, kw_only=True)
class DistributedGP(Model):
    """Experts that each hold a block of a time series, agree on one kernel by ADMM, and fuse their forecasts.

    Without a `kernel` it builds a seasonal one, for `periods` or for those that it finds, and works on a log
    scale where that suits the series. `overlap` is how many of the latest points every expert also holds.
    """

    experts: int | None = None
    admm: Literal["proximal", "exact"] = "proximal"
    fusion: Literal["variance", "mirror", "softmax", "rbcm"] = "variance"
    overlap: int = 96
    periods: Sequence[float] | None = None
    log: bool | None = None
    max_iter: int = 500
    executor: AnyExecutor = None

    periods_: tuple[float, ...] = field(init=False)
    log_: bool = field(init=False)
    """Whether `kernel_` and `noise_` describe the logarithm of y. Predictions are always of y itself."""
    blocks_: list[Indices] = field(init=False)
    """The rows of X that each expert learned from."""
    weights_: Array | None = field(init=False)
    """Each expert's weight, under mirror descent and softmax."""
    n_iter_: int = field(init=False)

    def _fit(self, X: Array, y: Array) -> None:
        self._check_settings(X)
        order = np.argsort(X[:, 0], kind="stable")
        self._X, self._y = X, y = X[order], self._on_model_scale(y[order])
        choices = self._period_choices()
        self.periods_ = choices[0]
        self._divide(order, span=3 * max(max(periods, default=0.0) for periods in choices))
        self.periods_ = self._best_periods(choices)
        kernel, noise = self._start(X, y)
        self.kernel_, self.noise_, self.n_iter_ = kernel, noise, 0
        if self.optimize:
            answers = [_SOLVERS[self.admm](self._workers, each) for each in self._problems(kernel, noise)]
            fits = [_with_noise_floor(*likelihood.unpack(kernel, theta), X) for theta, _ in answers]
            self.kernel_, self.noise_ = (
                min(fits, key=lambda fit: self._deviance(*fit)) if fits[1:] else fits[0]
            )
            self.n_iter_ = sum(rounds for _, rounds in answers)
        self.weights_ = self._held_out_weights() if self.fusion in ("mirror", "softmax") else None

    def __getstate__(self) -> dict[str, Any]:
        in_process = {"_workers": Workers(self._experts)} if hasattr(self, "_workers") else {}
        return super().__getstate__() | in_process

    def _check_settings(self, X: Array) -> None:
        for name, allowed in (("admm", tuple(_SOLVERS)), ("fusion", _FUSIONS)):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}")
        experts = 1 if self.experts is None else checked_count("experts", self.experts)
        checked_count("overlap", self.overlap, least=0)
        checked_count("max_iter", self.max_iter)
        if experts > len(X):
            raise ValueError(f"{experts} experts cannot share {len(X)} points")
        if self.periods is not None:
            if self.kernel is not None:
                raise ValueError("give a kernel or periods, not both")
            if (periods := checked_floats("periods", self.periods)).ndim != 1 or np.any(periods <= 0):
                raise ValueError(f"periods must be positive numbers, such as [24, 168], not {self.periods!r}")
        if self.kernel is None and X.shape[1] != 1:
            raise ValueError(
                f"the default kernel is for times, but X has {X.shape[1]} dimensions: give a kernel"
            )

    def _on_model_scale(self, centred: Array) -> Array:
        y = centred + self.mean_
        unspecified = self.kernel is None and self.noise is None and self.center
        self.log_ = unspecified and seasons.is_multiplicative(y) if self.log is None else self.log
        if not self.log_:
            return centred
        if not y.min() > 1e-12 * abs(self.mean_):
            raise ValueError("log=True needs every y to be positive")
        logs = np.log(y)
        self._level = float(logs.mean()) if self.center else 0.0
        return logs - self._level

    def _period_choices(self) -> list[tuple[float, ...]]:
        if self.periods is not None:
            return [tuple(sorted(set(map(float, self.periods))))]
        return seasons.likely_periods(self._X[:, 0], self._y) if self.kernel is None else [()]

    def _best_periods(self, choices: list[tuple[float, ...]]) -> tuple[float, ...]:
        if len(choices) == 1:
            return choices[0]
        times, unit = self._X[:, 0], spread(self._y)
        noise = seasons.likely_noise(self._y)
        costs = [self._deviance(seasons.seasonal_kernel(periods, times, unit), noise) for periods in choices]
        return choices[int(np.argmin(costs + _UNUSUAL_PERIOD_PENALTY * np.minimum(np.arange(len(costs)), 2)))]

    def _divide(self, order: Indices, span: float) -> None:
        X, y = self._X, self._y
        kernel, _ = self._start(X, y)
        experts = self.experts or math.ceil(len(y) / expert_size(X, kernel))
        rows = split_rows(X[:, 0], experts, span)
        self.blocks_ = [order[part] for part in rows]
        if self.overlap and np.any(np.diff(rows[-1]) > 1):
            # Interleaved experts never see neighbouring points, so one more learns from the latest.
            rows.append(np.arange(len(y))[-self.overlap :])
        self._experts = [make_expert(X[part], y[part], kernel, part) for part in rows]
        if (most := max(expert.dense_points for expert in self._experts)) > MAX_POINTS:
            raise ValueError(f"an expert would hold a dense matrix of {most:,} points: use more experts")
        self._workers = Workers(self._experts, self.executor)

    def _default_kernel(self, X: Array, y: Array) -> Kernel:
        return seasons.seasonal_kernel(self.periods_, X[:, 0], spread(y))

    def _problems(self, kernel: Kernel, noise: float) -> list[Problem]:
        """The ADMM problems to solve, one for each starting point.

        The default kernel has more parameters than a short series can settle, so each has a log-normal prior
        around its start, and rough convergence is enough. The caller's gets plain maximum likelihood.
        """
        unit, no_prior = spread(self._y), np.zeros((len(kernel.theta) + 1,) * 2)
        if self.kernel is None:
            start, bounds = likelihood.start_and_bounds(
                kernel, self.noise or seasons.likely_noise(self._y), unit
            )
            # Data without noise, such as a counter's, would otherwise drive the matrix to singularity.
            scales = np.equal([*kernel.names, "noise"], "scale")
            bounds[1, scales] = start[scales] + math.log(_MAX_GROWTH)
            bounds[0, -1] = min(start[-1], math.log(_MIN_NOISE * unit))
            prior = np.eye(len(start)) / len(self._workers)
            tolerance = _ROUGH_TOLERANCE * max(1, len(self._y) / _ROUGH_POINTS)
            return [Problem(kernel, start, bounds, prior, tolerance, self.max_iter)]
        kernel, noise = likelihood.best_start(self._deviance, kernel, noise, self._X, unit)
        start, bounds = likelihood.start_and_bounds(kernel, noise, unit)
        # Terms compete to explain the same variation, and one that starts too smooth for it tends to die out.
        rougher = start - math.log(4) * np.equal([*kernel.names, "noise"], "length")
        starts = [start, rougher] if len(kernel.terms) > 1 else [start]
        return [Problem(kernel, each, bounds, no_prior, _FINE_TOLERANCE, self.max_iter) for each in starts]

    def _deviance(self, kernel: Kernel, noise: float) -> float:
        return sum(self._workers.map(_deviance, kernel, noise))

    def _expert_predictions(self, X: Array, known: int) -> tuple[Array, Array]:
        """Each expert's means and latent variances, from its part of the first `known` points."""
        shared = np.arange(max(0, known - self.overlap) if len(self._workers) > 1 else known, known)
        latest = Expert(self._X[shared], self._y[shared], shared)
        answers = self._workers.map(_predict, self.kernel_, self.noise_, X, known - len(shared), latest)
        means, variances = np.swapaxes(answers[: len(self.blocks_)], 0, 1)
        return means, variances

    def _held_out_weights(self) -> Array:
        known = len(self._y) - min(_HELD_OUT, max(1, len(self.blocks_[-1]) // 2))
        means, latent = self._expert_predictions(self._X[known:], known)
        if self.fusion == "mirror":
            return fusion.mirror_descent_weights(means, latent + self.noise_**2, self._y[known:])
        errors = np.sqrt(np.mean((means - self._y[known:]) ** 2, axis=1))
        # The best expert's error as the temperature frees the weights from y's unit.
        return fusion.softmax_weights(errors, errors.min() or 1.0)

    def _fuse(self, X: Array) -> tuple[Array, Array]:
        means, latent = self._expert_predictions(X, len(self._y))
        noise = self.noise_**2
        if len(means) == 1:
            return means[0], latent[0] + noise
        if self.fusion == "rbcm":
            prior = self.kernel_.diagonal(X)
            mean, variance = fusion.robust_committee(means, np.maximum(latent, 1e-15 * prior), prior)
            return mean, variance + noise
        variances = latent + noise
        weights = self.weights_
        if weights is None:
            weights = fusion.softmax_weights(variances, _TEMPERATURE * variances.min(axis=0))
        return fusion.product_of_experts(means, variances, weights)

    def _predict(self, X: Array, with_variance: bool) -> tuple[Array, Array]:
        if not self._workers.usable:
            self._workers = Workers(self._experts)
        parts = np.array_split(X, min(len(X), len(X) * len(self._workers) // _ENTRIES + 1))
        mean, variance = np.hstack([self._fuse(part) for part in parts])
        if self.log_:
            mean, variance = seasons.from_logarithms(self._level + mean, variance)
            mean -= self.mean_
        if not np.isfinite([mean, variance]).all():
            raise ValueError("the predictions overflow: rescale X or y")
        return mean, variance


def _with_noise_floor(kernel: Kernel, noise: float, X: Array) -> tuple[Kernel, float]:
    """Raise the noise clear of rounding errors.

    On data without noise, learning ends where a matrix only just factors, and predicting enlarges it.
    """
    return kernel, max(noise, _ROUNDING * math.sqrt(kernel.diagonal(X[[0, -1]]).max()))


def _deviance(expert: Expert, kernel: Kernel, noise: float) -> float:
    return expert.deviance(kernel, noise)


def _predict(
    expert: Expert, kernel: Kernel, noise: float, X: Array, own_end: int, latest: Expert
) -> tuple[Array, Array]:
    return expert.before(own_end, kernel).predict(kernel, noise, X, latest)
