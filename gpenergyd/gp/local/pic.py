"""The partially independent conditional approximation (Snelson and Ghahramani, 2007).

With inducing points U and K_UU = L·Lᵀ, the process is V(x)ᵀu plus a remainder, where V(x) = L⁻¹·k(U, x) and
u is standard normal. The remainder's covariance K − VᵀV is kept within a block and dropped between blocks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack

from gpenergyd.gp import likelihood
from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.exact import covariance
from gpenergyd.gp.kernels import Array, Kernel, as_points
from gpenergyd.gp.local.base import LocalModel, in_row_order
from gpenergyd.gp.local.partition import Regions, batches, blocks
from gpenergyd.gp.local.readings import Readings
from gpenergyd.gp.model import Indices, checked_count, checked_floats

_BLOCK_POINTS = 200  # the default size of a block, whose cost grows with its cube
_INDUCING = 128  # the default; on maps, more predict no better
# A block's halo is found by searching around a few probes: some of its own points, and random locations.
_POINTS_PER_PROBE = 8
_PROBE_NEIGHBOURS = 4, 60  # tried in turn: a few fill the halo in many dimensions, where a search is slow
_REDUNDANT = 1e-11  # An inducing point is dropped if the others leave it this share of the prior variance.


def _inverse(factor: Array) -> Array:
    """The inverse of a lower triangle. BLAS multiplies by a triangle faster than it solves with one."""
    return np.asfortranarray(np.tril(lapack.dtrtri(factor, lower=True)[0])) if len(factor) else factor


def _times(triangle: Array, columns: Array) -> Array:
    """The product, which may overwrite `columns`."""
    return blas.dtrmm(1.0, triangle, columns, lower=True, overwrite_b=True) if len(triangle) else columns


class _Prior:
    def __init__(self, kernel: Kernel, noise: float, inducing: Array) -> None:
        self.kernel, self.noise = compiled(kernel, inducing.shape[1]), noise
        self.inducing, self._whitener = inducing, np.empty((0, 0))
        if len(inducing):
            prior = covariance(self.kernel, inducing).T
            factor, order, rank, _ = lapack.dpstrf(prior, _REDUNDANT * prior.max(), lower=True)
            self.inducing, self._whitener = inducing[order[:rank] - 1], _inverse(factor[:rank, :rank])

    def features(self, X: Array) -> Array:
        """V(x) for each point, as a column."""
        return _times(self._whitener, self.kernel.matrix(X, self.inducing).T)

    def factorise(self, block: Readings) -> tuple[Array, Array]:
        """V, and the factor of the remainder's covariance with noise."""
        remainder, features = covariance(self.kernel, block.X), self.features(block.X)
        if len(features):
            blas.dsyrk(-1.0, features, 1.0, remainder.T, trans=True, lower=True, overwrite_c=True)
        return features, likelihood.cholesky(remainder, block.noises(self.noise))


@dataclass(frozen=True)
class _InducingPosterior:
    """The posterior of u: its mean, and a triangle W with covariance WᵀW."""

    mean: Array
    root: Array


_Belief = _InducingPosterior  # its name in the pickles of the first release


def _whitened(features: Array, y: Array, factor: Array) -> Array:
    """V, with y as a last row, times the inverse of the factor's transpose."""
    rows = np.empty((len(features) + 1, len(y)), order="F")
    rows[:-1], rows[-1] = features, y
    return likelihood.whiten_rows(factor, rows)


def _sufficient_statistics(batch: Sequence[Readings], prior: _Prior) -> Array:
    """The upper triangle of Σ [Vᵀ y]ᵀ·Λ⁻¹·[Vᵀ y] over blocks, where Λ is a block's remainder with noise."""
    size = len(prior.inducing) + 1
    total = np.zeros((size, size))
    for block in batch:
        features, factor = prior.factorise(block)
        white = _whitened(features, block.y, factor)
        blas.dsyrk(1.0, white, 1.0, total.T, lower=True, overwrite_c=True)
    return total


def _predict_block(
    task: tuple[Readings, Array], prior: _Prior, posterior: _InducingPosterior
) -> tuple[Array, Array]:
    block, targets = task
    features, factor = prior.factorise(block)
    white = _whitened(features, block.y, factor)
    white_features, white_y = white[:-1], white[-1]
    moments = []
    for part in np.array_split(targets, len(targets) // 256 + 1):
        own = prior.features(part)
        remainder = likelihood.whiten_rows(factor, prior.kernel.matrix(part, block.X))
        remainder -= (white_features.T @ own).T
        latent = prior.kernel.diagonal(part) - _squares(own) - _squares(remainder.T)
        loading = own - (remainder @ white_features.T).T
        mean = remainder @ white_y + posterior.mean @ loading
        variance = np.maximum(latent, 0) + _squares(_times(posterior.root, loading)) + prior.noise**2
        moments.append((mean, variance))
    mean, variance = np.concatenate(moments, axis=1)
    return mean, variance


def _squares(columns: Array) -> Array:
    sums: Array = np.einsum("ij,ij->j", columns, columns)
    return sums


@dataclass(eq=False, repr=False, kw_only=True)
class PIC(LocalModel):
    """Exact within blocks, joined by inducing points that carry the long range. For any dimension.

    inducing: how many inducing points to spread over the data, or the points themselves; by default 128.
    blocks: how many blocks; by default one for each 200 points.
    halo: a block that predicts also takes in up to so many points around it. With 0 it is as published.
    Where that sharpens predictions, the default blocks and inducing points grow up to four times.
    See `LocalModel` for the other settings.
    """

    inducing: int | ArrayLike | None = None
    blocks: int | None = None
    halo: int = 100

    def _check(self, X: Array) -> None:
        self._halo = checked_count("halo", self.halo, least=0)
        if self.blocks is not None:
            checked_count("blocks", self.blocks)
        if self.inducing is None:
            return
        if np.ndim(self.inducing) == 0:
            checked_count("inducing", self.inducing, least=0)
        elif as_points(checked_floats("inducing", self.inducing)).shape[1] != X.shape[1]:
            raise ValueError(f"the inducing points must have {X.shape[1]} dimensions, as X has")

    def _inducing_points(self, X: Array, units: Array, default: int) -> Array:
        if self.inducing is not None and np.ndim(self.inducing):
            return as_points(self.inducing)
        wanted = default if self.inducing is None else checked_count("inducing", self.inducing, least=0)
        if wanted == 0 or wanted >= len(X):
            return X[:wanted]
        return np.array([X[rows].mean(axis=0) for rows in blocks(X, len(X) / wanted, units)])

    def _condition(self, data: Readings, rng: np.random.Generator) -> None:
        self._data, X = data, data.X
        units = self._units(X)
        size = data.enough_neighbours(self.kernel_, self.noise_, _BLOCK_POINTS, 4 * _BLOCK_POINTS)
        self._regions = Regions(X, units, max(1, len(X) / self.blocks) if self.blocks else size)
        probes = rng.uniform(X.min(axis=0), X.max(axis=0), (len(X) // _POINTS_PER_PROBE + 1, X.shape[1]))
        self._probes = {label: probes[rows] for label, rows in self._regions.assign(probes).items()}
        inducing = self._inducing_points(X, units, _INDUCING * size // _BLOCK_POINTS)
        self._prior = _Prior(self.kernel_, self.noise_, inducing)
        self.inducing_ = self._prior.inducing
        tasks = batches([data[rows] for rows in self._regions.members])
        statistics = sum(self._map("fitting", _sufficient_statistics, tasks, self._prior), np.zeros(1))
        root = _inverse(likelihood.cholesky(statistics[:-1, :-1].copy(), 1.0))
        self._posterior = _InducingPosterior(root.T @ (root @ statistics[:-1, -1]), root)

    def _moments(self, X: Array) -> tuple[Array, Array]:
        groups = self._regions.assign(X)
        tasks = [(self._data[self._with_halo(label)], X[rows]) for label, rows in groups.items()]
        moments = self._each("predicting", _predict_block, tasks, self._prior, self._posterior)
        return in_row_order(list(groups.values()), moments)

    def _with_halo(self, label: int) -> Indices:
        """A block's rows, then the others that are nearest to the area that it predicts, even across a gap.

        They do not depend on the queries, so a prediction does not depend on what else is predicted.
        """
        rows = self._regions.members[label]
        own = self._data.X[rows[::_POINTS_PER_PROBE]]
        probes = np.vstack([own, self._probes.get(label, own[:0])])
        for number in _PROBE_NEIGHBOURS:
            by_rank = self._regions.nearest(probes, number).T.ravel()
            others, first = np.unique(by_rank[~np.isin(by_rank, rows)], return_index=True)
            if len(others) >= self._halo:
                break
        return np.append(rows, others[np.argsort(first)[: self._halo]])
