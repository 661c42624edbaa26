import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

from gpenergyd import gp
from gpenergyd.gp import Matern, SquaredExponential
from tests.gp.draws import TIMES, draw

SOLVERS = ("auto", "smoother", "cg")


def random_kernel(rng, lengths=(-1, 3)):
    def term():
        nu, length, scale = (
            rng.choice([0, 0, 0.5, 1.5, 2.5]),
            10 ** rng.uniform(*lengths),
            10 ** rng.uniform(-1, 0),
        )
        return Matern(nu, length, scale) if nu else SquaredExponential(length, scale)

    return sum((term() for _ in range(rng.choice([0, 0, 1, 2]))), term())


def assert_exact(kernel, noise, t, y, targets, solver="auto", unit=1.0, **options):
    mean, sd = (
        gp.ExactGP(kernel, noise, optimize=False, **options).fit(t, y).predict(targets, return_std=True)
    )
    model = gp.FastGP(kernel, noise, optimize=False, solver=solver, **options).fit(t, y)
    found = (*model.predict(targets, return_std=True), model.predict(targets))
    np.testing.assert_allclose(
        found, (mean, sd, mean), rtol=0, atol=1e-6 * unit, err_msg=f"{kernel}, {noise}"
    )


def near_and_far(t, rng, count=24):
    return rng.choice(t, count) + rng.normal(size=count) * rng.choice([0, 1, 30, 1e3, 1e12], count)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("times", TIMES)
def test_agrees_with_the_exact_process(times, solver):
    rng = np.random.default_rng([len(times), len(solver)])
    for _ in range(20):
        t = TIMES[times](rng.choice([1, 2, 5, 40, 200]), rng)
        kernel, noise = random_kernel(rng), 10 ** rng.uniform(-3, 1)
        y = draw(kernel, noise, t, rng) + 0.1 * rng.normal(size=len(t)) + 3
        assert_exact(kernel, noise, t, y, near_and_far(t, rng), solver, center=rng.random() < 0.8)


@pytest.mark.parametrize(
    "kernel", [SquaredExponential(10), SquaredExponential(200), Matern(2.5, 100)], ids=repr
)
def test_low_noise_before_the_first_sample_and_in_a_gap(kernel):
    rng = np.random.default_rng(4)
    t = np.sort(rng.uniform(0, 300, 300))
    t[150:] += 40
    assert_exact(kernel, 1e-4, t, draw(kernel, 1e-4, t, rng), np.linspace(-30, 370, 200))


@pytest.mark.parametrize("noise", [1e-3, 0.3, 5.0])
@pytest.mark.parametrize(
    "kernel",
    [SquaredExponential(6), Matern(0.5, 9), Matern(2.5, 9), SquaredExponential(2) + Matern(1.5, 12, 0.05)],
    ids=repr,
)
def test_windows_and_checkpoints_lose_nothing(kernel, noise):
    rng = np.random.default_rng(5)
    t = TIMES["gappy"](900, rng)
    y = 30 * (np.sin(t / 50) + noise * rng.normal(size=len(t)))
    model = gp.FastGP(kernel, noise, optimize=False).fit(t, y)
    sparse = np.array([-3.0, 700.3, t[-1] + 1])
    assert_exact(kernel, noise, t, y, sparse)
    crowded = np.array(
        model.predict(np.concatenate([sparse, np.linspace(0, t[-1], 40_000)]), return_std=True)
    )
    np.testing.assert_allclose(crowded[:, :3], model.predict(sparse, return_std=True), rtol=0, atol=1e-6)


@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("kernel", [SquaredExponential(), Matern(0.5), Matern(1.5), Matern(2.5)], ids=repr)
def test_halos_hold_at_every_ratio_of_length_to_step(kernel, repeats):
    rng = np.random.default_rng(10)
    t = np.repeat(np.arange(500.0), repeats) + 0.03 * rng.normal(size=500 * repeats)
    y, targets = rng.normal(size=len(t)), [250.4, 500.0]
    for length, noise in product([*np.geomspace(0.3, 4, 12), 30, 1000], [1e-3, 0.2]):
        model = gp.FastGP(kernel.rescaled(1, length), noise, optimize=False, solver="smoother").fit(t, y)
        # A target at every sample leaves no sample out.
        whole = model.predict([*targets, *t])[:2]
        assert model.predict(targets) == pytest.approx(whole, rel=5e-8, abs=5e-8)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("step", "unit"), [(1e-9, 1e-9), (1e9, 1e12), (1e-100, 1e100), (1e100, 1e-100)])
def test_any_units(step, unit, solver):
    rng = np.random.default_rng(6)
    kernel, t = SquaredExponential(8) + Matern(0.5, 3, 0.3), TIMES["uneven"](80, rng)
    y, targets = draw(kernel, 0.1, t, rng), near_and_far(t, rng)
    assert_exact(kernel.rescaled(unit, step), 0.1 * unit, t * step, y * unit, targets * step, solver, unit)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("length", [1e-12, 1e-4, 1e7, 1e15])
def test_tiny_and_huge_lengths(length, solver):
    rng = np.random.default_rng(7)
    t = 1.8e9 + TIMES["repeated"](60, rng)
    for kernel in (SquaredExponential(length), Matern(2.5, length)):
        assert_exact(kernel, 0.1, t, rng.normal(size=60), near_and_far(t, rng), solver)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("count", [1, 2, 4, 100, 5000])
def test_a_constant_series_is_forecast_as_itself(count, solver):
    model = gp.FastGP(solver=solver).fit(np.arange(count), np.full(count, 0.1))
    mean, sd = model.predict([count, 1e9], return_std=True)
    assert mean.tolist() == [0.1, 0.1]
    assert (sd > 0).all()


@pytest.mark.parametrize("solver", ["smoother", "cg"])
def test_an_executor_changes_nothing(solver):
    rng = np.random.default_rng(8)
    t = TIMES["uneven"](50_000, rng)
    y, targets = rng.normal(size=len(t)), rng.uniform(-100, 50_100, 200)
    model = gp.FastGP(SquaredExponential(5), 0.3, optimize=False).fit(t, y)
    alone = model.predict(targets, return_std=True)
    with ThreadPoolExecutor(2) as pool:
        divided = model.set_params(executor=pool, solver=solver).fit(t, y).predict(targets, return_std=True)
    np.testing.assert_allclose(divided, alone, rtol=0, atol=2e-7)


def test_a_fitted_model_keeps_its_own_copy_and_pickles():
    t = np.arange(50.0)
    y = np.sin(t / 4)
    model = gp.FastGP(center=False).fit(t, y)
    before = model.predict([50.0])
    t[:], y[:] = 0, 0
    assert pickle.loads(pickle.dumps(model)).predict([50.0]) == before


def test_a_fitted_model_outlives_its_executor():
    t = np.arange(50.0)
    with ThreadPoolExecutor(1) as pool:
        model = gp.FastGP(executor=pool).fit(t, np.sin(t / 4))
        before = model.predict([50.0])
    assert model.predict([50.0]) == before
    assert pickle.loads(pickle.dumps(model)).predict([50.0]) == before


def test_needs_neither_scipy_nor_finufft_on_a_grid():
    script = """if True:
        import sys
        from gpenergyd import gp
        gp.FastGP().fit([*range(3), *range(4, 61)], 10 * [1, 2, 4, 3, 1, 0]).predict([7], return_std=True)
        assert not {"scipy", "finufft"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


class Narrower(SquaredExponential):
    def profile(self, r2):
        return np.exp(-r2)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (gp.Periodic(24), "Periodic"),
        (Matern() + gp.RationalQuadratic(), "RationalQuadratic"),
        (Matern() * Matern(), "Product"),
        (Narrower(), "Narrower"),
        (Matern(length=[1, 2]), "2 lengths"),
        (sum([Matern()] * 8, Matern()), "at most 8 terms"),
        (Matern(length=1e-300), "outside the range"),
    ],
)
def test_refuses_other_kernels_by_name(kernel, cause, optimize):
    with pytest.raises(ValueError, match=cause):
        gp.FastGP(kernel, optimize=optimize).fit([0, 1, 2, 3], [1, 0, 2, 1])


@pytest.mark.parametrize(
    ("options", "t", "y", "cause"),
    [
        ({}, [0, np.nan], [1, 2], "X holds NaN"),
        ({}, [0, 1], [1, np.nan], "y holds NaN"),
        ({}, [], [], "empty"),
        ({}, [0, 1], [1], "differ in length"),
        ({}, np.ones((3, 2)), [1, 2, 3], "one dimension"),
        ({"solver": "magic"}, [0], [1], "solver must be"),
        ({"max_iter": -1}, [0], [1], "max_iter must be"),
        ({"max_iter": None}, [0], [1], "max_iter must be"),
        ({}, range(5), [0, 1e-170, 0, 3e-170, 0], "rescale y"),
    ],
)
def test_bad_input_names_its_cause(options, t, y, cause):
    with pytest.raises(ValueError, match=cause):
        gp.FastGP(**options).fit(t, y)


@pytest.mark.parametrize(
    ("solver", "noise", "cause"),
    [("auto", 1e-9, "singular"), ("cg", 1e-9, "singular"), ("cg", 1e-5, "converge")],
)
def test_a_hopeless_system_is_an_error_not_a_number(solver, noise, cause):
    t, y = np.arange(200.0), np.random.default_rng(9).normal(size=200)
    model = gp.FastGP(SquaredExponential(10), noise, optimize=False, solver=solver)
    with pytest.raises(gp.ConvergenceError, match=f"{cause}.*noise"):
        model.fit(t, y).predict(t)


@pytest.mark.parametrize("noise", [1e-4, 0.3])
@pytest.mark.parametrize("kernel", [SquaredExponential(4), SquaredExponential(3) + Matern(1.5, 5)], ids=repr)
def test_targets_far_apart_agree_with_the_exact_process(kernel, noise):
    rng = np.random.default_rng(11)
    t = TIMES["gappy"](600, rng)
    targets = [-2.0, t[100], t[100], 400.5, 402.0, t[-1] + 1]
    assert_exact(kernel, noise, t, draw(kernel, noise, t, rng), targets)


@pytest.mark.parametrize("row", [0, 1023, 1024, 2050])
def test_a_fault_in_any_row_of_a_long_array_is_seen(row):
    t, model = np.arange(2051.0), gp.FastGP(Matern(), 0.3, optimize=False)
    here, y = t == row, np.sin(t)
    for bad in (np.nan, np.inf, -np.inf):
        with pytest.raises(ValueError, match=f"X holds NaN or infinity, first in row {row}"):
            model.fit(np.where(here, bad, t), y)
        with pytest.raises(ValueError, match=f"y holds NaN or infinity, first in row {row}"):
            model.fit(t, np.where(here, bad, y))
    t[row] -= 1.5
    from_lists = model.fit(t.tolist(), y.tolist()).predict(t)
    assert model.fit(t, y).predict(t) == pytest.approx(from_lists, abs=1e-12)
