"""Each call is far too long to end before it first looks for signals, and writes its output as it goes."""

import _thread
import operator
import signal
from itertools import starmap

import numpy as np
import pytest

from gpenergyd.gp import _native

SMOOTH, ROUGH = ((0, 3.0, 1.0),), ((1, 3.0, 1.0),)
UNWRITTEN = -7.0


def with_ctrl_c(function, *arguments):
    """Call the function with a signal pending, whose handler raises KeyboardInterrupt."""
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            # `starmap` runs no Python between the two calls, so the handler cannot run before the second.
            list(starmap(operator.call, [(_thread.interrupt_main, signal.SIGUSR1), (function, *arguments)]))
    finally:
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(
    "call",
    [
        lambda t, out: (_native.gauss_transform, t, t, t, 1.0, 1e-11, out),
        lambda t, out: (_native.smooth, SMOOTH, t, t, 100.0, t, out, None),
        lambda t, out: (_native.solve, SMOOTH, t[:1000], t, out),
    ],
    ids=["transform", "smoother", "cg"],
)
def test_ctrl_c_stops_a_solver_before_its_end(call):
    t = np.arange(6e6)
    out = np.full(len(t), UNWRITTEN)
    with_ctrl_c(*call(t, out))
    assert out[0] != UNWRITTEN == out[-1]


def test_ctrl_c_stops_a_product_before_its_end():
    t = np.arange(4e6)
    weights, out = np.ones(len(t)), np.zeros(len(t))
    with_ctrl_c(_native.multiply, ROUGH * 8, t, weights, t, out)
    assert out[0]
    assert out[-1] < 8 / (1 - np.exp(-1 / 3)) - 1


def test_ctrl_c_stops_a_toeplitz_solve_before_its_end():
    column, first, scratch = 1 / np.arange(1.0, 100_000), *np.zeros((2, 99_999))
    with_ctrl_c(_native.durbin, column, first, scratch)
    assert first[0] != 0 == first[-1]


@pytest.mark.parametrize("step", [0.0, 1.0], ids=["exact", "Whittle"])
def test_ctrl_c_stops_learning_before_it_reaches_the_best_start(step):
    t = np.arange(4096.0)
    data = (1 - t / len(t), np.ones(len(t) // 2 + 1)) if step else (t, np.sin(t))
    bounds, starts = np.array([[-9.0, -9.0], [9.0, 9.0]]), np.full((20_000, 2), 7.0)
    starts[0], starts[-1] = 10.0, 0.0
    with_ctrl_c(_native.maximize, *data, step, SMOOTH, bounds, starts, 1, 0)
    assert starts[0, 0] in (7, 9)  # the best so far, within the bounds


def test_ctrl_c_stops_covariances_before_the_last_row():
    points, out = np.zeros((8, 200, 1200)), np.zeros((1200, 1200))
    with_ctrl_c(_native.add_covariances, ROUGH * 8, points, points, False, out)
    assert out[0].all()
    assert not out[-1].any()


def test_ctrl_c_stops_derivatives_before_the_last_term():
    points, products, traces = np.zeros((8, 100, 800)), np.zeros((8 * 102, 800)), np.zeros((8, 102))
    with_ctrl_c(_native.add_derivatives, ROUGH * 8, points, np.eye(800), np.ones(800), products, traces)
    assert traces[0].any()
    assert not traces[-1].any()
