"""The seasonal, distributed Gaussian process of Xu, Yin, Xu, Lin and Cui (IEEE JSAC 37(6), 2019)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy.special import stdtrit

from gpenergyd.gp import fusion
from gpenergyd.gp.exact import MAX_POINTS
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.model import FewPoints, Indices, Model, checked_count, checked_floats, median_step, spread
from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.gp.seasonal import admm, seasons
from gpenergyd.gp.seasonal.baseline import Baseline, from_logarithms, logarithms
from gpenergyd.gp.seasonal.consensus import Consensus, Fit
from gpenergyd.gp.seasonal.experts import Expert, expert_size, make_expert, split_rows
from gpenergyd.gp.workers import AnyExecutor, Workers

_SOLVERS = {"proximal": admm.proximal, "exact": admm.exact}
_FUSIONS = ("variance", "mirror", "softmax", "rbcm")
_TEMPERATURE = 0.25  # an expert whose variance is this share above the least has 1/e of the weight
# How far a series strays in a time h is known from only span/h stretches. Student's t with as many degrees
# of freedom needs about 1 + 4·h/span times the variance.
_DOUBT = 4.0
_FEW = 30  # fewer points of a random walk often pass for noise, or for noise about a line
_HELD_OUT = 10  # the latest points, on which mirror descent and softmax judge the experts
_ENTRIES = 2**22  # the experts' predictions that are held at once: 32 MB of means


@dataclass(eq=False, repr=False, kw_only=True)
class DistributedGP(Model):
    """Experts that each hold a block of a time series, agree on one kernel by ADMM, and fuse their forecasts.

    Without a `kernel` it builds a seasonal one, for `periods` or for those that it finds. It then first takes
    out outliers, level shifts and a steep trend, on a log scale where that suits the series. `overlap` is how
    many of the latest points every expert also holds.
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
    outliers_: Indices = field(init=False)
    """The rows of X that were set aside."""
    blocks_: list[Indices] = field(init=False)
    """The rows of X that each expert learned from."""
    weights_: Array | None = field(init=False)
    """Each expert's weight, under mirror descent and softmax."""
    n_iter_: int = field(init=False)
    _baseline: Baseline | None = field(init=False)
    _level: float = field(init=False)

    def _fit(self, X: Array, y: Array) -> None:
        self._check_settings(X)
        order = np.argsort(X[:, 0], kind="stable")
        kept = self._take_out_baseline(X[order], y[order] + self.mean_)
        self.outliers_ = np.sort(np.delete(order, kept))
        self._unit = self._baseline.unit if self._baseline else spread(self._y)
        choices = self._period_choices()
        self._divide(order[kept], span=3 * max(max(periods, default=0.0) for periods in choices))
        consensus = Consensus(self._workers, self._X, self._y, self._unit, _SOLVERS[self.admm], self.max_iter)
        self.periods_ = consensus.likeliest(choices, self._start_with)
        fit = self._start_with(self.periods_)
        if self.optimize and len(self._y) > 1:
            fit = consensus.given(*fit) if self.kernel else consensus.seasonal(*fit)
            if self.periods is None:
                self.periods_, fit = consensus.confirmed(self.periods_, choices[0], fit, self._start_with)
        (self.kernel_, self.noise_), self.n_iter_ = fit, consensus.rounds
        self.weights_ = self._held_out_weights() if self.fusion in ("mirror", "softmax") else None

    def _few_points(self, X: Array, y: Array) -> FewPoints | None:
        # After a trend or a logarithm, the kernel no longer describes y. `_restored` widens that band.
        return None if self.log_ or self.kernel is None else super()._few_points(X, y)

    def __getstate__(self) -> dict[str, Any]:
        in_process = {"_workers": Workers(self._experts)} if hasattr(self, "_workers") else {}
        return super().__getstate__() | in_process

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_blocks" in state:  # as the first release pickled it
            self._experts = [make_expert(b.X, b.y, self.kernel_, b.rows) for b in vars(self).pop("_blocks")]
            self._workers, self._baseline = Workers(self._experts), None
            self._level = self._level if self.log_ else self.mean_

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

    def _take_out_baseline(self, X: Array, y: Array) -> Indices:
        """Keep the points and targets that the experts are to share, and return their rows."""
        if self.kernel is None and self.center and len(y) > 1:
            self._baseline = baseline = Baseline(
                X[:, 0], y, self.log if self.noise is None else bool(self.log)
            )
            self.log_, self._X, self._y = baseline.log, X[baseline.kept], baseline.residuals
            return baseline.kept
        self._baseline, self.log_ = None, bool(self.log)
        y = logarithms(y) if self.log_ else y
        self._level = self.center * float(y.mean()) if self.log_ else self.mean_
        self._X, self._y = X, y - self._level
        return np.arange(len(y))

    def _period_choices(self) -> list[tuple[float, ...]]:
        if self.periods is not None:
            return [tuple(sorted(set(map(float, self.periods))))]
        if self.kernel is not None or not self._y.any():
            return [()]
        return seasons.likely_periods(self._X[:, 0], self._y)

    def _start_with(self, periods: seasons.Periods) -> Fit:
        if self.kernel:
            return Fit(*self._start(self._X, self._y))
        unit, trends = self._unit, bool(self._baseline and self._baseline.trend.rate is not None)
        kernel = seasons.seasonal_kernel(periods, self._X[:, 0], unit, trends)
        return Fit(kernel, float(self.noise or seasons.likely_noise(self._y, unit)))

    def _divide(self, order: Indices, span: float) -> None:
        X, y = self._X, self._y
        kernel = self._start_with(()).kernel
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
        if self._baseline:
            mean, variance = self._restored(self._baseline, X[:, 0], mean, variance)
        else:
            mean += self._level
            mean, variance = from_logarithms(mean, variance) if self.log_ else (mean, variance)
        if not np.isfinite([mean, variance]).all():
            raise ValueError("the predictions overflow: predict less far ahead, or rescale X or y")
        return mean - self.mean_, variance

    def _restored(
        self, baseline: Baseline, times: Array, mean: Array, variance: Array
    ) -> tuple[Array, Array]:
        """Put the baseline back, and allow for what was estimated from a series of limited length."""
        first, last = self._X[[0, -1], 0]
        distance = np.abs(times - np.clip(times, first, last))
        beyond = np.minimum(distance / (last - first or np.inf), 1)
        noise, trend = self.noise_**2, baseline.trend
        latent = variance - noise + noise * trend.leverage(times)
        if len(self._y) < _FEW and not self.periods_:
            latent = np.maximum(
                latent, _walk_variance(self._y, trend.freedom) * distance / median_step(self._X[:, 0])
            )
        widening = (noise + (1 + _DOUBT * beyond) * latent) / variance
        mean, variance = baseline.restore(times, mean, variance)
        return mean, variance * widening * (stdtrit(trend.freedom, 0.975) / BAND_SDS) ** 2


def _walk_variance(y: Array, freedom: int) -> float:
    """The variance of a step of centred y, times the probability that y is a random walk and not noise."""
    squares, steps = float(y @ y), float(np.diff(y) @ np.diff(y))
    return steps / freedom / (1 + (steps / squares) ** (freedom / 2) / math.sqrt(len(y))) if squares else 0.0


def _predict(
    expert: Expert, kernel: Kernel, noise: float, X: Array, own_end: int, latest: Expert
) -> tuple[Array, Array]:
    return expert.before(own_end, kernel).predict(kernel, noise, X, latest)
