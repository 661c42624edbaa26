import numpy as np


def field(n, d=2, seed=0):
    """A smooth surface on the unit square, with noise of sd 0.1."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, d))
    return X, np.sin(7 * X).prod(axis=1) + X[:, 0] + 0.1 * rng.normal(size=n)
