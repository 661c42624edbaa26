import json
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from sklearn.base import clone

from gpenergyd import gp
from gpenergyd.gp import scores
from gpenergyd.gp.local.partition import Regions
from tests.gp.local.fields import field

MODELS = [gp.DDM, gp.PIC, gp.LPR, gp.BaggedGP]
KERNEL = gp.Matern(1.5, [0.2, 0.3]) + gp.Linear()
LIMITS = [
    (gp.DDM, {"mesh": gp.RectangularMesh(1)}),
    (gp.DDM, {"mesh": gp.RectangularMesh(1), "published": True, "shared": False}),
    (gp.PIC, {"blocks": 1, "inducing": 20}),
    (gp.PIC, {"blocks": 9, "inducing": 120, "halo": 0}),
    (gp.PIC, {"blocks": 9, "inducing": 120}),
    (gp.LPR, {"neighbours": 120, "experts": 4, "shared": True}),
    (gp.BaggedGP, {"size": 120, "replace": False}),
]


@pytest.mark.parametrize(("kind", "settings"), LIMITS)
@pytest.mark.parametrize("optimize", [False, True])
def test_limit_case_equals_the_exact_gp(kind, settings, optimize):
    (X, y), (new, _) = field(120), field(30, seed=1)
    kernel = gp.Matern(1.5, [0.2, 0.3]) if optimize else KERNEL
    model = kind(kernel, 0.1, optimize=optimize, **settings).fit(X, y)
    expected = gp.ExactGP(model.kernel_, model.noise_, optimize=False).fit(X, y).predict(new, True)
    np.testing.assert_allclose(model.predict(new, True), expected, atol=1e-7)


@pytest.mark.parametrize(("inducing", "blocks"), [(12, 5), (0, 5), (12, 90)])
def test_pic_without_a_halo_equals_its_dense_definition(inducing, blocks):
    (X, y), (new, _) = field(90), field(30, seed=1)
    kernel, U = gp.Matern(1.5, 0.3), field(inducing, seed=2)[0]
    model = gp.PIC(kernel, 0.1, inducing=U, blocks=blocks, halo=0, optimize=False, center=False).fit(X, y)
    both, labels = np.vstack([X, new]), np.empty(120)
    for label, rows in Regions(X, np.ones(2), 90 / blocks).assign(both).items():
        labels[rows] = label
    low_rank = kernel(both, U) @ np.linalg.solve(kernel(U), kernel(U, both))
    prior = np.where(labels[:, None] == labels, kernel(both), low_rank) + 0.01 * np.eye(120)
    weights = np.linalg.solve(prior[:90, :90], prior[:90, 90:])
    variance = np.diag(prior[90:, 90:] - prior[90:, :90] @ weights)
    np.testing.assert_allclose(model.predict(new, True), (y @ weights, np.sqrt(variance)), atol=1e-8)


@pytest.mark.parametrize("kind", MODELS)
def test_defaults_find_the_signal_and_the_noise_in_any_units(kind):
    (X, y), (new, truth) = field(700), field(200, seed=1)
    units = np.array([1e4, 1e-3])
    mean, sd = kind().fit(1e6 + X * units, 1e8 * y).predict(1e6 + new * units, return_std=True)
    assert scores.mean_squared_error(truth, mean / 1e8) < 0.125**2
    assert 0.9 <= scores.coverage(1e8 * truth, mean, sd) < 1


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("n", [1, 450])
def test_constant_targets_are_predicted(kind, n):
    mean, sd = kind(max_iter=3).fit(field(n)[0], np.full(n, 7.1)).predict([[0.5, 0.5], [9, 9]], True)
    assert list(mean) == [7.1, 7.1]
    assert np.all((sd > 0) & np.isfinite(sd))


@pytest.mark.parametrize("kind", MODELS)
def test_far_outside_the_data_the_prior_returns(kind):
    X, y = field(900)
    model = kind(gp.SquaredExponential(0.2), 0.1, optimize=False).fit(X, y)
    mean, sd = model.predict([[-1.7e308, 0], [1e300, 1e300], [-50, 0.5], [1e9, 1e9], *X], return_std=True)
    np.testing.assert_allclose([mean[:4], sd[:4]], [[y.mean()] * 4, [1.01**0.5] * 4])
    np.testing.assert_allclose(mean[4:], model.predict(X), atol=1e-8)


@pytest.mark.parametrize("kind", MODELS)
def test_heavily_repeated_points_give_their_means(kind):
    X = np.tile([0.0, 1.0], 20_500)
    y = 5 * X + np.random.default_rng(0).normal(size=len(X))
    mean, sd = kind(gp.Matern(), 1.0, optimize=False).fit(X, y).predict([0, 1], return_std=True)
    np.testing.assert_allclose([mean, sd], [[0, 5], [1, 1]], atol=0.35)


@pytest.fixture(scope="module")
def pools():
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(2, get_context("spawn")) as processes:
        yield [threads, processes]


@pytest.mark.parametrize("kind", MODELS)
def test_every_executor_gives_the_same_result(kind, pools, dask_client):
    (X, y), (new, _) = field(800), field(4, seed=1)
    model = kind(gp.Matern(), max_iter=2)
    expected = model.fit(X, y).predict(new, True)
    for executor in [*pools, dask_client]:
        found = clone(model.set_params(executor=executor)).fit(X, y).predict(new, True)
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_fitted_model_outlives_its_executor_and_its_input():
    X, y = field(500)
    with ThreadPoolExecutor(2) as pool:
        model = gp.PIC(optimize=False, executor=pool).fit(X, y)
        expected = model.predict([[0.5, 0.5]])
    X[:] = 0
    assert model.predict([[0.5, 0.5]]) == expected == pickle.loads(pickle.dumps(model)).predict([[0.5, 0.5]])


@pytest.mark.parametrize("kind", MODELS)
def test_prediction_does_not_depend_on_the_other_queries(kind):
    model, new = kind(optimize=False).fit(*field(1300)), field(20, seed=1)[0]
    np.testing.assert_allclose(model.predict(new)[:1], model.predict(new[:1]), atol=1e-10)


@pytest.mark.parametrize("kind", [gp.LPR, gp.BaggedGP])
def test_sites_and_bags_learn_their_own_noise(kind):
    X, y = field(1200, d=1)
    y += np.random.default_rng(1).normal(size=len(y)) * (X[:, 0] > np.median(X))
    model = kind(gp.SquaredExponential(0.2), shared=False, max_iter=10).fit(X, y)
    np.testing.assert_allclose(model.predict([0.1, 0.9], True)[1], [0.1, 1], rtol=0.4)


def test_seed_fixes_the_random_choices():
    X, y = field(300)
    means = [gp.BaggedGP(optimize=False, seed=seed).fit(X, y).predict(X[:1]) for seed in (1, 1, 2)]
    assert means[0] == means[1] != means[2]


def test_long_range_is_learned_and_carried_across_a_gap():
    rng = np.random.default_rng(0)
    t = np.delete(np.arange(6000.0), np.s_[2800:3200])
    y = 10 * np.sin(t / 1900) + np.sin(t / 3) + 0.1 * rng.normal(size=len(t))
    assert gp.PIC(learn_fraction=0.2).fit(t, y).predict([3000]) == pytest.approx(10, abs=1)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (gp.PIC(learn_fraction=0), "learn_fraction"),
        (gp.PIC(max_iter=0), "max_iter"),
        (gp.PIC(inducing=np.ones((3, 5))), "inducing points must have 2"),
        (gp.PIC(executor=4), "executor must be"),
        (gp.LPR(neighbours=0.5), "neighbours must be a whole number"),
        (gp.BaggedGP(bags=0), "bags"),
        (gp.DDM(p=4, q=2), "q must be at least p"),
        (gp.DDM(mesh=4), "mesh must be a Mesh"),
    ],
)
def test_bad_settings_are_refused_by_name(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(*field(20))


def test_regress_gives_the_same_result_on_a_scheduler_and_on_processes(dask_client, tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.column_stack(field(450)), delimiter=",")
    command = [sys.executable, "-c", "from gpenergyd.cli.gpenergyctl import main; main()", "regress"]
    command += ["rows.csv", "--test", "rows.csv", "--max-iter", "2", "--json"]
    on_dask, on_processes = (
        json.loads(subprocess.check_output([*command, *where], cwd=tmp_path))["mse"]
        for where in (["--scheduler", dask_client.scheduler.address], ["--jobs", "2"])
    )
    assert on_dask == pytest.approx(on_processes, rel=1e-9)
