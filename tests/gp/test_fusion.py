import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpenergyd.gp import fusion

RANDOM = np.random.default_rng(0)
MEANS, VARIANCES = RANDOM.normal(size=(3, 40)), RANDOM.uniform(0.2, 1, (3, 40))
PLANTED = np.array([0.6, 0.3, 0.1])


@pytest.mark.parametrize("fuse", [fusion.product_of_experts, fusion.mixture])
@pytest.mark.parametrize("weights", [np.ones(1), PLANTED])
def test_experts_that_agree_are_left_as_they_are(fuse, weights):
    same = np.zeros(len(weights), dtype=int)
    assert_allclose(fuse(MEANS[same], VARIANCES[same], weights), (MEANS[0], VARIANCES[0]))


def test_product_trusts_the_surer_expert_and_mixture_counts_disagreement():
    means, variances, even = np.array([0.0, 4.0]), np.array([1.0, 3.0]), np.full(2, 0.5)
    assert_allclose(fusion.product_of_experts(means, variances, even), (1, 1.5))
    assert_allclose(fusion.mixture(means, variances), (2, 6))
    assert_allclose(fusion.precision_weights(variances), (0.75, 0.25))


def test_committee_of_one_is_that_expert_at_a_weight_of_one():
    one = MEANS[:1], VARIANCES[:1]
    assert_allclose(fusion.robust_committee(*one, 2.0, np.ones(1)), (MEANS[0], VARIANCES[0]))


def test_committee_ignores_an_expert_that_is_no_surer_than_the_prior():
    alone = fusion.robust_committee(np.array([1.0]), np.array([0.1]), 2.0)
    assert_allclose(fusion.robust_committee(np.array([1.0, 50.0]), np.array([0.1, 2.0]), 2.0), alone)


def test_committee_that_knows_nothing_gives_the_prior():
    assert_allclose(fusion.robust_committee(np.zeros(3), np.full(3, 2.0), 2.0), (0, 2))


def test_gradient_of_the_error_matches_finite_differences():
    def error(weights):
        return fusion.product_error(MEANS, VARIANCES, np.ones(40), weights)

    numerical = [(error(PLANTED + step)[0] - error(PLANTED - step)[0]) / 2e-6 for step in 1e-6 * np.eye(3)]
    assert_allclose(error(PLANTED)[1], numerical, rtol=1e-6)


def test_mirror_descent_recovers_planted_weights():
    observed, _ = fusion.product_of_experts(MEANS, VARIANCES, PLANTED)
    assert_allclose(fusion.mirror_descent_weights(MEANS, VARIANCES, observed, 500), PLANTED, atol=5e-3)


def test_softmax_survives_huge_errors_and_follows_its_temperature():
    assert_allclose(fusion.softmax_weights(np.array([1e9, 1e9 + np.log(3)])), (0.75, 0.25), rtol=1e-6)
    assert_allclose(fusion.softmax_weights(np.array([0, 10 * np.log(3)]), 10), (0.75, 0.25))
