import numpy as np
import pytest

from gpenergyd.gp import Matern, SquaredExponential, cg

KERNELS = [
    SquaredExponential(10, 3),
    SquaredExponential(1000),
    Matern(1.5, 1000),
    SquaredExponential(30) + Matern(0.5, 4),
]


@pytest.mark.parametrize("noise", [1e-3, 0.3])
@pytest.mark.parametrize("count", [1, 30, 256])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_forecast_weights_are_the_dense_ones(kernel, count, noise):
    t, target = np.arange(float(count)), [count + 2.0]
    cross = kernel(target, t)[0]
    dense = np.linalg.solve(kernel(t) + noise**2 * np.eye(count), cross)
    weights, variance = cg.forecast_weights(kernel, noise, count, ahead=3)
    assert weights == pytest.approx(dense, abs=1e-5)
    assert variance == pytest.approx(kernel(target)[0, 0] - dense @ cross + noise**2, rel=1e-5)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_solves_each_row(kernel):
    rng = np.random.default_rng(1)
    t, b = np.sort(rng.integers(0, 200, 150)), rng.normal(size=(3, 150)) * [[1], [0], [1e-200]]
    back = cg.solve(kernel, 0.1, t, b) @ (kernel(t) + 0.01 * np.eye(150))
    assert (abs(back - b).max(axis=1) <= [1e-8, 0, 1e-208]).all()


@pytest.mark.parametrize(
    ("times", "b", "cause"),
    [([1, 0], [1, 1], "ascending"), ([0, 1], [1], "match"), ([0], [np.nan], "b holds NaN")],
)
def test_bad_input_names_its_cause(times, b, cause):
    with pytest.raises(ValueError, match=cause):
        cg.solve(Matern(), 0.1, times, b)


def test_refuses_to_forecast_for_no_time():
    with pytest.raises(ValueError, match="ahead must be"):
        cg.forecast_weights(Matern(), 0.1, 8, ahead=np.nan)
