"""An anytime-valid interval for a mean: it may be looked at after every pair, and acted on at any time.

A coin orders each pair's blocks, so under a true effect m each w·(d − m) is as likely to have either sign,
however the load drifts and however heavy the noise's tails. With S their sum and V the sum of their squares,
exp(λS − λ²V/2) is then a supermartingale for any λ (de la Peña, 1999). Averaged over λ ~ N(0, 1/ρ), it ever
reaches 1/α, that is S² ≥ (V + ρ)·ln((V + ρ)/(ρα²)), with a chance of at most α.
"""

import math

from gpenergyd.model.savings import Interval, Sums

WARM_UP_PAIRS = 8
"""These set ρ, which must be fixed before the pairs that count."""
_ALPHA = 0.05
_TUNING = 2.0
"""ρ over the warm-up's sum of squares about its mean. The interval is tightest after some 150 pairs."""
_LEAST_PRIOR = 1e-9
_MAX_ITERATIONS = 100


def add_pair(sums: Sums, difference: float) -> None:
    sums.count += 1
    sums.w += 1
    sums.ww += 1
    sums.wd += difference
    sums.wwd += difference
    sums.wwdd += difference**2
    if sums.count == WARM_UP_PAIRS:
        # About zero, a large effect would count as noise and widen its own interval.
        sums.prior += _squares(sums, sums.wd / sums.w)
        sums.w = sums.wd = sums.ww = sums.wwd = sums.wwdd = 0.0


def _squares(sums: Sums, effect: float) -> float:
    return max(0.0, sums.wwdd - 2 * effect * sums.wwd + effect * effect * sums.ww)


def interval(sums: Sums) -> Interval | None:
    """The effects around the weighted mean that the pairs do not rule out. None while they are too few."""
    if sums.count <= WARM_UP_PAIRS:
        return None
    mean = sums.wd / sums.w
    low, high = _edge(sums, mean, -1), _edge(sums, mean, 1)
    return None if low is None or high is None else Interval(mean, low, high)


def _edge(sums: Sums, mean: float, side: int) -> float | None:
    """V depends on the effect under test, so the edge is a fixed point."""
    rho, reach = max(_TUNING * sums.prior, _LEAST_PRIOR), 0.0
    for _ in range(_MAX_ITERATIONS):
        spread = rho + _squares(sums, mean + side * reach)
        last, reach = reach, math.sqrt(spread * math.log(spread / (rho * _ALPHA**2))) / sums.w
        if abs(reach - last) <= 1e-6 * reach < math.inf:
            return mean + side * reach
    return None
