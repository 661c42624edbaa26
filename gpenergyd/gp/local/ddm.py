"""The domain decomposition method (Park, Huang and Ding, 2011)."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gpenergyd.gp.compiled import compiled
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.local import cell
from gpenergyd.gp.local.base import LocalModel, in_row_order
from gpenergyd.gp.local.mesh import BalancedMesh, Interface, Mesh
from gpenergyd.gp.local.partition import Neighbours, by_label
from gpenergyd.gp.local.readings import Readings
from gpenergyd.gp.model import Indices, checked_count


def _owners(occupied: Iterable[int], interfaces: list[Interface]) -> dict[int, int]:
    """For each cell of the mesh, its index among the `occupied`, or if it is empty that of the nearest."""
    beside = defaultdict(list)
    for one, other, *_ in interfaces:
        beside[one].append(other)
        beside[other].append(one)
    owners = {label: index for index, label in enumerate(occupied)}
    frontier = deque(owners)
    while frontier:
        label = frontier.popleft()
        for neighbour in beside[label]:
            if neighbour not in owners:
                owners[neighbour] = owners[label]
                frontier.append(neighbour)
    return owners


def _projection(p: int, q: int) -> Array:
    """Projects values at q evenly spread check points onto the polynomials of degree under p."""
    basis = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, q), p - 1))[0]
    projection: Array = basis @ basis.T
    return projection


@dataclass(eq=False, repr=False, kw_only=True)
class DDM(LocalModel):
    """A GP in each cell of a mesh, made to agree with its neighbours. For one or two dimensions.

    mesh: by default a `BalancedMesh`.
    p, q: along each edge the agreed values follow a polynomial of p terms, at q >= p check points.
    shared: one set of hyper-parameters, or with False each cell's own.
    published: correct the cells as the paper does, rather than by their posterior covariance.
    See `LocalModel` for the other settings.
    """

    mesh: Mesh | None = None
    p: int | None = None
    q: int | None = None
    shared: bool = True
    published: bool = False

    def _check(self, X: Array) -> None:
        if X.shape[1] > 2:
            raise ValueError(f"DDM is for one or two dimensions, not {X.shape[1]}: use PIC, LPR or BaggedGP")
        if not (self.mesh is None or isinstance(self.mesh, Mesh)):
            raise ValueError(f"mesh must be a Mesh, such as RectangularMesh(cells=8), not {self.mesh!r}")
        given = [
            checked_count(name, value) for name, value in (("p", self.p), ("q", self.q)) if value is not None
        ] or [5]
        if given[0] > given[-1]:
            raise ValueError(f"q must be at least p: {self.q} check points cannot fix {self.p} terms")
        self.p_, self.q_ = (given[0], given[-1]) if X.shape[1] == 2 else (1, 1)

    def _labels(self, X: Array) -> Indices:
        labels = np.asarray(self.mesh_.locate(X))
        if labels.shape != (len(X),) or np.any(labels % 1):
            raise ValueError(f"{type(self.mesh_).__name__}.locate must return one whole number a point")
        return labels.astype(np.intp)

    def _condition(self, data: Readings, rng: np.random.Generator) -> None:
        X = data.X
        self.mesh_ = (self.mesh or BalancedMesh()).over(X)
        self._training_labels = self._labels(X)
        groups = by_label(self._training_labels)
        interfaces = list(self.mesh_.interfaces())
        self._owners = _owners(groups, interfaces)
        self._neighbours = Neighbours(X, self._units(X))
        d = X.shape[1]
        sides, checks = self._edges(interfaces, d)
        self.check_points_ = checks.reshape(-1, d)

        blocks = [data[rows] for rows in groups.values()]
        self.parameters_ = self._own_parameters(blocks, data, self.shared)
        # A slot is one side of one edge: 2·edge + side.
        slots = defaultdict(lambda: np.empty(0, dtype=np.intp), by_label(sides.ravel()) if len(sides) else {})
        self._cells = [
            cell.Cell(
                compiled(kernel, d), noise, block, checks[slots[index] // 2].reshape(-1, d), self.published
            )
            for index, ((kernel, noise), block) in enumerate(zip(self.parameters_, blocks, strict=True))
        ]
        estimates = self._each("fitting", cell.boundary_estimate, self._cells)
        agreed = self._boundary_values(estimates, [slots[index] for index in range(len(blocks))])
        self._coefficients = [
            np.linalg.lstsq(own.basis, agreed[slots[index] // 2].ravel() - own.mean, rcond=1e-12)[0]
            for index, own in enumerate(estimates)
        ]

    def _edges(self, interfaces: list[Interface], dimensions: int) -> tuple[Indices, Array]:
        """The two cells and the q check points of each edge that is left once empty cells are merged."""
        owner = self._owners.get
        edges = [(owner(a), owner(b), start, end) for a, b, start, end in interfaces if owner(a) != owner(b)]
        sides = np.array([edge[:2] for edge in edges], dtype=np.intp).reshape(-1, 2)
        ends = np.array([edge[2:] for edge in edges], dtype=np.float64).reshape(len(edges), 2, dimensions)
        # The ends are left out: they would repeat the corners.
        along = (np.arange(self.q_)[:, None] + 0.5) / self.q_
        return sides, ends[:, :1] + along * (ends[:, 1:] - ends[:, :1])

    def _boundary_values(self, estimates: list[cell.BoundaryEstimate], slots: list[Indices]) -> Array:
        """The boundary values that both sides of each edge will take: shape (edges, q)."""
        order = np.argsort(np.concatenate(slots))
        means = np.concatenate([own.mean for own in estimates]).reshape(-1, self.q_)[order]
        uncertainties = np.concatenate([own.uncertainty for own in estimates]).reshape(-1, self.q_)[order]
        blend = (uncertainties[1::2] * means[::2] + uncertainties[::2] * means[1::2]) / (
            uncertainties[::2] + uncertainties[1::2]
        )
        agreed: Array = blend @ _projection(self.p_, self.q_)
        return agreed

    def _moments(self, X: Array) -> tuple[Array, Array]:
        labels = self._labels(X)
        outside = ~np.isin(labels, list(self._owners))
        if outside.any():
            labels[outside] = self._training_labels[self._neighbours.nearest(X[outside])[:, 0]]
        groups = by_label(np.array([self._owners[label] for label in labels.tolist()]))
        tasks = [(self._cells[index], self._coefficients[index], X[rows]) for index, rows in groups.items()]
        return in_row_order(list(groups.values()), self._each("predicting", cell.predict, tasks))
