import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpenergyd import gp
from gpenergyd.gp.compiled import Compiled, compiled
from gpenergyd.gp.kernels.tilted import TiltedMatern

KERNELS = [
    (gp.SquaredExponential(0.3, 2), 1),
    (gp.Matern(2.5, 0.4) + gp.Matern(0.5, [1, 2, 3], 0.5) + gp.SquaredExponential([3, 1, 0.2]), 3),
    (TiltedMatern(1.5, [0.2, 0.5], 3, tilt=2) + TiltedMatern(0.5, 1, tilt=0.3) + gp.Matern(1.5, [1, 2]), 2),
]


@pytest.mark.parametrize(("kernel", "d"), KERNELS)
@pytest.mark.parametrize("n", [1, 6, 263])
def test_compiled_kernel_and_its_derivatives_equal_the_plain_ones(kernel, d, n):
    rng, fast = np.random.default_rng(0), compiled(kernel, d)
    X, weights, inverse = 1.7e9 + rng.random((n, d)), rng.normal(size=n), rng.normal(size=(n, n))
    X[-1], inverse = X[0], inverse + inverse.T
    assert isinstance(fast, Compiled)
    assert_allclose(fast(X[:3], X), kernel(X[:3], X), atol=1e-12)
    assert_allclose(fast.triangle(X), np.triu(kernel(X)), atol=1e-12)
    traces, products = fast.contractions(X, np.triu(inverse), weights)
    assert_allclose(traces, (kernel.gradient(X) * inverse).sum(axis=(1, 2)), atol=1e-8)
    assert_allclose(products, kernel.gradient(X) @ weights, atol=1e-9)


def test_subclass_keeps_its_own_profile():
    class Cauchy(gp.SquaredExponential):
        def profile(self, r2):
            return 1 / (1 + r2)

    assert compiled(Cauchy(), 1)([0], [1]) == 0.5
