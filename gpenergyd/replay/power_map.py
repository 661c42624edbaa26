"""The power map: watts regressed on demand and awake CPUs. No decision depends on it.

In this module a point is (demand, awake CPUs), both as shares of the machine's CPUs.
"""

import math
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from gpenergyd.gp import likelihood
from gpenergyd.gp.exact import Posterior
from gpenergyd.gp.kernels import Array, Kernel, Matern
from gpenergyd.gp.local.partition import by_label
from gpenergyd.gp.model import Indices, extent, median_step, spread
from gpenergyd.gp.newton import Expansion
from gpenergyd.gp.scores import BAND_SDS
from gpenergyd.gp.thinning import thin
from gpenergyd.gp.workers import one_blas_thread
from gpenergyd.model.errors import InputError
from gpenergyd.model.power import EnergyEstimate, Kwh, PowerSamples

MIN_SAMPLES = 10  # two for each fold of the jackknife
NEAR = 0.075
"""The map has data at a point if a sample is within this share of the machine, along both axes."""

_LEARNED_FROM = 400  # samples: learning factors their matrix at each of its steps
_CONDITIONED_ON = 1200  # samples: their matrix is factored only once, and once for each fold
_FOLDS = 5  # consecutive blocks of the jackknife: few, so that each outlasts a change of temperature or work
_T_95 = 2.571  # Student's t for as many degrees of freedom as folds
_BINS = 48  # along each axis: so fine that power hardly varies within a bin
_GAP_STEPS = 10  # in median steps; a longer one is a gap in the recording


def _bins(points: Array) -> Indices:
    cells = np.rint(points * _BINS).astype(np.intp)
    bins: Indices = cells[:, 0] * (cells[:, 1].max() + 1) + cells[:, 1]
    return bins


def _subset(points: Array, most: int) -> Indices:
    """Rows in time order, chosen at random within each bin so that they span the whole recording."""
    shuffled = np.random.default_rng(0).permutation(len(points))
    return np.sort(shuffled[thin(_bins(points)[shuffled], most)])


def _pooled(points: Array, seconds: Array) -> tuple[Array, Array]:
    """The centre of each bin that is visited, and the time spent there."""
    bins = np.unique(_bins(points), return_inverse=True)[1]
    totals = np.bincount(bins, seconds).astype(np.float64)
    return np.column_stack([np.bincount(bins, seconds * along) / totals for along in points.T]), totals


def _learn(points: Array, watts: Array) -> tuple[Kernel, float]:
    """The kernel, which is a broad trend plus the detail around it, and the noise.

    The trend is not learned: samples of an idle machine would teach it that load costs nothing, and the map
    would then be sure of points that it has never seen.
    """
    trend = Matern(2.5, length=2.0, scale=4 * float(watts.max()))
    y, fixed = watts - watts.mean(), len(trend.theta)

    def objective(detail: Kernel, noise: float) -> Expansion:
        whole = likelihood.expand(trend + detail, noise, points, y)
        return Expansion(whole.value, whole.gradient[fixed:], whole.curvature[fixed:, fixed:])

    unit = max(spread(y), 0.01 * float(watts.max()))
    learn = partial(likelihood.learn, objective, count=len(y), spread=unit, max_iter=30, tolerance=1e-5)
    detail, noise = learn(Matern(1.5, extent(points) / 2, unit / 2), unit / 4)
    return trend + detail, noise


class PowerMap:
    """A Gaussian process over a machine's meter samples. Arguments and results are in CPUs and watts."""

    def __init__(self, samples: PowerSamples) -> None:
        table = np.array([samples.demand, samples.awake, samples.watts], dtype=np.float64).T
        table = table[np.isfinite(table).all(axis=1) & (table[:, 2] > 0)]
        if len(table) < MIN_SAMPLES:
            raise InputError(f"a power map needs at least {MIN_SAMPLES} power samples, not {len(table)}")
        self.cpus, self.count, self._residency = samples.cpus, len(table), samples.residency
        points, watts = np.clip(table[:, :2] / self.cpus, 0, 1), table[:, 2]
        few, kept = _subset(points, _LEARNED_FROM), _subset(points, _CONDITIONED_ON)
        self._points, self._level = points[kept], float(watts.mean())
        self._y = watts[kept] - self._level
        with one_blas_thread():
            self._kernel, self._noise = _learn(points[few], watts[few])
            self._posterior = Posterior(self._kernel, self._noise, self._points, self._y)
        self._tree = KDTree(self._points)

    def _at(self, demand: Array, awake: Array) -> Array:
        return np.column_stack([demand, awake]) / self.cpus

    def watts(self, demand: Array, awake: Array) -> tuple[Array, Array]:
        """The mean power, and the standard deviation of that mean."""
        with one_blas_thread():
            mean, variance = self._posterior.predict(self._at(demand, awake))
        return mean + self._level, np.sqrt(variance)

    def has_data(self, demand: Array, awake: Array) -> Array:
        near: Array = self._tree.query(self._at(demand, awake), p=np.inf)[0] <= NEAR
        return near

    def _awake_unparked(self, demand: Array) -> Array:
        """The awake CPUs at each demand without parking: all, unless the samples count idle as asleep."""
        if not self._residency:
            return np.full(len(demand), float(self.cpus))
        bins = by_label(np.rint(self._points[:, 0] * _BINS).astype(np.intp))
        usual = self.cpus * np.array([self._points[rows].mean(axis=0) for rows in bins.values()])
        awake: Array = np.maximum(demand, np.interp(demand, usual[:, 0], usual[:, 1]))
        return awake

    def estimate(self, times: Array, demand: Array, active: Array) -> EnergyEstimate:
        """The energy of a replay, with every CPU active and with only `active`. Rows with NaN are skipped."""
        steps = np.diff(times)
        usual = median_step(times, default=math.nan)
        seconds = np.append(usual, np.where(steps > _GAP_STEPS * usual, usual, steps))
        known = np.isfinite(seconds + demand + active)
        if not known.any():
            raise InputError("the trace is too short to estimate its energy")
        seconds, demand, active = seconds[known], demand[known], active[known]
        unparked = self._awake_unparked(demand)
        parked = np.minimum(unparked, active)
        covered = np.logical_and(self.has_data(demand, unparked), self.has_data(demand, parked))
        with one_blas_thread():
            all_active, with_parking, saved = self._energies(
                _pooled(self._at(demand, unparked), seconds), _pooled(self._at(demand, parked), seconds)
            )
        share = float(seconds[~covered].sum() / seconds.sum())
        return EnergyEstimate(float(seconds.sum()) / 3600, all_active, with_parking, saved, share, self.count)

    def _energies(self, one: tuple[Array, Array], other: tuple[Array, Array]) -> list[Kwh]:
        """The energy of two runs, each given as points and the seconds spent at them, and the difference."""
        points = np.concatenate([one[0], other[0]])
        first, second = np.append(one[1], 0 * other[1]), np.append(0 * one[1], other[1])
        kwh_per_watt = np.array([first, second, first - second]) / 3.6e6
        energies = kwh_per_watt @ (self._posterior.mean(points) + self._level)
        white = likelihood.whiten(
            self._posterior.factor, (kwh_per_watt @ self._kernel(points, self._points)).T
        )
        variances = np.diag(kwh_per_watt @ self._kernel(points) @ kwh_per_watt.T - white.T @ white)
        margins = np.sqrt(
            BAND_SDS**2 * np.maximum(variances, 0) + _T_95**2 * self._jackknife_variance(points, kwh_per_watt)
        )
        lows = np.maximum(energies - margins, [0, 0, -np.inf])
        return [Kwh(*map(float, row)) for row in zip(energies, lows, energies + margins, strict=True)]

    def _jackknife_variance(self, points: Array, kwh_per_watt: Array) -> Array:
        """The block jackknife's variance of each energy, from leaving out each fold of the samples in turn.

        Temperature and the kind of work change slowly, so errors do not average out as the process assumes.
        """
        biases, energies = [], []
        for fold in np.array_split(np.arange(len(self._y)), _FOLDS):
            rest = Posterior(
                self._kernel, self._noise, np.delete(self._points, fold, 0), np.delete(self._y, fold)
            )
            biases.append(np.mean(self._y[fold] - rest.mean(self._points[fold])))
            energies.append(kwh_per_watt @ rest.mean(points))
        jackknife = (_FOLDS - 1) * np.var(energies, axis=0)
        variance: Array = jackknife + np.mean(np.square(biases)) * kwh_per_watt.sum(axis=1) ** 2
        return variance
