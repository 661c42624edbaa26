import pickle
import subprocess
import sys

import numpy as np
import pytest

from gpenergyd import gp


class Cauchy(gp.Radial):
    def profile(self, r2):
        return 1 / (1 + r2)


def kernels(length):
    se = gp.SquaredExponential(length, 2)
    return [
        se,
        *(gp.Matern(nu, length, 0.5) for nu in (0.5, 1.5, 2.5)),
        gp.RationalQuadratic(length, 2, 0.7),
        gp.Periodic(3, length, 2),
        Cauchy(length, 3),
        (se + gp.Matern(0.5)) * gp.Periodic(2) + Cauchy(),
    ]


@pytest.mark.parametrize(
    "kernel",
    [*kernels(1.5), *kernels([1, 2]), gp.Linear([1, 2]) + gp.Matern(), gp.TiltedMatern(0.5, [1, 2], 2, 3)],
    ids=repr,
)
def test_gradient_and_diagonal_follow_from_the_matrix(kernel):
    X = np.random.default_rng(0).normal(size=(70, 2))
    theta = kernel.theta
    steps = 1e-6 * np.eye(len(theta))
    expected = [(kernel.with_theta(theta + h)(X) - kernel.with_theta(theta - h)(X)) / 2e-6 for h in steps]
    np.testing.assert_allclose(kernel.gradient(X), expected, atol=1e-6)
    np.testing.assert_allclose(kernel.diagonal(X), kernel(X).diagonal())
    assert len(kernel.names) == len(theta)
    assert pickle.loads(pickle.dumps(kernel)) == kernel


@pytest.mark.parametrize("kernel", [*kernels(1.5), *kernels([2])], ids=repr)
def test_lags_are_a_row_of_the_matrix(kernel):
    tau = np.arange(-3.0, 9)
    np.testing.assert_allclose(kernel.at_lags(tau), kernel([0], tau)[0])
    np.testing.assert_allclose(kernel.lag_gradient(tau), kernel.gradient([0], tau)[:, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gp.SquaredExponential(length=0), "length must be a positive"),
        (lambda: gp.SquaredExponential(scale=float("nan")), "scale must be a positive"),
        (lambda: gp.Periodic(-1), "period must be a positive"),
        (lambda: gp.Matern(2), "nu must be"),
        (lambda: gp.Matern(length=[1, 2, 3])(np.eye(2)), "3 lengths"),
        (lambda: gp.Linear().at_lags(np.ones(2)), "not stationary"),
    ],
)
def test_bad_parameters_are_refused_by_name(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_tilt_stretches_the_rising_diagonal():
    X = np.random.default_rng(0).normal(size=(9, 2))
    np.testing.assert_allclose(gp.TiltedMatern(1.5, [1, 2])(X), gp.Matern(1.5, [1, 2])(X))
    rising, falling = gp.TiltedMatern(tilt=3)([[0, 0]], [[3, 3], [1, -1]])[0]
    assert rising == pytest.approx(falling)


def test_kernels_are_immutable():
    with pytest.raises(AttributeError, match="immutable"):
        gp.Matern().length = 2


def test_what_the_daemon_imports_loads_neither_scipy_nor_finufft():
    code = "import sys; from gpenergyd.gp import ConvergenceError, Matern, cg, whittle; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "gpenergyd.gp.cg" in loaded
    assert not loaded & {"scipy", "finufft"}
