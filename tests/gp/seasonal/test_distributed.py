import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpenergyd import gp
from tests.gp.seasonal.series import DAY, KERNEL, NOISE, drawn, noisy, office, wave

T, Y = drawn()
TARGETS = np.arange(-3, 255, 1.5)
HOURS = 3600.0 * np.arange(700)
FUSIONS = ["variance", "mirror", "softmax", "rbcm"]


def fixed(model, t=T, y=Y, kernel=KERNEL, noise=NOISE, **settings):
    return model(kernel, noise, optimize=False, **settings).fit(t, y).predict(TARGETS, return_std=True)


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize("fusion", FUSIONS)
def test_one_expert_is_the_exact_gp(fusion):
    assert_allclose(fixed(gp.DistributedGP, experts=1, fusion=fusion), fixed(gp.ExactGP), atol=1e-8)


@pytest.mark.parametrize("fusion", FUSIONS[:3])
def test_experts_that_all_hold_everything_are_the_exact_gp(fusion):
    ours = fixed(gp.DistributedGP, experts=4, overlap=len(T), fusion=fusion)
    assert_allclose(ours, fixed(gp.ExactGP), atol=1e-8)


@pytest.mark.parametrize(
    "case",
    [
        {"t": T[::-1], "y": Y[::-1]},
        {"t": T // 2},
        {"t": T[:1], "y": Y[:1]},
        {"y": np.full(240, 7.0)},
        {"kernel": gp.Linear(100) + KERNEL},
        {"kernel": gp.SquaredExponential(20), "noise": 1e-4, "y": np.sin(T / 20)},
    ],
    ids=["unsorted", "repeated", "one point", "constant", "not stationary", "nearly singular"],
)
def test_awkward_data_gets_the_exact_answer(case):
    assert_allclose(fixed(gp.DistributedGP, **case), fixed(gp.ExactGP, **case), atol=1e-6)


def test_default_fusion_asks_the_expert_that_knows():
    (mean, sd), (exact_mean, exact_sd) = fixed(gp.DistributedGP, experts=4), fixed(gp.ExactGP)
    assert rms(mean - exact_mean) < 0.15 * NOISE
    assert_allclose(sd, exact_sd, rtol=0.25)


@pytest.mark.parametrize("fusion", ["mirror", "softmax"])
def test_held_out_points_expose_a_misleading_expert(fusion):
    y = noisy(np.sin(2 * np.pi * T / 24) * np.where(T < 120, -1, 1), 0.05)
    model = gp.DistributedGP(gp.Periodic(24), 0.05, optimize=False, experts=2, overlap=0, fusion=fusion)
    assert model.fit(T, y).weights_[1] > 0.95
    assert_allclose(model.predict([246]), 1, atol=0.15)


@pytest.mark.parametrize("unit", [1, 60, 3600])
@pytest.mark.parametrize("experts", [1, 4])
def test_defaults_find_the_day_and_the_week_in_any_unit(unit, experts):
    model = gp.DistributedGP(experts=experts).fit(HOURS[:600] / unit, noisy(office(HOURS[:600])))
    assert_allclose(model.periods_, np.array([1, 7]) * DAY / unit)
    assert rms(model.predict(HOURS[600:] / unit) - office(HOURS[600:])) < 1.5


def test_a_clock_that_runs_fast_is_not_forced_to_24_hours():
    model = gp.DistributedGP().fit(HOURS, noisy(office(HOURS * 1.015)))
    assert_allclose(model.periods_[0], DAY / 1.015, rtol=2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_random_walk_has_no_period(seed):
    assert gp.DistributedGP().fit(T, noisy(0 * T, seed=seed).cumsum()).periods_ == ()


def test_log_scale_is_chosen_for_noise_that_grows_with_the_level_and_the_band_follows():
    y = wave(HOURS) * np.exp(noisy(0 * HOURS, 0.1))
    model = gp.DistributedGP().fit(HOURS[:600], y[:600])
    mean, sd = model.predict(HOURS[600:], return_std=True)
    assert model.log_
    assert_allclose(mean, wave(HOURS[600:]), rtol=0.08)
    assert_allclose(sd / mean, 0.1, rtol=0.15)
    assert not gp.DistributedGP(optimize=False).fit(HOURS, noisy(wave(HOURS), 3)).log_


def test_a_trend_goes_on():
    y = wave(HOURS) + HOURS / 36000
    assert rms(gp.DistributedGP().fit(HOURS[:650], noisy(y[:650])).predict(HOURS[650:]) - y[650:]) < 1


def test_the_unit_of_y_does_not_matter():
    small, large = (gp.DistributedGP().fit(T, Y * unit).predict(TARGETS, True) for unit in (1e-9, 1e9))
    assert_allclose(np.multiply(small, 1e9), np.divide(large, 1e9), atol=1e-4)


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, get_context("spawn"))])
def test_an_executor_gives_the_same_model_which_outlives_it(pool):
    alone = gp.DistributedGP(experts=3).fit(T, Y).predict(TARGETS, True)
    with pool(2) as executor:
        model = gp.DistributedGP(experts=3, executor=executor).fit(T, Y)
        assert_allclose(model.predict(TARGETS, True), alone, atol=1e-8)
    assert_allclose(model.predict(TARGETS, True), alone, atol=1e-8)


@pytest.mark.parametrize(
    ("settings", "X", "y", "cause"),
    [
        ({}, T, np.where(T == 3, np.nan, Y), "y holds NaN"),
        ({}, [], [], "empty"),
        ({}, T, Y[1:], "differ in length"),
        ({}, np.column_stack([T, T]), Y, "give a kernel"),
        ({"experts": 241}, T, Y, "cannot share 240 points"),
        ({"experts": 0}, T, Y, "experts must be"),
        ({"overlap": 0.5}, T, Y, "overlap must be"),
        ({"fusion": "vote"}, T, Y, "fusion must be one of"),
        ({"admm": "fast"}, T, Y, "admm must be one of"),
        ({"periods": 24}, T, Y, "periods must be"),
        ({"periods": [0]}, T, Y, "periods must be"),
        ({"periods": [np.nan]}, T, Y, "periods"),
        ({"log": True}, T, Y, "positive"),
        ({"executor": 4}, T, Y, "executor must be"),
        ({"experts": 1}, np.sqrt(np.arange(30_000)), np.ones(30_000), "more experts"),
    ],
)
def test_bad_input_is_refused_by_its_cause(settings, X, y, cause):
    with pytest.raises(ValueError, match=cause):
        gp.DistributedGP(**settings).fit(X, y)


@pytest.mark.parametrize("experts", [2, 4])
def test_a_cycle_without_noise_is_continued(experts):
    hours = np.arange(210.0)
    y = 10 + 3 * np.sin(2 * np.pi * hours / 24)
    model = gp.DistributedGP(gp.Periodic(24), experts=experts).fit(hours[:200], y[:200])
    assert_allclose(model.predict(hours[200:]), y[200:], atol=1e-4)


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_variance_too_large_to_hold_is_an_error():
    model = gp.DistributedGP(log=True).fit(T, 1e200 * np.exp(Y))
    with pytest.raises(ValueError, match="overflow"):
        model.predict(TARGETS, return_std=True)


def test_model_fitted_on_an_executor_can_be_pickled():
    with ThreadPoolExecutor(2) as executor:
        model = gp.DistributedGP(KERNEL, NOISE, optimize=False, experts=2, executor=executor).fit(T, Y)
        assert_allclose(pickle.loads(pickle.dumps(model)).predict(TARGETS), model.predict(TARGETS))
