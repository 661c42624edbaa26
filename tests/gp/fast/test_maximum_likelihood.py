import numpy as np
import pytest

from gpenergyd import gp
from gpenergyd.gp import Matern, SquaredExponential
from gpenergyd.gp.fast.search import Search
from tests.gp.draws import TIMES, draw


def log_likelihood(kernel, noise, t, y):
    return gp.ExactGP(kernel, noise, optimize=False).fit(t, y).log_likelihood_


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize(("length", "noise"), [(1.5, 0.3), (6, 0.003), (10, 1.0), (60, 0.03)])
@pytest.mark.parametrize("truth", [SquaredExponential(), Matern(0.5), Matern(1.5)], ids=repr)
def test_from_any_start_is_as_likely_as_the_truth(truth, length, noise, times):
    rng = np.random.default_rng([len(times), int(length)])
    t = TIMES[times](250, rng)
    y = draw(truth.rescaled(1, length), noise, t, rng)
    least = log_likelihood(truth.rescaled(1, length), noise, t, y) - 0.5
    for kernel, start in ((truth.rescaled(1e3, 1e-4), 1e-6), (truth.rescaled(1e-3, 1e6), 50.0)):
        model = gp.FastGP(kernel, start).fit(t, y)
        assert log_likelihood(model.kernel_, model.noise_, t, y) > least


@pytest.mark.parametrize("times", ["gappy", "uneven"])
@pytest.mark.parametrize(
    "kernel", [SquaredExponential(8), Matern(2.5, 8), SquaredExponential(30) + Matern(1.5, 3, 0.5)], ids=repr
)
def test_reaches_the_exact_maximum(kernel, times):
    rng = np.random.default_rng(1)
    t = TIMES[times](200, rng)
    y = draw(kernel, 0.1, t, rng)
    model = gp.FastGP(kernel, 0.1).fit(t, y)
    best = gp.ExactGP(kernel, 0.1).fit(t, y).log_likelihood_
    assert log_likelihood(model.kernel_, model.noise_, t, y) > best - 0.2


def shortfall(truth, start, t, rng):
    """By how many nats the truth is likelier than what is learned."""
    y = draw(truth, 0.03, t, rng)
    model = gp.FastGP(start).fit(t, y)
    return log_likelihood(truth, 0.03, t, y) - log_likelihood(model.kernel_, model.noise_, t, y)


def test_sees_inside_bursts_of_samples():
    rng, index = np.random.default_rng(5), np.arange(240)
    t = index // 30 * 300.0 + index % 30
    assert max(shortfall(SquaredExponential(1.7), None, t[rng.random(240) < 0.8], rng) for _ in range(30)) < 1


def test_gives_each_term_of_a_sum_its_own_part():
    rng = np.random.default_rng(6)
    truth, start = SquaredExponential(4) + Matern(2.5, 40), SquaredExponential(500) + Matern(2.5, 0.1)
    assert max(shortfall(truth, start, TIMES["uneven"](200, rng), rng) for _ in range(20)) < 1


def test_one_smooth_term_takes_the_likelier_of_two_lengths():
    rng, kernel = np.random.default_rng(7), SquaredExponential(3, 0.3) + SquaredExponential(30)
    for _ in range(20):
        t = TIMES["gappy"](200, rng)
        y = draw(kernel, 0.4, t, rng)
        model = gp.FastGP().fit(t, y)
        best = max(gp.ExactGP(term, 0.4).fit(t, y).log_likelihood_ for term in kernel.terms)
        assert log_likelihood(model.kernel_, model.noise_, t, y) > best - 0.5


def test_noise_too_low_to_see_is_not_taken_for_none():
    rng, t = np.random.default_rng(4), np.arange(300.0)
    noises = [gp.FastGP(Matern()).fit(t, y).noise_ for y in draw(Matern(1.5, 5), 0.01, t, rng, series=20)]
    assert min(noises) > 0.002


def test_learns_the_same_in_any_units():
    rng = np.random.default_rng(2)
    t = TIMES["gappy"](300, rng)
    y = draw(SquaredExponential(9), 0.2, t, rng)
    plain, scaled = gp.FastGP().fit(t, y), gp.FastGP().fit(1.8e9 + 3600 * t, 5e12 + 1e9 * y)
    assert scaled.kernel_.theta == pytest.approx(plain.kernel_.rescaled(1e9, 3600).theta, abs=0.01)
    assert scaled.noise_ == pytest.approx(1e9 * plain.noise_, rel=0.01)


@pytest.mark.parametrize(("length", "noise"), [(3, 0.1), (3000, 2.0)])
def test_a_long_series_shows_short_and_long_lengths(length, noise):
    rng = np.random.default_rng(3)
    t = np.arange(200_000.0)
    signal = gp.gauss_transform(t, rng.normal(size=len(t)), t, length / 2**0.5)
    model = gp.FastGP().fit(t, signal / signal.std() + noise * rng.normal(size=len(t)))
    assert model.kernel_.length == pytest.approx(length, rel=0.25)
    assert model.noise_ == pytest.approx(noise, rel=0.05)


@pytest.mark.parametrize(
    ("t", "y"),
    [
        (np.arange(100.0), np.arange(100.0)),
        (np.arange(100.0), np.sin(np.arange(100) / 5)),
        (np.arange(5000.0), np.arange(5000) > 2500),
        (np.arange(50_000.0), np.arange(50_000) == 4321),
        (np.zeros(50), np.arange(50.0)),
        (np.repeat([0.0, 1.0], 30), np.repeat([3.0, 4.0], 30)),
        (np.array([0, 1e-9, 2e-9, 3e-9, 1e9]), np.array([1, 2, 1, 2, 5])),
        (np.arange(4.0), np.array([0, 1, 0, 1])),
    ],
    ids=["line", "no noise", "step", "one spike", "one time", "two times", "outlying time", "four samples"],
)
@pytest.mark.parametrize("kernel", [None, SquaredExponential() + Matern(0.5)], ids=["default", "sum"])
def test_degenerate_series_get_bands_that_cover_them(kernel, t, y):
    mean, sd = gp.FastGP(kernel).fit(t, y).predict(t, return_std=True)
    assert np.mean(abs(y - mean) < 3 * sd) > 0.95
    assert sd.max() <= 2 * np.ptp(y + 0.0)


@pytest.mark.parametrize("times", ["even", "uneven", "unix"])
@pytest.mark.parametrize("count", [60, 500, 5000])
@pytest.mark.parametrize(
    "start", [(), (SquaredExponential(10, 2), 0.1), (SquaredExponential() + SquaredExponential(),)], ids=repr
)
def test_a_cycle_on_a_trend_is_not_taken_for_noise(start, count, times):
    rng = np.random.default_rng(count)
    t = TIMES[times](count, rng)
    y = 50 * (t - t[0]) / count + np.sin(2 * np.pi * t / 24) + 0.1 * rng.normal(size=count)
    assert gp.FastGP(*start).fit(t, y).noise_ == pytest.approx(0.1, rel=0.3)


@pytest.mark.parametrize("count", [30, 300])
@pytest.mark.parametrize("kernel", [SquaredExponential(), Matern(2.5)], ids=repr)
def test_never_ends_less_likely_than_it_started(kernel, count):
    rng = np.random.default_rng(count)
    t = TIMES["uneven"](count, rng)
    y = 10 * np.sin(5 * t / count) + np.sin(t / 3) + 0.3 * np.sin(t) + 0.05 * rng.normal(size=count)
    for length in (1.5, 4, count / 3):
        start = gp.ExactGP(kernel.rescaled(7, length), 0.1).fit(t, y)
        model = gp.FastGP(start.kernel_, start.noise_).fit(t, y)
        assert log_likelihood(model.kernel_, model.noise_, t, y) > start.log_likelihood_ - 0.5


@pytest.mark.parametrize(("count", "slope", "period"), [(100, 10, 7), (3000, 1, 7), (20_000, 0.1, 24)])
def test_the_default_kernel_gains_a_term_for_a_cycle_on_a_steep_trend(count, slope, period):
    t = np.arange(float(count))
    y = slope * t + np.sin(2 * np.pi * t / period) + 0.1 * np.random.default_rng(8).normal(size=count)
    assert gp.FastGP().fit(t, y).noise_ == pytest.approx(0.1, rel=0.25)


def test_a_cycle_is_found_although_the_subset_of_a_long_series_speaks_against_it():
    t = np.arange(20_000.0)
    y = 0.01 * t + np.sin(2 * np.pi * t / 12) + 0.1 * np.random.default_rng(9).normal(size=len(t))
    assert gp.FastGP(SquaredExponential()).fit(t, y).noise_ == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("count", [500, 20_000])
def test_the_default_kernel_turns_rough_for_a_random_walk_but_a_given_one_keeps_its_form(count):
    rng, t = np.random.default_rng(10), np.arange(float(count))
    y = rng.normal(size=count).cumsum() + 0.5 * rng.normal(size=count)
    model = gp.FastGP().fit(t, y)
    assert model.kernel_.nu == 0.5
    assert model.noise_ == pytest.approx(0.5, rel=0.3)
    assert type(gp.FastGP(SquaredExponential()).fit(t, y).kernel_) is SquaredExponential


def test_noise_is_not_passed_off_as_a_short_or_rough_term():
    rng, t = np.random.default_rng(11), np.arange(150.0)
    assert np.quantile([gp.FastGP().fit(t, y).noise_ for y in rng.normal(size=(40, 150))], 0.1) > 0.85
    cycles = 10 * np.sin(t / 30) + np.sin(t / 1.5) + 0.3 * np.sin(t * 1.5)
    assert min(gp.FastGP().fit(t, cycles + y).noise_ for y in 0.05 * rng.normal(size=(10, 150))) > 0.03


def test_a_cycle_on_a_long_steep_trend_is_not_called_a_random_walk():
    t = np.arange(300_000.0)
    model = gp.FastGP().fit(t, t / 100 + np.sin(t / 20) + 0.1 * np.random.default_rng(0).normal(size=len(t)))
    assert len(model.kernel_.terms) == 2
    assert model.noise_ == pytest.approx(0.1, rel=0.1)


def test_lengths_far_too_long_for_the_series_are_not_tried(monkeypatch):
    tried, exact = [], Search.exact

    def spy(search, t, y, starts, descents, max_iter):
        tried.extend([np.exp(starts[0][0])] * (max_iter == 1))
        return exact(search, t, y, starts, descents, max_iter)

    monkeypatch.setattr(Search, "exact", spy)
    t = np.arange(2000.0)
    y = 5 * np.sin(t / 100) + np.sin(t / 4) + 0.1 * np.random.default_rng(0).normal(size=len(t))
    model = gp.FastGP(SquaredExponential(200)).fit(t, y)
    assert model.noise_ == pytest.approx(0.1, rel=0.2)
    assert model.kernel_.length < max(tried) < 600
