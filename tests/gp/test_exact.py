import tracemalloc
from functools import partial

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.model_selection import GridSearchCV

from gpenergyd import gp
from gpenergyd.gp import likelihood


def sample(n=80, d=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 10, (n, d))
    return X, np.sin(X).sum(axis=1) + 0.2 * rng.normal(size=n)


@pytest.mark.parametrize(
    ("ours", "theirs", "d"),
    [
        (gp.SquaredExponential([1, 3], 2), 4 * sk.RBF([1, 3]), 2),
        *[(gp.Matern(nu, 2, 1.5), 2.25 * sk.Matern(2, nu=nu), 3) for nu in (0.5, 1.5, 2.5)],
        (gp.RationalQuadratic(2, alpha=0.7), sk.RationalQuadratic(2, 0.7), 2),
        (gp.Periodic(6, 0.5) * gp.SquaredExponential(9), sk.ExpSineSquared(0.5 * 2**0.5, 6) * sk.RBF(9), 1),
        (gp.Linear() + gp.Matern(), sk.DotProduct() + sk.Matern(), 2),
    ],
)
def test_predictions_agree_with_scikit_learn(ours, theirs, d):
    (X, y), (new, _) = sample(d=d), sample(d=d, seed=1)
    model = gp.ExactGP(ours, 0.3, optimize=False, center=False).fit(X, y)
    peer = GaussianProcessRegressor(theirs + sk.WhiteKernel(0.09), alpha=0, optimizer=None).fit(X, y)
    np.testing.assert_allclose(model.predict(new, True), peer.predict(new, True), atol=1e-9)
    np.testing.assert_allclose(model.predict(new), peer.predict(new), atol=1e-9)
    assert model.log_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_)


def test_learning_reaches_scikit_learns_optimum():
    X, y = sample()
    model = gp.ExactGP(center=False).fit(X, y)
    peer = GaussianProcessRegressor(1.0 * sk.RBF() + sk.WhiteKernel(0.1)).fit(X, y)
    assert model.log_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-4)


def test_learning_survives_a_start_in_the_wrong_units():
    X, y = sample()
    plain = gp.ExactGP().fit(X, y)
    scaled = gp.ExactGP(gp.SquaredExponential(), 0.1).fit(1.7e9 + 3600 * X, 1e10 * y)
    assert scaled.noise_ == pytest.approx(1e10 * plain.noise_, rel=0.01)


@pytest.mark.parametrize("kind", [gp.ExactGP, gp.DDM, gp.PIC, gp.LPR])
def test_a_few_points_widen_the_band_and_keep_the_mean(kind):
    X, y = sample(6)
    learned = kind(gp.Matern()).fit(X, y)
    mean, sd = gp.ExactGP(learned.kernel_, learned.noise_, optimize=False).fit(X, y).predict([5, 20], True)
    assert learned.predict([5, 20]) == pytest.approx(mean)
    assert np.all(learned.predict([5, 20], True)[1] > sd)


@pytest.mark.parametrize(("points", "period"), [(150, 12), (500, 24), (500, 7), (900, 24)])
@pytest.mark.parametrize(
    "kernel", [None, gp.Matern(2.5, 1e5), gp.SquaredExponential() + gp.SquaredExponential()], ids=repr
)
def test_a_cycle_on_a_trend_is_not_taken_for_noise(points, period, kernel):
    t = np.arange(points)
    y = 0.1 * t + np.sin(2 * np.pi * t / period) + 0.1 * np.random.default_rng(0).normal(size=points)
    assert gp.ExactGP(kernel).fit(t, y).noise_ == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_cycle_along_one_of_many_axes_is_found(axis):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 6))
    y = 10 * X[:, 0] + np.sin(60 * X[:, axis]) + 0.1 * rng.normal(size=300)
    assert gp.ExactGP().fit(X, y).noise_ == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("d", [1, 10])
def test_pure_noise_is_not_taken_for_a_pattern(d, seed):
    rng = np.random.default_rng(seed)
    X = np.arange(100) if d == 1 else rng.uniform(size=(100, d))
    assert gp.ExactGP().fit(X, rng.normal(size=100)).noise_ > 0.7


@pytest.mark.parametrize("n", [4, 30])
@pytest.mark.parametrize("d", [1, 8])
def test_learning_never_ends_worse_than_its_start(n, d):
    X, y = sample(n, d)
    start = np.ones(d) + 1.0
    objective = partial(likelihood.expand, X=X, y=y - y.mean())
    peak = likelihood.learn(objective, gp.SquaredExponential(start), 1e-3, count=n, spread=y.std())
    given, learned = (gp.ExactGP(*peak, optimize=optimize).fit(X, y) for optimize in (False, True))
    assert learned.log_likelihood_ >= given.log_likelihood_ - 1e-6


@pytest.mark.parametrize("kind", [gp.SquaredExponential, gp.RationalQuadratic])
def test_memory_does_not_grow_with_the_dimension(kind):
    X, y = sample(500, 150)
    tracemalloc.start()
    try:
        gp.ExactGP(kind(np.full(150, 30.0)), max_iter=1).fit(X, y).predict(X, return_std=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.size * len(X) * 8 / 3  # a third of one array of all the separations


def test_progress_is_reported_at_each_stage():
    reports = []
    gp.ExactGP(max_iter=2, progress=lambda *report: reports.append(report)).fit(*sample()).predict([1], True)
    assert list(dict.fromkeys(stage for stage, _, _ in reports)) == ["learning", "fitting", "predicting"]
    assert all(0 <= done < total for _, done, total in reports)


@pytest.mark.parametrize("kind", [gp.ExactGP, gp.PIC])
def test_one_point_claims_no_certainty(kind):
    _, sd = kind(gp.Matern(scale=4), 3).fit([0], [7]).predict([99], return_std=True)
    assert sd == pytest.approx(5)


@pytest.mark.parametrize("points", [5, 150, 1100])
def test_likelihood_gradient_matches_differences(points):
    X, y = sample(points, d=2)
    kernel = gp.Matern(1.5, [1, 2]) + gp.RationalQuadratic(3)
    theta = likelihood.pack(kernel, 0.3)

    def deviance(at):
        return likelihood.deviance(*likelihood.unpack(kernel, at), X, y)

    expected = [(deviance(theta + h) - deviance(theta - h)) / 2e-5 for h in 1e-5 * np.eye(len(theta))]
    np.testing.assert_allclose(likelihood.expand(kernel, 0.3, X, y).gradient, expected, rtol=1e-5)


@pytest.mark.parametrize("n", [1, 20])
def test_constant_targets_are_predicted(n):
    mean, sd = gp.ExactGP().fit(np.arange(n), np.full(n, 0.1)).predict([0.5, 99], return_std=True)
    assert list(mean) == [0.1, 0.1]
    assert np.all(sd > 0)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([1, np.nan], [1, 2], "X holds NaN or infinity, first in row 1"),
        ([1, 2], [np.inf, 2], "y holds NaN"),
        ([], [], "empty"),
        ([1, 2], [1], "differ in length"),
        ([1, 2], [[1, 2], [3, 4]], "one value a point"),
        (["a"], [1], "array of numbers"),
        (np.arange(30_000), np.arange(30_000), "at most 20,000"),
    ],
)
def test_bad_input_is_refused_by_name(X, y, cause):
    with pytest.raises(ValueError, match=cause):
        gp.ExactGP().fit(X, y)


def test_prediction_needs_a_fit_in_the_same_dimensions():
    with pytest.raises(gp.NotFittedError):
        gp.ExactGP().predict([1])
    with pytest.raises(ValueError, match="fitted on 2"):
        gp.ExactGP(optimize=False).fit(*sample(d=2)).predict([1, 2])


def test_singular_covariance_is_an_error():
    with pytest.raises(gp.ConvergenceError, match="raise the noise"):
        gp.ExactGP(gp.SquaredExponential(100), 1e-12, optimize=False).fit(*sample())


def test_models_work_in_scikit_learns_searches():
    search = GridSearchCV(gp.ExactGP(optimize=False), {"noise": [0.2, 20]}, cv=2).fit(*sample())
    assert search.best_params_ == {"noise": 0.2}


@pytest.mark.parametrize(
    ("X", "cause"),
    [(np.array(["2026-01-01", "NaT"], "M8[s]"), "no unit"), (np.ma.masked_equal([0.0, 1.0], 1), "masked")],
)
def test_dates_and_masked_values_are_refused(X, cause):
    with pytest.raises(ValueError, match=cause):
        gp.ExactGP().fit(X, [1, 2])
