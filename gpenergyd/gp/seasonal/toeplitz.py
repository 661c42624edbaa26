"""The covariance C of times on an even grid: a Toeplitz matrix, less the rows and columns of empty slots.

A slot is a time on the grid. Vectors are rows with an entry for every slot; those of empty slots are ignored.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import lapack

from gpenergyd.gp import _native, likelihood
from gpenergyd.gp.exact import MAX_POINTS
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import ConvergenceError, Indices

_LEAP = 16  # the most steps of the rows' recursion that one matrix product takes
_ROWS = 64  # of that recursion that are held at once, so that memory stays O(n)


class GridInverse(ABC):
    """The operations on C⁻¹ that likelihoods and predictions need."""

    log_determinant: float
    """ln det C."""

    def __init__(self, size: int) -> None:
        self._size, self._length = size, next_fast_len(2 * size, real=True)

    @abstractmethod
    def solve(self, vectors: Array) -> Array:
        """C⁻¹·u for each row u."""

    @abstractmethod
    def lag_sums(self, weights: Array) -> Array:
        """The sum of C⁻¹ − α·αᵀ at each lag, on both sides of the diagonal, for α = `weights`.

        Its product with a Toeplitz matrix's first column is the trace of the two matrices' product.
        """

    @abstractmethod
    def _square_roots(self, vectors: Array) -> tuple[Array, Array]:
        """Rows p and q for each row u, such that uᵀC⁻¹w = p(u)·p(w) − q(u)·q(w)."""

    def gram(self, vectors: Array) -> Array:
        """uᵀC⁻¹w for each pair of rows."""
        plus, minus = self._square_roots(vectors)
        return plus @ plus.T - minus @ minus.T

    def squares(self, vectors: Array) -> Array:
        """The diagonal of `gram`."""
        plus, minus = self._square_roots(vectors)
        squares: Array = np.vecdot(plus, plus) - np.vecdot(minus, minus)
        return squares

    def multiply(self, columns: Array, vector: Array) -> Array:
        """The product of `vector` with the symmetric Toeplitz matrix of each row of `columns`."""
        return self._irfft((2 * self._rfft(columns).real - columns[:, :1]) * self._rfft(vector))

    def _rfft(self, vectors: Array) -> NDArray[np.complex128]:
        spectra: NDArray[np.complex128] = rfft(vectors, self._length)
        return spectra

    def _irfft(self, spectra: NDArray[np.complex128]) -> Array:
        vectors: Array = irfft(spectra, self._length)[..., : self._size]
        return vectors


class DurbinInverse(GridInverse):
    """The inverse in O(n²) time and O(n) memory on a full grid, with one more FFT for each empty slot.

    Durbin's recursion gives x = A·e₀/√A₀₀, where A inverts the full grid. With v = (0, x[n−1], ..., x[1])
    and L(·) the lower triangular Toeplitz matrix of a column, A = L(x)·L(x)ᵀ − L(v)·L(v)ᵀ (Gohberg and
    Semencul). Without the slots m, the inverse is A − A[:, m]·A[m, m]⁻¹·A[m, :].
    """

    def __init__(self, column: Array, slots: Indices) -> None:
        super().__init__(len(column))
        self._generators = x, v = np.empty((2, self._size))
        self.log_determinant = _native.durbin(column, x, v)
        if not math.isfinite(self.log_determinant):
            raise ConvergenceError("the covariance matrix is not positive definite: raise the noise")
        x /= math.sqrt(x[0])
        v[0], v[1:] = 0.0, x[:0:-1]
        self._spectra = self._rfft(self._generators)
        self._gaps = np.zeros((0, self._size))
        if len(slots) < self._size:
            empty = np.delete(np.arange(self._size), slots)
            rows = self._rows(empty)
            factor = likelihood.cholesky(rows[:, empty], 0.0)
            self._gaps = likelihood.whiten_rows(factor, rows.T).T
            self.log_determinant += 2 * float(np.log(factor.diagonal()).sum())

    def _rows(self, wanted: Indices) -> Array:
        """Rows of A, each made from the one before: A[i+1, j+1] = A[i, j] + x[i+1]·x[j+1] − v[i+1]·v[j+1]."""
        stops = np.union1d(wanted, np.arange(0, wanted[-1], _LEAP))
        leaps, padded = np.diff(stops, prepend=-1), np.pad(self._generators, [(0, 0), (_LEAP - 1, 0)])
        delayed = sliding_window_view(padded, self._size, axis=1)[:, ::-1].reshape(2 * _LEAP, -1)
        weights = delayed[:, stops].T * np.kron([1, -1], np.arange(_LEAP) < leaps[:, None])
        made = (row for at in range(0, len(stops), _ROWS) for row in weights[at : at + _ROWS] @ delayed)
        rows, before, index = np.empty((len(wanted), self._size)), np.zeros(self._size), 0
        for row, stop, leap in zip(made, stops.tolist(), leaps.tolist(), strict=True):
            row[leap:] += before[:-leap]
            before = row
            if stop == wanted[index]:
                rows[index], index = row, index + 1
        return rows

    def solve(self, vectors: Array) -> Array:
        plus, minus = self._rfft(self._triangular_products(vectors)) * self._spectra[:, None]
        return self._irfft(plus - minus) - (vectors @ self._gaps.T) @ self._gaps

    def lag_sums(self, weights: Array) -> Array:
        tapered = self._rfft(self._generators * np.arange(self._size, 0, -1))
        plus, minus = self._spectra.conj() * tapered
        subtracted = self._rfft(np.vstack([self._gaps, weights])).T
        sums = self._irfft(plus - minus - np.vecdot(subtracted, subtracted))
        sums[1:] *= 2
        return sums

    def _square_roots(self, vectors: Array) -> tuple[Array, Array]:
        plus, minus = self._triangular_products(vectors)
        return plus, np.hstack([minus, vectors @ self._gaps.T])

    def _triangular_products(self, vectors: Array) -> Array:
        """L(x)ᵀu and L(v)ᵀu for each row u."""
        return self._irfft(self._spectra.conj()[:, None] * self._rfft(vectors))


class CholeskyInverse(GridInverse):
    """The dense inverse of the filled slots: quicker on a half-empty grid, and safer near singularity."""

    def __init__(self, column: Array, slots: Indices) -> None:
        super().__init__(len(column))
        if len(slots) > MAX_POINTS:
            raise ValueError(
                f"so little noise needs a dense matrix of {len(slots):,} points: use more experts"
            )
        self._slots, self._lags = slots, np.abs(slots[:, None] - slots)
        self._factor = likelihood.cholesky(column[self._lags], 0.0)
        self.log_determinant = 2 * float(np.log(self._factor.diagonal()).sum())

    def solve(self, vectors: Array) -> Array:
        solutions = np.zeros_like(vectors)
        solutions[:, self._slots] = likelihood.solve(self._factor, vectors[:, self._slots].T).T
        return solutions

    def lag_sums(self, weights: Array) -> Array:
        triangle = lapack.dpotri(self._factor, lower=True)[0].T
        spectrum = self._rfft(weights)
        sums: Array = np.bincount(self._lags.ravel(), triangle.ravel(), self._size).astype(np.float64)
        sums -= self._irfft(spectrum * spectrum.conj())
        sums[1:] *= 2
        return sums

    def _square_roots(self, vectors: Array) -> tuple[Array, Array]:
        return likelihood.whiten(self._factor, vectors[:, self._slots].T).T, vectors[:, :0]
