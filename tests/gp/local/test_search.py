"""The four local models share their learning, so PIC stands for them all."""

import numpy as np
import pytest

from gpenergyd import gp
from gpenergyd.gp import scores


def noisy(function, n, d, sd=0.1):
    rng = np.random.default_rng(1)
    X = rng.random((n, d))
    return X, function(X) + sd * rng.normal(size=n)


def cycle_on_a_trend(X):
    return 50 * X[:, 0] + np.sin(130 * X[:, 0])


@pytest.mark.parametrize(
    ("function", "n", "d"),
    [
        (lambda X: np.sin(6 * X[:, 0]) + X[:, 1], 200, 10),
        (lambda X: 0 * X[:, 0], 200, 6),
        (cycle_on_a_trend, 500, 4),
        (lambda X: np.sin(14 * X[:, 3]) * np.cos(9 * X[:, 7]), 300, 12),
    ],
    ids=["two inputs of ten", "nothing", "a cycle along one input", "a pattern in two"],
)
def test_noise_is_told_from_a_short_term_in_many_dimensions(function, n, d):
    assert gp.PIC().fit(*noisy(function, n, d)).noise_ == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize("start", [(gp.SquaredExponential(), None), (gp.SquaredExponential(0.02, 2), 0.1)])
def test_given_kernel_does_not_take_a_cycle_for_noise(start):
    X, y = noisy(lambda X: cycle_on_a_trend(10 * X), 3000, 1)
    assert gp.PIC(*start).fit(10 * X, y).noise_ == pytest.approx(0.1, rel=0.3)


def test_faint_cycle_and_noise_are_found_on_a_steep_trend():
    X, y = noisy(lambda X: 5000 * X[:, 0] + 0.3 * np.sin(1000 * X[:, 0]), 2000, 1)
    assert gp.PIC().fit(X, y).noise_ == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize(("n", "sd"), [(120, 0.1), (900, 0.1), (900, 0)])
def test_linear_kernel_extends_a_line_far_from_zero(n, sd):
    X, y = noisy(lambda X: 50 * X[:, 0], n, 1, sd)
    mean, spread = gp.PIC(gp.Linear()).fit(1.7e9 + 6000 * X, y).predict([1.7e9 + 12000], return_std=True)
    np.testing.assert_allclose([mean[0], spread[0]], [100, sd], atol=0.1)


@pytest.mark.parametrize("kind", [gp.PIC, gp.DDM])
def test_curve_without_noise_is_followed(kind):
    X, y = noisy(lambda X: X[:, 0] ** 2, 900, 1, sd=0)
    assert kind().fit(X, y).predict([0.5]) == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize("kind", [gp.PIC, gp.DDM, gp.LPR, gp.BaggedGP])
def test_repeats_of_a_few_points_do_not_crowd_out_the_others(kind):
    rng, sites = np.random.default_rng(0), np.linspace(0, 1, 12)
    t, between = sites.repeat(500), sites[1:] - 1 / 22
    model = kind(gp.SquaredExponential(0.3), 0.1, optimize=False)
    mean = model.fit(t, np.sin(6 * t) + 0.1 * rng.normal(size=len(t))).predict(between)
    np.testing.assert_allclose(mean, np.sin(6 * between), atol=0.02)


def test_experts_grow_where_every_dimension_matters():
    X, y = noisy(lambda X: np.sin(3 * X + np.arange(10)).sum(axis=1), 800, 10)
    kernel = gp.SquaredExponential(2, 10)
    models = gp.LPR(kernel, 0.1, optimize=False, shared=False), gp.ExactGP(kernel, 0.1, optimize=False)
    errors = [scores.mean_squared_error(y[700:], m.fit(X[:700], y[:700]).predict(X[700:])) for m in models]
    assert errors[0] < 1.1 * errors[1]  # Experts half as large give 1.8.
