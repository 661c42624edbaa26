"""A kernel as the C code takes it."""

from __future__ import annotations

from typing import TypeAlias

from gpenergyd.gp import _native
from gpenergyd.gp.kernels import Kernel, Matern, SquaredExponential
from gpenergyd.gp.model import ConvergenceError

Terms: TypeAlias = tuple[tuple[int, float, float], ...]
"""Each summand's order (nu + ½, or 0 for a squared exponential), length, and scale over the noise."""
_RANGE = 1e120  # of lengths, and of scales over the noise, whose squares must be finite


def as_terms(kernel: Kernel, noise: float) -> Terms:
    """The kernel's summands. Raises ValueError, naming the term, if one has no fast matrix product."""
    if len(kernel.terms) > _native.MAX_TERMS:
        raise ValueError(f"FastGP takes at most {_native.MAX_TERMS} terms, not {len(kernel.terms)}")
    return tuple([_as_term(term, noise) for term in kernel.terms])


def _as_term(term: Kernel, noise: float) -> tuple[int, float, float]:
    # A subclass may have another profile, so the type must match exactly.
    if type(term) is SquaredExponential:
        order, length, scale = 0, term.length, term.scale
    elif type(term) is Matern:
        order, length, scale = int(term.nu + 0.5), term.length, term.scale
    else:
        raise ValueError(
            f"FastGP cannot multiply quickly by a {type(term).__name__} kernel ({term!r}): it takes "
            "SquaredExponential, Matern and their sums. Use ExactGP or DistributedGP"
        )
    if not isinstance(length, float):
        if len(length) != 1:
            raise ValueError(f"FastGP is for one dimension, but the kernel has {len(length)} lengths")
        length = float(length[0])
    if not (1 / _RANGE < length < _RANGE and scale < _RANGE * noise):
        raise ValueError(f"{term!r} with noise {noise:.3g} is outside the range that FastGP can compute in")
    return order, length, scale / noise


def solver_error(cause: ArithmeticError, terms: Terms) -> ConvergenceError:
    """The error for a C solver's failure, which says that the noise is too low."""
    share = 1 / max(scale for _, _, scale in terms)
    return ConvergenceError(f"{cause}: the noise is only {share:.3g} of the kernel's scale, so raise it")
