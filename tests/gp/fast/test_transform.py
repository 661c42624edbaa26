from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest

from gpenergyd import gp
from tests.gp.draws import TIMES


def direct(sources, weights, targets, length):
    return np.exp(-0.5 * np.minimum(abs(targets[:, None] - sources) / length, 30) ** 2) @ weights


@pytest.mark.parametrize("times", TIMES)
def test_is_within_eps_of_the_direct_sum(times):
    rng = np.random.default_rng(1)
    for _ in range(60):
        n, length, eps = rng.choice([1, 2, 7, 60, 300]), 10 ** rng.uniform(-2, 4), 10 ** rng.uniform(-14, -1)
        sources, weights = TIMES[times](n, rng), rng.normal(size=n) + rng.choice([0, 3])
        targets = rng.choice(sources, 150) + rng.normal(size=150) * length * rng.choice([0, 1, 5, 1e6], 150)
        error = gp.gauss_transform(sources, weights, targets, length, eps) - direct(
            sources, weights, targets, length
        )
        assert abs(error).max() <= eps * abs(weights).sum()


@pytest.mark.parametrize("eps", [1e-2, 1e-5, 1e-8, 1e-11, 1e-14])
@pytest.mark.parametrize("length", [1.0, 1.2, 1.34, 1.5, 1.99])
def test_holds_its_bound_when_all_the_weight_is_at_a_box_edge(length, eps):
    targets = np.linspace(-20, 20, 4001)
    for place in (0.0, -1e-300, 3.999999, 7.999999, 2.0):
        sums = gp.gauss_transform([place], [1.0], targets, length, eps)
        assert abs(sums - np.exp(-0.5 * ((targets - place) / length) ** 2)).max() <= eps


@pytest.mark.parametrize("length", [1e-200, 1e-9, 1e-6, 1e12, 1e200])
def test_tiny_and_huge_lengths_far_from_zero(length):
    rng = np.random.default_rng(2)
    points, weights = 1.8e9 + rng.integers(0, 50, 400) * 2.0**-22, rng.normal(size=400)
    sums = gp.gauss_transform(points, weights, points, length)
    assert sums == pytest.approx(direct(points, weights, points, length), abs=1e-11 * abs(weights).sum())


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("length", [np.float32(3), np.float64(1e10), np.int64(3)])
def test_takes_numpy_scalars_as_lengths(length):
    assert gp.gauss_transform([0], [1], [length], length) == pytest.approx([np.exp(-0.5)])


def test_takes_lists_integers_columns_and_strided_views():
    grid = np.arange(40.0)
    expected = direct(grid[::2], np.ones(20), grid[::-1], 3.0)
    for sources in (
        grid[::2],
        list(range(0, 40, 2)),
        grid[::2, None].astype(np.float32),
        grid[::2].astype(">f8"),
    ):
        assert gp.gauss_transform(sources, [1] * 20, grid[::-1], 3) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("length", [0.3, 7.0, 1e5])
def test_threads_give_the_same_bits(length):
    rng = np.random.default_rng(3)
    sources, targets = np.sort(rng.uniform(0, 1e5, 10**5)), np.sort(rng.uniform(-2e5, 1e5, 3 * 10**5))
    arguments = sources, rng.normal(size=10**5), targets, length
    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(gp.gauss_transform(*arguments, executor=pool), gp.gauss_transform(*arguments))


def test_processes_give_the_same_bits_and_are_sent_only_halos_twice():
    sent = []

    class Counting(ProcessPoolExecutor):
        def map(self, function, calls, parts, **options):
            sent.extend(len(part.sources) for part in parts)
            return super().map(function, calls, parts, **options)

    points = np.arange(3e5)
    arguments = points, np.sin(points), points, 10.0
    with Counting(1, get_context("spawn")) as pool:
        assert np.array_equal(gp.gauss_transform(*arguments, executor=pool), gp.gauss_transform(*arguments))
    assert len(sent) > 1
    assert sum(sent) <= len(points) + 250 * len(sent)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, np.nan], [1, 1], [0], 1), "sources holds NaN"),
        ((np.array([0, np.nan, 1]), [1, 1, 1], [0], 1), "sources holds NaN"),
        (([0], [np.inf], [0], 1), "weights holds NaN or infinity"),
        (([0], [1], np.array([0, np.inf]), 1), "targets holds NaN or infinity"),
        (([], [], [0], 1), "sources is empty"),
        (([0], [1], [], 1), "targets is empty"),
        (([0, 1], [1], [0], 1), "differ in length: 2 and 1"),
        ((np.ones((2, 2)), [1, 1], [0], 1), "one-dimensional"),
        (([0], [1j], [0], 1), "complex"),
        (([0], [1], [0], 0), "length must be"),
        (([0], [1], [0], np.nan), "length must be"),
        (([0], [1], [1e200], 1e-200), "too small"),
        (([0], [1], [0], 1, 1e-16), "eps must be"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        gp.gauss_transform(*arguments)
