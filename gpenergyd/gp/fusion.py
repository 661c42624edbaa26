"""Turning several experts' predictions into one.

`means` and `variances` have one row an expert; any further axes are points. Weights have the same shape, or
only the first axis if each expert has one weight for all points.
"""

import numpy as np

from gpenergyd.gp.kernels import Array


def _by_expert(weights: Array, like: Array) -> Array:
    return weights.reshape(weights.shape + (1,) * (like.ndim - weights.ndim))


def product_of_experts(means: Array, variances: Array, weights: Array) -> tuple[Array, Array]:
    """The generalised product (gPoE): 1/v = Σ w_i/v_i and m = v·Σ w_i·m_i/v_i. The weights sum to 1."""
    precisions = _by_expert(weights, variances) / variances
    variance = 1 / precisions.sum(axis=0)
    return variance * (precisions * means).sum(axis=0), variance


def mixture(means: Array, variances: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The mean and variance of a mixture, so disagreement widens it. Weights are equal unless given."""
    shares = 1 / len(means) if weights is None else _by_expert(weights, means)
    mean = (shares * means).sum(axis=0)
    return mean, (shares * (variances + (means - mean) ** 2)).sum(axis=0)


def robust_committee(
    means: Array, variances: Array, prior_variance: Array | float, weights: Array | None = None
) -> tuple[Array, Array]:
    """The robust Bayesian committee machine (rBCM), for latent variances and a prior mean of zero.

    Unless given, an expert's weight is the entropy that its data removed from the prior.
    """
    beta = 0.5 * np.log(prior_variance / variances) if weights is None else _by_expert(weights, variances)
    variance = 1 / ((beta / variances).sum(axis=0) + (1 - beta.sum(axis=0)) / prior_variance)
    return variance * (beta * means / variances).sum(axis=0), variance


def precision_weights(variances: Array) -> Array:
    """Weights in proportion to 1/v_i."""
    precisions = 1 / variances
    weights: Array = precisions / precisions.sum(axis=0)
    return weights


def softmax_weights(errors: Array, temperature: Array | float = 1.0) -> Array:
    """Weights in proportion to exp(−error/temperature). The temperature has the errors' units."""
    odds = np.exp((errors.min(axis=0) - errors) / temperature)
    weights: Array = odds / odds.sum(axis=0)
    return weights


def product_error(means: Array, variances: Array, observed: Array, weights: Array) -> tuple[float, Array]:
    """The squared error of `product_of_experts` at held-out points, and its gradient in the weights."""
    mean, variance = product_of_experts(means, variances, weights)
    residuals = observed - mean
    return float(residuals @ residuals), -2 * ((means - mean) / variances) @ (residuals * variance)


def mirror_descent_weights(means: Array, variances: Array, observed: Array, rounds: int = 200) -> Array:
    """The weights with which `product_of_experts` best predicts `observed`, by exponentiated gradient.

    The error is not convex in the weights, so the best iterate is kept rather than the last.
    """
    experts = len(means)
    best = weights = np.full(experts, 1 / experts)
    least = np.inf
    for round_ in range(1, rounds + 1):
        error, gradient = product_error(means, variances, observed, weights)
        if error < least:
            best, least = weights, error
        steepest = np.abs(gradient).max()
        if not steepest > 0:
            break
        weights = weights * np.exp(-np.sqrt(2 * np.log(experts) / round_) * (gradient / steepest))
        weights /= weights.sum()
    return best
