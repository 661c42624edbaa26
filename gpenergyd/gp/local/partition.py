"""Dividing points into compact groups of about equal size, and finding neighbours, in any dimension."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.spatial import KDTree

from gpenergyd.gp.kernels import Array, Kernel, Radial
from gpenergyd.gp.model import Indices, extent

Item = TypeVar("Item")

# Work is cut up by its size alone, never by the executor's, so that sums are rounded alike everywhere.
_TASKS = 64


def batches(items: Sequence[Item], most: int = _TASKS) -> list[Sequence[Item]]:
    """The items, cut into at most `most` consecutive batches of about equal length, one for each task."""
    bounds = np.linspace(0, len(items), min(most, _TASKS, len(items)) + 1).astype(int)
    return [items[start:end] for start, end in pairwise(bounds)]


def span(X: Array) -> Array:
    """The range of each input dimension, less what a few stray points add to it."""
    low, high = np.quantile(X, [0.01, 0.99], axis=0, method="nearest")
    return np.where(high > low, high - low, extent(X))


def units(kernel: Kernel, X: Array) -> Array:
    """The unit of distance along each axis: the kernel's shortest lengths, or else the range."""
    lengths = [np.broadcast_to(term.length, X.shape[1]) for term in kernel.terms if isinstance(term, Radial)]
    return np.min(lengths, axis=0) if lengths else span(X)


@dataclass(frozen=True)
class Cut:
    """A node of a k-d tree. Points below `position` on `axis` go left. A leaf is the rows that it holds."""

    axis: int
    position: float
    left: Cut | Indices
    right: Cut | Indices


def bisect(X: Array, size: float, units: Array) -> Cut | Indices:
    """A k-d tree: cut the widest side, in `units`, until a leaf has about `size` points or all coincide."""

    def divide(columns: Array, rows: Indices) -> Cut | Indices:
        groups = round(len(rows) / size)
        if groups < 2:
            return rows
        widths = np.ptp(columns, axis=1) / units
        axis = int(widths.argmax())
        if widths[axis] == 0:
            return rows
        along, rank = columns[axis], len(rows) * (groups // 2) // groups
        pivot = np.partition(along, rank)[rank]
        left = along < pivot if along.min() < pivot else along <= pivot
        below, above = along[left].max(), along[~left].min()
        position = max((below + above) / 2, np.nextafter(below, above))
        halves = (divide(columns.compress(side, axis=1), rows[side]) for side in (left, ~left))
        return Cut(axis, float(position), *halves)

    return divide(np.ascontiguousarray(X.T), np.arange(len(X)))


def leaves(tree: Cut | Indices) -> list[Indices]:
    """The groups, from left to right, so that neighbours in the list are near each other."""
    return leaves(tree.left) + leaves(tree.right) if isinstance(tree, Cut) else [tree]


def blocks(X: Array, size: float, units: Array) -> list[Indices]:
    """Compact groups of about `size` rows. Many points that coincide are split among several."""
    groups = leaves(bisect(X, size, units))
    return [block for rows in groups for block in np.array_split(rows, max(1, round(len(rows) / size)))]


def by_label(labels: Indices) -> dict[int, Indices]:
    """The rows that carry each label, in the labels' order."""
    order = np.argsort(labels, kind="stable")
    distinct, starts = np.unique(labels[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


class Neighbours:
    """Finds the training points that are nearest, with distance measured in `units` along each axis."""

    def __init__(self, X: Array, units: Array) -> None:
        self._units = units
        self._tree = KDTree(X / units, balanced_tree=False)

    def nearest(self, X: Array, number: int = 1) -> Indices:
        """Shape (len(X), number), or fewer columns if there are not so many points."""
        scaled = np.clip(X / self._units, -1e150, 1e150)  # The tree finds nothing where squares overflow.
        rows: Indices = self._tree.query(scaled, min(number, self._tree.n))[1]
        return rows.reshape(len(X), -1)


class Regions(Neighbours):
    """Compact blocks of about `size` training points. A query joins its nearest point's block."""

    def __init__(self, X: Array, units: Array, size: float) -> None:
        super().__init__(X, units)
        self.members = blocks(X, size, units)
        self._labels = np.empty(len(X), dtype=np.intp)
        for label, rows in enumerate(self.members):
            self._labels[rows] = label

    def assign(self, X: Array) -> dict[int, Indices]:
        """The rows of X that fall to each block."""
        return by_label(self._labels[self.nearest(X)[:, 0]])
