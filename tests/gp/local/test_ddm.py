import numpy as np
import pytest

from gpenergyd import gp
from tests.gp.local.fields import field

KERNEL = gp.Matern(1.5, 0.15)
MESHES = [gp.RectangularMesh(3), gp.RectangularMesh(size=0.4), gp.BalancedMesh(60)]


def largest_jump(model):
    nudge = 1e-13
    return np.abs(
        model.predict(model.check_points_ + nudge) - model.predict(model.check_points_ - nudge)
    ).max()


@pytest.mark.parametrize("mesh", MESHES, ids=repr)
@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize("d", [1, 2])
def test_neighbours_agree_at_the_check_points(mesh, published, d):
    model = gp.DDM(KERNEL, 0.1, mesh=mesh, q=3, published=published, optimize=False).fit(*field(400, d))
    assert len(model.check_points_) >= 2
    assert largest_jump(model) < 1e-8


def test_agreed_values_follow_a_polynomial_of_p_terms():
    model = gp.DDM(KERNEL, 0.1, mesh=gp.RectangularMesh([2, 1]), p=2, q=5, optimize=False).fit(*field(200))
    np.testing.assert_allclose(np.diff(model.predict(model.check_points_), 2), 0, atol=1e-9)


def test_published_value_weights_each_mean_by_the_other_cells_quadratic_form():
    X, y = field(60, d=1)
    settings = {"optimize": False, "center": False}
    model = gp.DDM(KERNEL, 0.1, mesh=gp.RectangularMesh(2), published=True, **settings).fit(X, y)
    check = model.check_points_
    sides = [X[:, 0] < check[0, 0], X[:, 0] >= check[0, 0]]
    means = [gp.ExactGP(KERNEL, 0.1, **settings).fit(X[s], y[s]).predict(check)[0] for s in sides]
    forms = [y[s] @ np.linalg.solve(KERNEL(X[s]) + 0.01 * np.eye(s.sum()), y[s]) for s in sides]
    assert model.predict(check) == pytest.approx(np.average(means, weights=forms[::-1]))


@pytest.mark.parametrize("published", [False, True])
def test_empty_cells_are_merged(published):
    X, y = field(600)
    outside = np.abs(X - 0.5).max(axis=1) > 0.12
    mesh = gp.RectangularMesh(5)
    model = gp.DDM(KERNEL, 0.1, mesh=mesh, q=2, published=published, optimize=False).fit(
        X[outside], y[outside]
    )
    assert len(model.parameters_) == 24
    assert largest_jump(model) < 1e-8
    assert np.abs(model.predict(X[~outside]) - y[~outside]).mean() < 0.25


def test_smooth_kernel_does_not_swing_between_close_check_points():
    (X, y), (new, _) = field(3000), field(500, seed=1)
    mean = gp.DDM(gp.SquaredExponential(0.2, 0.65), 0.1, optimize=False).fit(X, y).predict(new)
    assert np.std(mean - np.sin(7 * new).prod(axis=1) - new[:, 0]) < 0.025


def test_cells_learn_their_own_noise():
    X, y = field(500, d=1)
    y += np.random.default_rng(1).normal(size=500) * (X[:, 0] > 0.5)
    model = gp.DDM(mesh=gp.RectangularMesh(2), shared=False).fit(X, y)
    np.testing.assert_allclose(model.predict([0.25, 0.75], True)[1], [0.1, 1], rtol=0.3)
    assert largest_jump(model) < 1e-8


def test_cell_size_can_be_given_in_grid_points():
    X = np.array(np.meshgrid(0.1 * np.arange(12), 7.0 * np.arange(6))).reshape(2, -1).T
    assert list(np.bincount(gp.RectangularMesh(grid_points=[4, 3]).over(X).locate(X))) == [12] * 6


def test_balanced_mesh_evens_out_clustered_points():
    X = np.random.default_rng(0).normal(size=(4000, 2)) ** 5
    assert set(np.bincount(gp.BalancedMesh(250).over(X).locate(X))) == {250}


def test_points_on_a_line_in_the_plane_are_joined():
    t, y = field(300, d=1)
    model = gp.DDM(KERNEL, 0.1, mesh=gp.BalancedMesh(100), optimize=False).fit(np.hstack([t, 0 * t]), y)
    assert largest_jump(model) < 1e-8


@pytest.mark.parametrize(
    ("fit", "cause"),
    [
        (lambda: gp.DDM().fit(*field(9, d=3)), "one or two dimensions"),
        (lambda: gp.RectangularMesh(), "exactly one of"),
        (lambda: gp.RectangularMesh(2.5), "whole"),
        (lambda: gp.DDM(mesh=gp.RectangularMesh([2, 2, 2])).fit(*field(9)), "does not suit"),
        (lambda: gp.DDM(mesh=gp.RectangularMesh(size=1e-12)).fit(*field(9)), "the limit is"),
    ],
)
def test_bad_meshes_are_refused_by_name(fit, cause):
    with pytest.raises(ValueError, match=cause):
        fit()
