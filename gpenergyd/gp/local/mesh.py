"""Meshes: how DDM cuts a line or a plane into cells."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import copy
from itertools import count
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gpenergyd.gp.kernels import Array
from gpenergyd.gp.local.partition import Cut, bisect
from gpenergyd.gp.model import Indices, extent

Interface = tuple[int, int, ArrayLike, ArrayLike]
"""Two cells, and the two ends of the straight edge between them. On a line, the ends are one point."""

MAX_CELLS = 250_000


class Mesh(ABC):
    """Numbered cells that cover all of space. A subclass defines `locate` and `interfaces`."""

    def over(self, X: Array) -> Mesh:
        """This mesh, laid over (n, d) training points. Only a mesh that adapts to them overrides this."""
        return self

    @abstractmethod
    def locate(self, X: Array) -> ArrayLike:
        """The number of the cell that holds each point."""

    @abstractmethod
    def interfaces(self) -> Iterable[Interface]:
        """Each edge between two cells, once."""


class RectangularMesh(Mesh):
    """Equal rectangles over the data: so many `cells` along each axis, or cells of a given `size`.

    Either is one number, or one a dimension. `size` is in the units of X; `grid_points` gives it, for
    gridded data, as a number of grid lines.
    """

    def __init__(
        self,
        cells: ArrayLike | None = None,
        *,
        size: ArrayLike | None = None,
        grid_points: ArrayLike | None = None,
    ) -> None:
        ways = {"cells": cells, "size": size, "grid_points": grid_points}
        given = [(way, np.asarray(value, dtype=float)) for way, value in ways.items() if value is not None]
        if len(given) != 1:
            raise ValueError("a RectangularMesh takes exactly one of cells, size and grid_points")
        self._way, self._amounts = way, amounts = given[0]
        if not np.all(np.isfinite(amounts) & (amounts > 0)) or (way != "size" and np.any(amounts % 1)):
            raise ValueError(
                f"{way} must be positive{'' if way == 'size' else ' and whole'}, not {ways[way]!r}"
            )
        self._given = ways[way]
        self.edges: list[Array] = []

    def over(self, X: Array) -> Self:
        if self._amounts.shape not in ((), (1,), X.shape[1:]):
            raise ValueError(f"{self!r} does not suit points of {X.shape[1]} dimensions")
        laid = copy(self)
        amounts = np.broadcast_to(self._amounts, X.shape[1])
        laid.edges = [self._edges(along, amount) for along, amount in zip(X.T, amounts, strict=True)]
        self._check_count(math.prod(len(edges) - 1 for edges in laid.edges))
        return laid

    def _edges(self, along: Array, amount: float) -> Array:
        low, high = along.min(), along.max()
        if low == high:
            return np.array([low, high])
        if self._way == "grid_points":
            lines = np.unique(along)
            between = (lines[:-1] + lines[1:]) / 2
            return np.concatenate([[low], between[int(amount) - 1 :: int(amount)], [high]])
        step = amount if self._way == "size" else (high - low) / amount
        cells = max(1, np.ceil((high - low) / step - 1e-9))
        self._check_count(cells)
        return np.append(low + step * np.arange(cells), high)

    def _check_count(self, cells: float) -> None:
        if cells > MAX_CELLS:
            raise ValueError(f"{self!r} makes {cells:,.0f} cells or more; the limit is {MAX_CELLS:,}")

    def locate(self, X: Array) -> Indices:
        indices = [np.searchsorted(e[1:-1], along, "right") for e, along in zip(self.edges, X.T, strict=True)]
        return np.asarray(np.ravel_multi_index(indices, [len(edges) - 1 for edges in self.edges]))

    def interfaces(self) -> Iterator[Interface]:
        shape = [len(edges) - 1 for edges in self.edges]
        for cell, indices in enumerate(np.ndindex(*shape)):
            low, high = np.array([edges[i : i + 2] for edges, i in zip(self.edges, indices, strict=True)]).T
            for axis, index in enumerate(indices):
                if index + 1 < shape[axis]:
                    beyond = cell + math.prod(shape[axis + 1 :])
                    yield cell, beyond, _moved(low, axis, high[axis]), high

    def __repr__(self) -> str:
        return f"RectangularMesh({self._way}={self._given!r})"


class BalancedMesh(Mesh):
    """Rectangles that each hold about `points` training points, however unevenly those are spread."""

    def __init__(self, points: int = 400) -> None:
        if not points >= 1:
            raise ValueError(f"points must be at least 1, not {points!r}")
        self.points = points

    def over(self, X: Array) -> Self:
        laid = copy(self)
        laid._lay(X)
        return laid

    def _lay(self, X: Array) -> None:
        self._tree = bisect(X, self.points, extent(X))
        self._boxes = list(_boxes(self._tree, X.min(axis=0), X.max(axis=0)))

    def locate(self, X: Array) -> Indices:
        labels, cells = np.empty(len(X), dtype=np.intp), count()

        def descend(node: Cut | Indices, rows: Indices) -> None:
            if isinstance(node, Cut):
                left = X[rows, node.axis] < node.position
                descend(node.left, rows[left])
                descend(node.right, rows[~left])
            else:
                labels[rows] = next(cells)

        descend(self._tree, np.arange(len(X)))
        return labels

    def interfaces(self) -> Iterator[Interface]:
        starting_at = defaultdict(list)
        for cell, (low, _) in enumerate(self._boxes):
            for side in enumerate(low):
                starting_at[side].append(cell)
        for cell, (low, high) in enumerate(self._boxes):
            for side in enumerate(high):
                for other in starting_at[side]:
                    start, end = (
                        np.maximum(low, self._boxes[other][0]),
                        np.minimum(high, self._boxes[other][1]),
                    )
                    # Cells that meet only at a corner share no edge, unless the data lies on a line.
                    if other != cell and np.all(np.delete((start < end) | (low == high), side[0])):
                        yield cell, other, start, end

    def __repr__(self) -> str:
        return f"BalancedMesh(points={self.points})"


def _moved(corner: Array, axis: int, position: float) -> Array:
    moved = corner.copy()
    moved[axis] = position
    return moved


def _boxes(node: Cut | Indices, low: Array, high: Array) -> Iterator[tuple[Array, Array]]:
    if isinstance(node, Cut):
        yield from _boxes(node.left, low, _moved(high, node.axis, node.position))
        yield from _boxes(node.right, _moved(low, node.axis, node.position), high)
    else:
        yield low, high
