"""Each call is far too long to end before it first looks for signals, and writes its output as it goes."""

import operator
import signal
from contextlib import contextmanager
from itertools import starmap

import numpy as np
import pytest

from gpenergyd.gp import _native

SMOOTH, ROUGH = ((0, 3.0, 1.0),), ((1, 3.0, 1.0),)
UNWRITTEN = -7.0


@contextmanager
def ctrl_c(when):
    """Raise KeyboardInterrupt from a signal's handler, the first time that it runs and `when()` holds."""
    pressed = []

    def handler(number, frame):
        if not pressed and when():
            pressed.append(number)
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)  # Drops one that is pending, which would be fatal.
        signal.signal(signal.SIGPROF, before)


@pytest.mark.parametrize(
    "call",
    [
        lambda t, out: _native.gauss_transform(t, t, t, 1.0, 1e-11, out),
        lambda t, out: _native.smooth(SMOOTH, t, t, 100.0, t, out, None),
        lambda t, out: _native.solve(SMOOTH, t[:1000], t, out),
    ],
    ids=["transform", "smoother", "cg"],
)
def test_ctrl_c_stops_a_solver_before_its_end(call):
    t = np.arange(6e6)
    out = np.full(len(t), UNWRITTEN)
    with ctrl_c(lambda: out[0] != UNWRITTEN):
        call(t, out)
    assert out[-1] == UNWRITTEN


def test_ctrl_c_stops_a_product_before_its_end():
    t = np.arange(4e6)
    weights, out = np.ones(len(t)), np.zeros(len(t))
    with ctrl_c(lambda: out[0]):
        _native.multiply(ROUGH * 8, t, weights, t, out)
    assert out[-1] < 8 / (1 - np.exp(-1 / 3)) - 1


def test_ctrl_c_stops_a_toeplitz_solve_before_its_end():
    column, first, scratch = 1 / np.arange(1.0, 100_000), *np.zeros((2, 99_999))
    with ctrl_c(lambda: first[0]):
        _native.durbin(column, first, scratch)
    assert first[-1] == 0


@pytest.mark.parametrize("step", [0.0, 1.0], ids=["exact", "Whittle"])
def test_ctrl_c_stops_learning_before_it_reaches_the_best_start(step):
    t = np.arange(4096.0)
    data = (1 - t / len(t), np.ones(len(t) // 2 + 1)) if step else (t, np.sin(t))
    bounds, starts = np.array([[-9.0, -9.0], [9.0, 9.0]]), np.full((20_000, 2), 8.0)
    starts[-1] = 0.0
    # The handler can tell that the call has begun, because `starmap` runs no Python between the two.
    begun = []
    calls = [(begun.append, True), (_native.maximize, *data, step, SMOOTH, bounds, starts, 1, 0)]
    with ctrl_c(lambda: begun):
        list(starmap(operator.call, calls))
    assert starts[0].tolist() == [8.0, 8.0]


def test_ctrl_c_stops_covariances_before_the_last_row():
    points, out = np.zeros((8, 200, 1200)), np.zeros((1200, 1200))
    with ctrl_c(lambda: out[0, 0]):
        _native.add_covariances(ROUGH * 8, points, points, False, out)
    assert not out[-1].any()


def test_ctrl_c_stops_derivatives_before_the_last_term():
    points, products, traces = np.zeros((8, 100, 800)), np.zeros((8 * 102, 800)), np.zeros((8, 102))
    with ctrl_c(lambda: traces[0, -1]):
        _native.add_derivatives(ROUGH * 8, points, np.eye(800), np.ones(800), products, traces)
    assert not traces[-1].any()
