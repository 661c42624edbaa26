"""Every model, with its defaults, on many kinds of data: is the error low, and is the band honest?"""

from functools import cache

import numpy as np
import pytest

from gpenergyd import gp
from gpenergyd.gp import scores

MOST_DIMENSIONS = {
    "ExactGP": 20,
    "FastGP": 1,
    "DistributedGP": 1,
    "DDM": 2,
    "PIC": 20,
    "LPR": 20,
    "BaggedGP": 20,
}
MOST_EXACT_POINTS = 1000  # to keep the test quick
NEAR = 1.3  # times the root mean square error of the best exact fit

# Functions on the unit cube.
SHAPES = {
    "smooth": lambda U: np.sin(6 * U[:, 0]) + U[:, -1],
    "cycle on a trend": lambda U: 50 * U[:, 0] + np.sin(2 * np.pi * 21 * U[:, 0]),
    "growth": lambda U: np.exp(5 * U[:, 0]),
    "steps": lambda U: np.floor(4 * U[:, 0]) % 3,
    "line": lambda U: 3 * U.sum(axis=1),
    "every input": lambda U: np.sin(3 * U + np.arange(U.shape[1])).sum(axis=1),
    "nothing": lambda U: 0 * U[:, 0],
}
# The shape, the points, their dimensions, and a twist.
CASES = [
    ("smooth", 40, 1, ""),
    ("smooth", 300, 1, "far from zero"),
    ("smooth", 300, 1, "outliers"),
    ("nothing", 200, 1, ""),
    ("line", 200, 1, "far from zero"),
    ("cycle on a trend", 500, 1, "on a grid"),
    ("cycle on a trend", 300, 1, "far from zero"),
    ("cycle on a trend", 5000, 1, ""),
    ("growth", 400, 1, "on a grid"),
    ("steps", 400, 1, ""),
    ("smooth", 300, 2, "outliers"),
    ("every input", 5000, 2, "far from zero"),
    ("every input", 500, 5, ""),
    ("smooth", 600, 10, "bell-shaped"),
    ("smooth", 250, 20, ""),
]
FEW = [("every shape", 5, 1), ("every shape", 12, 1), ("every shape", 10, 5)]


def name(case):
    shape, points, dimensions, *twist = case
    return " ".join([shape, f"{points}x{dimensions}", *twist]).strip()


def trials(cases):
    return [
        pytest.param(model, case, id=f"{model}-{name(case)}")
        for case in cases
        for model, most in MOST_DIMENSIONS.items()
        if case[2] <= most and (model != "ExactGP" or case[1] <= MOST_EXACT_POINTS)
    ]


def draw(shape, points, dimensions, twist="", seed=0, held_out=600):
    """Points and noisy targets to learn from, and others to test on, of which a third are at known points."""
    rng = np.random.default_rng(seed)
    U = rng.uniform(size=(points + held_out, dimensions))
    if twist == "on a grid":
        U[:points, 0] = np.arange(points) / points
    if twist == "bell-shaped":
        U = rng.normal(size=U.shape) / 3
    U[points:][2::3] = U[rng.integers(points, size=held_out // 3)]
    errors = 0.1 * rng.normal(size=len(U))
    if twist == "outliers":
        errors[::25] += rng.choice([-2, 2], len(errors[::25]))
    X, y = 1.7e9 + 86400 * U if twist == "far from zero" else 500 * U, SHAPES[shape](U) + errors
    return X[:points], y[:points], X[points:], y[points:]


def exact_fits(X, y):
    """Smooth and rough kernels, from long and short lengths."""
    ranges = np.ptp(X, axis=0)
    for kernel in (gp.SquaredExponential(ranges / 50), gp.Matern(2.5, ranges), gp.Matern(0.5, ranges)):
        learned = gp.ExactGP(kernel.rescaled(y.std()), y.std() / 50, max_iter=25).fit(X[:300], y[:300])
        given = gp.ExactGP(learned.kernel_, learned.noise_, optimize=False)
        yield given.fit(X[:MOST_EXACT_POINTS], y[:MOST_EXACT_POINTS])


@cache
def least_error(case):
    X, y, new, truth = draw(*case)
    return min(scores.mean_squared_error(truth, fit.predict(new)) for fit in exact_fits(X, y))


@pytest.mark.parametrize(("model", "case"), trials(CASES))
def test_error_is_near_the_best_exact_fits_and_the_band_covers(model, case):
    X, y, new, truth = draw(*case)
    mean, sd = getattr(gp, model)().fit(X, y).predict(new, return_std=True)
    assert (scores.mean_squared_error(truth, mean) / least_error(case)) ** 0.5 < NEAR
    assert 0.88 <= scores.coverage(truth, mean, sd) <= 0.99


@pytest.mark.parametrize(("model", "case"), trials(FEW))
def test_bands_from_a_few_points_cover_on_average(model, case):
    covered = []
    for seed, shape in enumerate(3 * list(SHAPES)):
        X, y, new, truth = draw(shape, *case[1:], seed=seed, held_out=30)
        covered.append(scores.coverage(truth, *getattr(gp, model)().fit(X, y).predict(new, return_std=True)))
    assert 0.88 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(
    "model", [gp.ExactGP(), gp.FastGP(), gp.DistributedGP(gp.SquaredExponential(10))], ids=repr
)
def test_noise_with_outliers_is_not_taken_for_a_short_pattern(model):
    for seed in range(8):
        X, y, new, truth = draw("nothing", 60, 1, "outliers", seed)
        assert scores.coverage(truth[2::3], *model.fit(X, y).predict(new[2::3], return_std=True)) > 0.88


@pytest.mark.parametrize("model", MOST_DIMENSIONS)
def test_one_stray_point_does_not_hide_the_pattern(model):
    X, y, new, truth = draw("smooth", 200, 1)
    X[0] = 1e12
    assert scores.mean_squared_error(truth, getattr(gp, model)().fit(X, y).predict(new)) < 0.15**2


def test_an_even_series_can_be_asked_about_times_in_a_far_smaller_unit():
    y = np.sin(np.arange(50.0))
    model = gp.DistributedGP(gp.Matern(1.5), 0.1, optimize=False).fit(np.arange(50.0), y)
    assert model.predict([1.7e18]) == pytest.approx(y.mean())


@pytest.mark.parametrize("model", MOST_DIMENSIONS)
def test_a_far_query_gets_the_prior(model):
    X, y, _, _ = draw("steps", 200, 1)
    fit = getattr(gp, model)(gp.Matern(1.5, 50), 0.1, optimize=False).fit(X, y)
    mean, sd = fit.predict([1e300, -1e100], return_std=True)
    np.testing.assert_allclose([mean, sd], [[y.mean()] * 2, [1.01**0.5] * 2])
