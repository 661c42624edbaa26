import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

from gpenergyd import gp

MODELS = [gp.ExactGP, gp.FastGP, gp.PIC, gp.DDM, gp.LPR, gp.BaggedGP, gp.DistributedGP]
T = np.linspace(0, 10, 60)
Y = np.sin(T) + 0.1 * np.random.default_rng(0).normal(size=60)


class Frame:
    """What a model sees of a data frame."""

    def __init__(self, **columns):
        self.columns, self._values = list(columns), np.column_stack(list(columns.values()))

    def __array__(self, dtype=None, copy=None):
        return self._values


def is_refusal_of_dimensions(error):
    words = ("for one dimension", "for one or two dimensions", "is for times")
    return error is not None and (
        any(each in str(error) for each in words) or is_refusal_of_dimensions(error.__cause__)
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model",
    [*(kind(max_iter=2) for kind in MODELS[:-1]), gp.DistributedGP(), gp.DistributedGP(gp.Matern())],
    ids=repr,
)
def test_scikit_learns_checks_pass(model):
    intended = {"check_fit1d": "X of shape (n,) is n points on a line"}
    results = check_estimator(model, expected_failed_checks=intended, on_fail=None, on_skip=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    assert len(results) > 40
    assert not {name: error for name, error in failed.items() if not is_refusal_of_dimensions(error)}


def test_models_do_not_load_scikit_learn():
    code = """
import sys
from gpenergyd import gp
try:
    gp.ExactGP().predict([1])
except gp.NotFittedError:
    print(gp.ExactGP().fit([0, 1], [2, 2]).predict([1])[0], "sklearn" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["2.0", "False"]


def test_columns_must_have_the_names_and_order_of_the_fit():
    model = gp.ExactGP(optimize=False).fit(Frame(load=T, heat=T**2), Y)
    assert list(model.feature_names_in_) == ["load", "heat"]
    assert model.score(Frame(load=T, heat=T**2), Y) == model.score(np.column_stack([T, T**2]), Y)
    for other in (Frame(heat=T**2, load=T), Frame(load=T, fan=T**2), Frame(load=T)):
        with pytest.raises(ValueError, match=r"fitted on \['load', 'heat'\]"):
            model.predict(other)
    assert not hasattr(model.fit(T, Y), "feature_names_in_")


@pytest.mark.parametrize("noise", [np.full(60, 0.1), [0.1] * 60, [0.1], "0.1", 0, np.nan, 1j])
def test_noise_is_one_positive_number(noise):
    with pytest.raises(ValueError, match="one number"):
        gp.ExactGP(noise=noise).fit(T, Y)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        (gp.Matern(), "kernel__length"),
        (gp.Matern() + gp.SquaredExponential(), "kernel__length"),
        (gp.Linear(scale=0.01) + gp.Matern() * gp.Periodic(50), "kernel__k2__k1__length"),
    ],
)
def test_a_search_sets_the_kernels_parameters(kernel, name):
    search = GridSearchCV(gp.ExactGP(kernel, 0.1, optimize=False), {name: [1e-3, 2]}, cv=4)
    assert search.fit(T[:, None], Y).best_params_ == {name: 2}


def test_a_parameter_is_set_in_its_own_part_and_checked():
    model = gp.ExactGP(gp.Matern() + gp.Periodic(3)).set_params(kernel__k1__nu=0.5, kernel__period=7)
    assert model.kernel == gp.Matern(0.5) + gp.Periodic(7)
    assert model.get_params()["kernel__k2__period"] == 7
    for bad, cause in [("k3__length", "no parameter"), ("k1__period", "no parameter"), ("nu", "nu must be")]:
        with pytest.raises(ValueError, match=cause):
            model.set_params(**{f"kernel__{bad}": 2})
    with pytest.raises(ValueError, match="needs a kernel"):
        gp.ExactGP().set_params(kernel__length=1)


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind is not gp.FastGP])
@pytest.mark.parametrize("first", [0, 1.7e9])
@pytest.mark.parametrize("optimize", [True, False])
def test_linear_finds_a_trend_wherever_x_lies(kind, first, optimize):
    rng = np.random.default_rng(4)
    t = np.sort(rng.uniform(0, 6000, 120))
    model = kind(gp.Linear(), optimize=optimize).fit(first + t, t / 120 + 0.1 * rng.normal(size=120))
    assert model.predict([first + 12000]) == pytest.approx(100, abs=0.5)
