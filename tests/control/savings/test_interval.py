import numpy as np
import pytest

from gpenergyd.control.savings.interval import add_pair, interval
from gpenergyd.model.savings import Sums


def intervals(differences, every):
    sums = Sums()
    for count, difference in enumerate(differences.tolist(), 1):
        add_pair(sums, difference)
        if count % every == 0 and (found := interval(sums)):
            yield found


def test_covers_the_truth_at_all_times_under_heavy_tailed_and_changing_noise():
    random = np.random.default_rng(0)
    missed = 0
    for _ in range(200):
        noise = random.standard_t(2, 500) * np.repeat(random.lognormal(0, 1, 10), 50)
        missed += any(not found.low <= 3 <= found.high for found in intervals(3 + noise, 10))
    assert missed <= 10


def test_is_less_than_twice_as_wide_as_an_ordinary_interval():
    (found,) = intervals(np.random.default_rng(1).normal(0, 1, 1000), 1000)
    assert 1.96 < (found.high - found.mean) * 1000**0.5 < 2 * 1.96


def test_large_effect_does_not_widen_its_own_interval():
    noise = np.random.default_rng(3).normal(0, 1, 45)
    (small,), (large,) = intervals(noise, 45), intervals(100 + noise, 45)
    assert large.high - large.low == pytest.approx(small.high - small.low)


def test_a_few_pairs_give_no_interval():
    assert not list(intervals(np.random.default_rng(2).normal(50, 1, 12), 1))


def test_noiseless_meter_gives_the_exact_effect():
    (found,) = intervals(np.full(100, 4.0), 100)
    assert found.mean == pytest.approx(4) and 3.99 < found.low < 4
