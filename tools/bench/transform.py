"""The Gauss transform at 1e-11 beside finufft, on one thread, and then on two."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from time import perf_counter

import finufft
import numpy as np

from gpenergyd import gp
from tools.bench.gp_series import sample_times, seconds
from tools.markdown import print_head, print_row

EPS = 1e-11


def by_finufft(x, weights, length, **options):
    """A type 1 transform, the Gaussian's spectrum, and a type 2. One plan serves both."""
    reach = np.sqrt(2 * np.log(1 / EPS))
    period = x[-1] - x[0] + reach * length
    half = int(reach * period / (2 * np.pi * length)) + 1
    # It refuses a precision that rounding denies to so many modes, so there it may be less exact than we are.
    eps = max(EPS, 1e-15 * half)
    plan = finufft.Plan(1, (2 * half,), eps=eps, nthreads=1, **options)
    plan.setpts((x - x[0]) * (2 * np.pi / period))
    modes = plan.execute(weights.astype(complex))
    frequencies = np.arange(-half, half) * (2 * np.pi * length / period)
    modes *= np.exp(-(frequencies**2) / 2) * (np.sqrt(2 * np.pi) * length / period)
    return plan.execute_adjoint(modes).real


def compare(count, length, rng):
    x, weights = sample_times("uneven", count, rng), rng.normal(size=count)
    sums = gp.gauss_transform(x, weights, x, length, EPS)
    assert np.abs(sums - by_finufft(x, weights, length)).max() < 10 * EPS * np.abs(weights).sum()
    ours = seconds(partial(gp.gauss_transform, x, weights, x.copy(), length, EPS))
    settings = product((2.0, 1.5), (0, 1))
    theirs = min(
        seconds(partial(by_finufft, x, weights, length, upsampfac=factor, spread_sort=sort), 0.01)
        for factor, sort in settings
    )
    print_row(
        f"{count:,}",
        length,
        f"{1e9 * ours / count:.1f}",
        f"{1e9 * theirs / count:.0f}",
        f"{theirs / ours:.1f}",
    )


def awkward_input(count, rng):
    weights = rng.normal(size=count)
    shuffled = rng.uniform(0, count, count)
    clustered = rng.choice(rng.uniform(0, 1e12, 100), count) + rng.normal(size=count) * rng.choice(
        [0.01, 1e3], count
    )
    times = (seconds(partial(gp.gauss_transform, x, weights, x, 10.0)) for x in (shuffled, clustered))
    print_row(f"{count:,}", *(f"{1e9 * time / count:.0f}" for time in times))


def two_threads(length, rng):
    x, weights = sample_times("uneven", 10**6, rng), rng.normal(size=10**6)
    alone = partial(gp.gauss_transform, x, weights, x, length)
    with ThreadPoolExecutor(2) as pool:
        together = partial(alone, executor=pool)
        assert np.array_equal(alone(), together())
        one, two = seconds(alone, 0.5, perf_counter), seconds(together, 0.5, perf_counter)
    print_row(length, f"{1e3 * one:.1f}", f"{1e3 * two:.1f}", f"{one / two:.2f}")


def main():
    rng = np.random.default_rng(0)
    print_head("n", "length, in steps", "ns a point", "finufft", "ratio")
    for count, length in product((256, 1000, 10**4, 10**5, 10**6), (1.3, 3, 10, 1000)):
        compare(count, length, rng)
    print_head("n", "unsorted: ns a point", "unsorted and clustered")
    for count in (10**4, 10**5, 10**6):
        awkward_input(count, rng)
    print_head("length, in steps", "one thread: ms", "two threads: ms", "ratio")
    for length in (3, 10, 1000):
        two_threads(length, rng)


if __name__ == "__main__":
    main()
