import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpenergyd import gp
from gpenergyd.gp.seasonal.experts import Expert, ToeplitzExpert, make_expert, split_rows
from tests.gp.seasonal.series import KERNEL, NOISE, drawn

T, Y = drawn(150)
ROWS = {
    "full": np.arange(120),
    "two points": np.arange(2),
    "a few missing": np.delete(np.arange(120), [1, 2, 50, 51, 52, 118]),
    "mostly missing": np.sort(np.random.default_rng(0).choice(120, 35, replace=False)),
    "every third": np.arange(0, 120, 3),
}


def pair(rows, kernel):
    X = 1.7e9 + 0.5 * T[rows, None]
    return make_expert(X, Y[rows], kernel, rows), Expert(X, Y[rows], rows)


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("kernel", [KERNEL, gp.Periodic(7) * gp.Matern(0.5, 30), gp.RationalQuadratic(3)])
def test_toeplitz_likelihood_equals_the_dense_one(rows, kernel):
    quick, dense = pair(rows, kernel)
    assert isinstance(quick, ToeplitzExpert)
    ours, theirs = quick.expand(kernel, NOISE), dense.expand(kernel, NOISE)
    assert_allclose([ours.value, quick.deviance(kernel, NOISE)], theirs.value, rtol=1e-10)
    assert_allclose(ours.gradient, theirs.gradient, rtol=1e-7, atol=1e-7)
    assert_allclose(ours.curvature, theirs.curvature, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("shared", [0, 30])
@pytest.mark.parametrize("off_grid", [0, 0.123])
def test_toeplitz_predictions_equal_the_dense_ones(rows, shared, off_grid):
    quick, dense = pair(rows, KERNEL)
    extra = pair(np.arange(120, 120 + shared), KERNEL)[1]
    X = 1.7e9 + off_grid + 0.5 * np.arange(-5, 170)[:, None]
    assert_allclose(quick.predict(KERNEL, NOISE, X, extra), dense.predict(KERNEL, NOISE, X, extra), atol=1e-9)
    cycle = KERNEL.terms[0]
    assert_allclose(
        quick.term_mean(KERNEL, NOISE, X, cycle), dense.term_mean(KERNEL, NOISE, X, cycle), atol=1e-9
    )


@pytest.mark.parametrize("times", [[0, 1, 2.001, 3], [0, 1, 1, 2], [0, 1, 2, 1e6], [5]])
def test_times_off_any_useful_grid_are_not_rounded_onto_one(times):
    y, new = Y[: len(times)], [0.5, 2.0, 4.0]
    ours, exact = (
        kind(KERNEL, NOISE, optimize=False).fit(times, y) for kind in (gp.DistributedGP, gp.ExactGP)
    )
    assert_allclose(ours.predict(new, True), exact.predict(new, True), atol=1e-9)


def test_interleaved_experts_need_dense_algebra_only_for_the_gaps():
    times = np.delete(T, [40, 90, 91])
    experts = [make_expert(times[rows, None], Y[rows], KERNEL, rows) for rows in split_rows(times, 4, 1000)]
    assert sum(expert.dense_points for expert in experts) == 3


@pytest.mark.parametrize("count", [1, 4, 7, 150])
@pytest.mark.parametrize("span", [0, 50, 1000])
def test_blocks_share_out_every_row_once_and_see_the_span(count, span):
    blocks = split_rows(T, count, span)
    assert len(blocks) == count
    assert np.array_equal(np.sort(np.concatenate(blocks)), np.arange(150))
    assert all(rows[-1] - rows[0] >= min(span, 150) - 2 * count for rows in blocks)
