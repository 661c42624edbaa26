"""Finding the best of the exact likelihood's optima.

A series has one for each of its time scales, at which all the shorter ones count as noise.
"""

from __future__ import annotations

import math
from operator import attrgetter

import numpy as np

from gpenergyd.gp.fast.search import Optimum, Point, Search
from gpenergyd.gp.kernels import Array
from gpenergyd.gp.model import spread, tail_factor

EVIDENCE = 3.0  # in nats: more than chance gives a term's two parameters, 19 times in 20
ENOUGH_SAMPLES = 45  # fewer seldom give such evidence, and their bands allow for the doubt
_DESCENTS = 4  # how many starts a sum of terms descends from
_FEW_SAMPLES = 200  # with fewer, residuals can look white although the optimum is a poor one
_PEAK_NATS = 0.15  # a sample: a descent from a peak seldom gains more
_LEAST_NOISE = 1e-4  # of the spread, for a start: the search's own bound on a ratio
_cost = attrgetter("cost")


def best_optimum(search: Search, t: Array, y: Array, starts: list[Point], max_iter: int) -> Optimum:
    """Descend from the likeliest start and, if that may have missed something, from others."""
    best = search.exact(t, y, starts, 1, max_iter)
    if len(search.terms) > 1:  # The terms can share the work in many ways.
        best = search.exact(t, y, [best.point, *search.starts()], _DESCENTS, max_iter)
    for term in range(len(search.terms)):
        if is_doubtful(best, len(t)):
            best = best_length(search, t, y, best, term, max_iter)
    # A term shorter than the spacing can stand in for the noise, and would then trust each sample too much.
    if len(t) >= ENOUGH_SAMPLES and search.is_white(best.point):
        faint = search.exact(t, y, [search.clamp_start([-math.inf] * len(best.point))], 1, 0)
        return faint if faint.cost < best.cost + EVIDENCE * tail_factor(y) else best
    return best


def is_doubtful(optimum: Optimum, samples: int) -> bool:
    """Whether the residuals are not white, or too few to tell."""
    return optimum.misfit > 0 or samples < _FEW_SAMPLES


def best_length(search: Search, t: Array, y: Array, best: Optimum, term: int, max_iter: int) -> Optimum:
    """Double one term's length from the spacing up to the span, and descend from the likelihood's peaks.

    The term is given what `best` calls noise, but for the part that no smooth curve could follow.
    """
    whole, point = spread(y), np.array(best.point)
    noise = max(min(roughness(t, y), best.noise), _LEAST_NOISE * whole)
    scale = min(best.noise * math.hypot(math.exp(point[2 * term + 1]), 1), whole)
    point[1::2] += math.log(best.noise / noise)
    point[2 * term + 1] = math.log(scale / noise)
    profile, margin = [], EVIDENCE + _PEAK_NATS * len(t)
    for length in np.arange(math.log(search.spacing), math.log(2 * search.span), math.log(2)):
        point[2 * term] = length
        profile.append(search.exact(t, y, [point.tolist()], 1, min(max_iter, 1)))
        # A cost is at least that of its noise alone, and past the leader's length the noise only grows.
        leader, least = min(best, *profile, key=_cost), len(t) * (0.5 + math.log(profile[-1].noise))
        if length > leader.point[2 * term] and least > leader.cost + margin:
            break
    costs = [math.inf, *map(_cost, profile), math.inf]
    for peak in sorted(
        (at for i, at in enumerate(profile) if costs[i] >= at.cost <= costs[i + 2]), key=_cost
    ):
        if peak.cost < best.cost + margin:
            best = min(best, search.exact(t, y, [peak.point], 1, max_iter), key=_cost)
    return best


def roughness(t: Array, y: Array) -> float:
    """The noise that explains how far each sample lies from the line through its two neighbours."""
    widths = t[2:] - t[:-2]
    share = np.divide(t[2:] - t[1:-1], widths, out=np.full(len(widths), 0.5), where=widths > 0)
    misses = share * y[:-2] + (1 - share) * y[2:] - y[1:-1]
    return math.sqrt(np.mean(misses**2 / (1 + share**2 + (1 - share) ** 2)))
