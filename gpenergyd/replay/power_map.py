"""The power map: watts regressed on demand and awake CPUs. It explains and estimates, and decides nothing.

Inside, a place on the map is (demand, awake) in shares of the machine.
"""

import math
from functools import partial

import numpy as np
from scipy.spatial import KDTree

from gpenergyd.gp import likelihood
from gpenergyd.gp.exact import Posterior
from gpenergyd.gp.kernels import Array, Kernel, Matern
from gpenergyd.gp.local.partition import Indices, by_label
from gpenergyd.gp.model import extent, median_step, spread
from gpenergyd.gp.newton import Expansion
from gpenergyd.gp.workers import one_blas_thread
from gpenergyd.model.errors import InputError
from gpenergyd.model.power import EnergyEstimate, Kwh, PowerSamples

LEAST_SAMPLES = 10  # two for each stretch of the jackknife
NEAR = 0.075
"""The map has data at a place if a sample is within this share of the machine, along both axes."""

_LEARNED_FROM = 400  # samples: learning factors their matrix at each of its steps
_CONDITIONED_ON = 1200  # samples: their matrix is factored only once, and once for each stretch
_STRETCHES = 5  # of the jackknife: few, so that each outlasts a change of temperature or of work
_T_95 = 2.571  # Student's t for as many degrees of freedom as stretches
_BINS = 48  # along each axis: so fine that power hardly varies within a bin
_LONGEST_STEP = 10  # in median steps; a longer one is a gap in the recording


def _bins(places: Array) -> Indices:
    cells = np.rint(places * _BINS).astype(np.intp)
    bins: Indices = cells[:, 0] * (cells[:, 1].max() + 1) + cells[:, 1]
    return bins


def _thinned(places: Array, most: int) -> Indices:
    """Rows in time order, dropped from the most crowded places first, so that rare loads stay on the map."""
    rng, turn = np.random.default_rng(0), np.empty(len(places))
    for rows in by_label(_bins(places)).values():
        turn[rows] = rng.permutation(len(rows)) + rng.random(len(rows))
    return np.sort(np.argsort(turn)[:most])


def _pooled(places: Array, seconds: Array) -> tuple[Array, Array]:
    """The centre of each bin that is visited, and the time spent there."""
    bins = np.unique(_bins(places), return_inverse=True)[1]
    totals = np.bincount(bins, seconds).astype(np.float64)
    return np.column_stack([np.bincount(bins, seconds * along) / totals for along in places.T]), totals


def _learn(places: Array, watts: Array) -> tuple[Kernel, float]:
    """The kernel, which is a broad trend plus the detail around it, and the noise.

    The trend is not learned: samples of an idle machine would teach it that load costs nothing, and the map
    would then be sure of places that it has never seen.
    """
    trend = Matern(2.5, length=2.0, scale=4 * float(watts.max()))
    y, fixed = watts - watts.mean(), len(trend.theta)

    def objective(detail: Kernel, noise: float) -> Expansion:
        whole = likelihood.expand(trend + detail, noise, places, y)
        return Expansion(whole.value, whole.gradient[fixed:], whole.curvature[fixed:, fixed:])

    unit = max(spread(y), 0.01 * float(watts.max()))
    learn = partial(likelihood.learn, objective, count=len(y), spread=unit, max_iter=30, tolerance=1e-5)
    detail, noise = learn(Matern(1.5, extent(places) / 2, unit / 2), unit / 4)
    return trend + detail, noise


class PowerMap:
    """A Gaussian process over a machine's meter samples. Arguments and results are in CPUs and watts."""

    def __init__(self, samples: PowerSamples) -> None:
        table = np.array([samples.demand, samples.awake, samples.watts], dtype=np.float64).T
        table = table[np.isfinite(table).all(axis=1) & (table[:, 2] > 0)]
        if len(table) < LEAST_SAMPLES:
            raise InputError(f"a power map needs at least {LEAST_SAMPLES} power samples, not {len(table)}")
        self.cpus, self.count, self._residency = samples.cpus, len(table), samples.residency
        places, watts = np.clip(table[:, :2] / self.cpus, 0, 1), table[:, 2]
        few, kept = _thinned(places, _LEARNED_FROM), _thinned(places, _CONDITIONED_ON)
        self._places, self._level = places[kept], float(watts.mean())
        self._y = watts[kept] - self._level
        with one_blas_thread():
            self._kernel, self._noise = _learn(places[few], watts[few])
            self._posterior = Posterior(self._kernel, self._noise, self._places, self._y)
        self._tree = KDTree(self._places)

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
        bins = by_label(np.rint(self._places[:, 0] * _BINS).astype(np.intp))
        usual = self.cpus * np.array([self._places[rows].mean(axis=0) for rows in bins.values()])
        awake: Array = np.maximum(demand, np.interp(demand, usual[:, 0], usual[:, 1]))
        return awake

    def estimate(self, times: Array, demand: Array, active: Array) -> EnergyEstimate:
        """The energy of a replay, with every CPU active and with only `active`. Rows with NaN are skipped."""
        steps = np.diff(times)
        usual = median_step(times, default=math.nan)
        seconds = np.append(usual, np.where(steps > _LONGEST_STEP * usual, usual, steps))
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
        """The energy of two ways to spend the time, and their difference."""
        places = np.concatenate([one[0], other[0]])
        first, second = np.append(one[1], 0 * other[1]), np.append(0 * one[1], other[1])
        kwh_a_watt = np.array([first, second, first - second]) / 3.6e6
        energies = kwh_a_watt @ (self._posterior.mean(places) + self._level)
        white = likelihood.whiten(self._posterior.factor, (kwh_a_watt @ self._kernel(places, self._places)).T)
        variances = np.diag(kwh_a_watt @ self._kernel(places) @ kwh_a_watt.T - white.T @ white)
        margins = np.sqrt(
            1.96**2 * np.maximum(variances, 0) + _T_95**2 * self._jackknife_variance(places, kwh_a_watt)
        )
        lows = np.maximum(energies - margins, [0, 0, -np.inf])
        return [Kwh(*map(float, row)) for row in zip(energies, lows, energies + margins, strict=True)]

    def _jackknife_variance(self, places: Array, kwh_a_watt: Array) -> Array:
        """The variance that comes of leaving out each stretch of the samples in turn.

        Temperature and the kind of work change slowly, so errors do not average out as the process assumes.
        """
        misses, energies = [], []
        for stretch in np.array_split(np.arange(len(self._y)), _STRETCHES):
            rest = Posterior(
                self._kernel, self._noise, np.delete(self._places, stretch, 0), np.delete(self._y, stretch)
            )
            misses.append(np.mean(self._y[stretch] - rest.mean(self._places[stretch])))
            energies.append(kwh_a_watt @ rest.mean(places))
        jackknife = (_STRETCHES - 1) * np.var(energies, axis=0)
        variance: Array = jackknife + np.mean(np.square(misses)) * kwh_a_watt.sum(axis=1) ** 2
        return variance
