"""A kernel for fields in the plane whose grain, such as ridges or streaks, runs at an angle to the axes."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gpenergyd.gp.kernels import Array, Matern
from gpenergyd.gp.kernels.algebra import positive


class TiltedMatern(Matern):
    """A Matérn kernel that reaches `tilt` times as far along the rising diagonal as along the falling one.

    With (u, v) the separation in lengths, r² = ((u + v)²/tilt + (u − v)²·tilt) / 2.
    """

    tilt: float

    def __init__(
        self, nu: float = 1.5, length: ArrayLike = 1.0, scale: float = 1.0, tilt: float = 1.0
    ) -> None:
        if np.size(length) > 2:
            raise ValueError(f"TiltedMatern is for two dimensions, not {np.size(length)}")
        super().__init__(nu, np.broadcast_to(length, 2), scale)
        self.__dict__.update(tilt=positive("tilt", tilt), learned=(*self.learned, "tilt"))

    def _diagonals(self, X: Array, Z: Array) -> tuple[Array, Array]:
        """The separations along the two diagonals, whose squares add up to r²."""
        if X.shape[1] != 2:
            raise ValueError(f"TiltedMatern is for two dimensions, not {X.shape[1]}")
        axes = np.array([[1, 1], [1, -1]]) / self.length * np.sqrt([[0.5 / self.tilt], [0.5 * self.tilt]])
        # Measuring from one of the points keeps the digits of large coordinates.
        left, right = (axes @ (points - Z[:1].sum(axis=0)).T for points in (X, Z))
        return np.subtract.outer(left[0], right[0]), np.subtract.outer(left[1], right[1])

    def _squares(self, X: Array, Z: Array) -> Array:
        rising, falling = self._diagonals(X, Z)
        rising *= rising
        falling *= falling
        rising += falling
        return rising[None]

    def matrix_and_gradient(self, X: Array, Z: Array) -> tuple[Array, Array]:
        rising, falling = self._diagonals(X, Z)
        along, across = rising * rising, falling * falling
        r2, mixed = along + across, (self.tilt + 1 / self.tilt) * rising * falling
        profile, slope = self.profile_and_slope(r2)
        covariance, slope = self.scale**2 * profile, self.scale**2 / 2 * slope
        gradient = [slope * (r2 + mixed), slope * (r2 - mixed), 2 * covariance, slope * (along - across)]
        return covariance, np.array(gradient)
