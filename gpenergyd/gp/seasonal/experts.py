"""An expert holds a part of the series, and computes its likelihood and predictions.

Where the times lie on a grid it uses Toeplitz algebra, and otherwise dense matrices.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpenergyd.gp import likelihood
from gpenergyd.gp.exact import Posterior
from gpenergyd.gp.kernels import Array, Kernel
from gpenergyd.gp.kernels.algebra import strips
from gpenergyd.gp.model import Indices
from gpenergyd.gp.newton import Expansion
from gpenergyd.gp.seasonal.toeplitz import CholeskyInverse, DurbinInverse, GridInverse

_MAX_SLOTS_PER_POINT = 30  # on a sparser grid, dense algebra is quicker
_DURBIN_FILL = 0.7  # the share of the grid that is filled, below which Cholesky is quicker
# The condition numbers beyond which Durbin's inverse loses digits that Cholesky keeps.
_MAX_CONDITION_FOR_VARIANCE, _MAX_CONDITION = 1e7, 1e12
_ENTRIES = 2**19  # entries of the cross-covariance that are held at once: 4 MB


class Expert:
    """(n, d) points, their centred targets, and their rising `rows` in the whole, sorted series."""

    def __init__(self, X: Array, y: Array, rows: Indices) -> None:
        self.X, self.y, self.rows = X, y, rows
        self.dense_points = len(y)
        """The side of the largest dense matrix that the expert needs."""

    def before(self, row: int, kernel: Kernel) -> Expert:
        """An expert of this one's points that come before `row` in the series."""
        end = np.searchsorted(self.rows, row)
        return (
            self if end == len(self.y) else make_expert(self.X[:end], self.y[:end], kernel, self.rows[:end])
        )

    def deviance(self, kernel: Kernel, noise: float) -> float:
        return likelihood.deviance(kernel, noise, self.X, self.y)

    def expand(self, kernel: Kernel, noise: float) -> Expansion:
        """The deviance with its gradient and curvature, as `likelihood.expand` defines them."""
        return likelihood.expand(kernel, noise, self.X, self.y)

    def term_mean(self, kernel: Kernel, noise: float, X: Array, term: Kernel) -> Array:
        """What one `term` of the kernel adds to the mean."""
        weights = Posterior(kernel, noise, self.X, self.y).weights
        return np.concatenate([term.matrix(X[rows], self.X) @ weights for rows in strips(len(X), self.X)])

    def predict(self, kernel: Kernel, noise: float, X: Array, extra: Expert) -> tuple[Array, Array]:
        """The mean and the latent variance, given these points and the `extra` ones. Either may be empty."""
        if not len(self.y) + len(extra.y):
            return np.zeros(len(X)), kernel.diagonal(X)
        return Posterior(kernel, noise, np.vstack([self.X, extra.X]), np.append(self.y, extra.y)).predict(X)


class ToeplitzExpert(Expert):
    """An expert for a stationary kernel and times that lie on an even grid, at the indices `slots`."""

    def __init__(self, X: Array, y: Array, rows: Indices, slots: Indices) -> None:
        super().__init__(X, y, rows)
        self._slots = slots
        self._lags = np.linspace(0, X[-1, 0] - X[0, 0], slots[-1] + 1)
        self.dense_points = min(len(y), len(self._lags) - len(y))
        self._targets = self._on_grid(y[None])

    def deviance(self, kernel: Kernel, noise: float) -> float:
        inverse = self._inverse(kernel, noise)
        return float(inverse.squares(self._targets)[0]) + inverse.log_determinant

    def expand(self, kernel: Kernel, noise: float) -> Expansion:
        inverse = self._inverse(kernel, noise)
        weights = inverse.solve(self._targets)[0]
        derivatives = np.vstack([kernel.lag_gradient(self._lags), 2 * noise**2 * (self._lags == 0)])
        return Expansion(
            float(weights @ self._targets[0]) + inverse.log_determinant,
            derivatives @ inverse.lag_sums(weights),
            inverse.gram(inverse.multiply(derivatives, weights)),
        )

    def term_mean(self, kernel: Kernel, noise: float, X: Array, term: Kernel) -> Array:
        weights: Array = self._inverse(kernel, noise).solve(self._targets)[0]
        return np.concatenate([self._cross(term, part) @ weights for part in self._parts(X)])

    def predict(self, kernel: Kernel, noise: float, X: Array, extra: Expert) -> tuple[Array, Array]:
        inverse = self._inverse(kernel, noise, _MAX_CONDITION_FOR_VARIANCE)
        weights = inverse.solve(self._targets)[0]
        if len(extra.y):
            # The extra points are off this grid, so they come second, under this expert's posterior.
            to_extra = self._cross(kernel, extra.X)
            gain = inverse.solve(to_extra)
            factor = likelihood.cholesky(kernel.matrix(extra.X, extra.X) - gain @ to_extra.T, noise)
            innovations = likelihood.whiten(factor, extra.y - to_extra @ weights)
        answers = []
        for part in self._parts(X):
            cross = self._cross(kernel, part)
            mean, explained = cross @ weights, inverse.squares(cross)
            if len(extra.y):
                white = likelihood.whiten(factor, kernel.matrix(extra.X, part) - gain @ cross.T)
                mean, explained = mean + innovations @ white, explained + (white**2).sum(axis=0)
            answers.append((mean, explained))
        mean, explained = np.hstack(answers)
        return mean, np.maximum(kernel.diagonal(X) - explained, 0.0)

    def _parts(self, X: Array) -> list[Array]:
        return np.array_split(X, min(len(X), len(X) * len(self._lags) // _ENTRIES + 1))

    def _cross(self, kernel: Kernel, X: Array) -> Array:
        """The covariance of each point with each slot. Points on the grid share most of their lags."""
        # An expert that is interleaved with others has a grid that is coarser than the series'.
        stride = int(np.diff(self.rows).min())
        step, size = self._lags[1] / stride, (len(self._lags) - 1) * stride + 1
        offsets = (X[:, 0] - self.X[0, 0]) / step
        slots = np.rint(offsets)
        if np.abs(offsets - slots).max() > 1e-10 or np.ptp(slots) + size > len(self._lags) * len(X):
            return self._on_grid(kernel.matrix(X, self.X))
        table = kernel.at_lags(step * np.abs(np.arange(size + np.ptp(slots)) - slots.max()))
        cross: Array = sliding_window_view(table, size)[(slots.max() - slots).astype(np.intp), ::stride]
        return cross

    def _inverse(self, kernel: Kernel, noise: float, max_condition: float = _MAX_CONDITION) -> GridInverse:
        column = kernel.at_lags(self._lags)
        column[0] += noise**2
        if len(self.y) < _DURBIN_FILL * len(column) or 2 * np.abs(column).sum() / noise**2 > max_condition:
            return CholeskyInverse(column, self._slots)
        return DurbinInverse(column, self._slots)

    def _on_grid(self, rows: Array) -> Array:
        padded = np.zeros((len(rows), len(self._lags)))
        padded[:, self._slots] = rows
        return padded


def grid_slots(times: Array) -> Indices | None:
    """The index of each rising time on an even grid, or None if they fit no grid that is full enough."""
    steps = np.diff(times)
    if not len(steps) or not steps.min() * _MAX_SLOTS_PER_POINT * len(times) >= times[-1] - times[0] > 0:
        return None
    slots = np.append(0, np.rint(steps / steps.min()).cumsum()).astype(np.intp)
    step = (times[-1] - times[0]) / slots[-1]
    slack = 1e-9 * step + 4 * np.spacing(np.abs(times).max())
    return slots if np.abs(times - times[0] - step * slots).max() <= slack else None


def _slots_for(X: Array, kernel: Kernel) -> Indices | None:
    return grid_slots(X[:, 0]) if kernel.stationary and X.shape[1] == 1 else None


def make_expert(X: Array, y: Array, kernel: Kernel, rows: Indices) -> Expert:
    """The quickest kind of expert for points that are sorted by their first dimension."""
    slots = _slots_for(X, kernel)
    return Expert(X, y, rows) if slots is None else ToeplitzExpert(X, y, rows, slots)


def split_rows(times: Array, count: int, span: float) -> list[Indices]:
    """Cut sorted times into `count` blocks of about one size.

    A block learns nothing of a period that it does not see repeat. So where contiguous ones would be shorter
    than `span`, they are interleaved: each of s blocks holds every s-th point of a stretch s times as long.
    """
    contiguous = np.array_split(np.arange(len(times)), count)
    stride = max(1, math.ceil(count * span / (times[-1] - times[0] or math.inf)))
    # Interleave by slot on the grid. By row, each missing sample would knock every block off its own grid.
    slots = grid_slots(times)
    blocks = []
    for members in np.array_split(np.arange(count), max(1, count // stride)):
        stretch = np.concatenate([contiguous[member] for member in members])
        residues = stretch % len(members)
        if slots is not None and len(np.unique(slots[stretch] % len(members))) == len(members):
            residues = slots[stretch] % len(members)
        blocks += [stretch[residues == residue] for residue in range(len(members))]
    return blocks


def expert_size(X: Array, kernel: Kernel) -> int:
    """How many of these sorted points one expert can take and stay quick."""
    slots = _slots_for(X, kernel)
    if slots is None:
        return 256
    return 2048 if len(slots) >= _DURBIN_FILL * (slots[-1] + 1) else 1024
