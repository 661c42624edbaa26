import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from gpenergyd import gp
from gpenergyd.gp import likelihood
from gpenergyd.gp.newton import Descent
from gpenergyd.gp.seasonal.experts import make_expert
from tests.gp.seasonal.series import KERNEL, NOISE, drawn

T, Y = drawn()
FORMS = pytest.mark.parametrize("admm", ["proximal", "exact"])


def theta(model):
    return likelihood.pack(model.kernel_, model.noise_)


@FORMS
def test_one_expert_finds_the_exact_maximum_likelihood(admm):
    ours = gp.DistributedGP(KERNEL, experts=1, admm=admm).fit(T, Y)
    assert_allclose(theta(ours), theta(gp.ExactGP(KERNEL).fit(T, Y)), atol=2e-3)


@FORMS
@pytest.mark.parametrize("jitter", [0, 0.3])
def test_four_experts_minimise_the_sum_of_their_deviances(admm, jitter):
    t = T + jitter * np.sin(T**2)
    blocks = list(zip(np.split(t[:, None], 4), np.split(Y, 4), strict=True))

    def total(theta):
        return sum(likelihood.deviance(*likelihood.unpack(KERNEL, theta), X, y) for X, y in blocks)

    direct = minimize(total, likelihood.pack(KERNEL, NOISE)).x
    ours = gp.DistributedGP(KERNEL, experts=4, admm=admm, center=False).fit(t, Y)
    assert_allclose(theta(ours), direct, atol=1e-3)


def test_proximal_rounds_move_z_as_the_three_published_updates_do():
    blocks = [make_expert(T[rows, None], Y[rows], KERNEL, rows) for rows in np.split(np.arange(240), 4)]
    z = likelihood.pack(KERNEL, NOISE)
    multipliers = np.zeros((4, len(z)))
    for _ in range(3):
        own = [block.expand(*likelihood.unpack(KERNEL, z)) for block in blocks]
        ours = Descent(z, sum(own[1:], own[0]), np.array([z - 9, z + 9]))
        expected, rho = z + ours.step, ours.metric / 4
        copies = z - np.linalg.solve(2 * rho, ([each.gradient for each in own] + multipliers).T).T
        multipliers += (copies - z) @ rho
        z = (copies + np.linalg.solve(rho, multipliers.T).T).mean(axis=0)
        assert_allclose(z, expected, atol=1e-10)


@pytest.mark.parametrize("experts", [2, 8])
def test_proximal_and_exact_admm_agree(experts):
    proximal, exact = (gp.DistributedGP(KERNEL, experts=experts, admm=admm) for admm in ("proximal", "exact"))
    assert_allclose(theta(proximal.fit(T, Y)), theta(exact.fit(T, Y)), atol=2e-3)


@FORMS
def test_too_few_rounds_are_an_error_and_leave_no_model(admm):
    model = gp.DistributedGP(KERNEL, experts=4, admm=admm, max_iter=2)
    with pytest.raises(gp.ConvergenceError, match="did not converge in 2 rounds"):
        model.fit(T, Y)
    with pytest.raises(gp.NotFittedError):
        model.predict(T)
