import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from gpenergyd.control.predictor import Predictor


def forecasts(demands, cpus=32):
    predictor, steps = Predictor(cpus), []
    for demand in demands.tolist():
        steps.append((predictor.forecast.demand, predictor.forecast.demand_sd))
        predictor.update(demand, np.zeros(cpus), saturated=False)
    return np.array(steps).T


def noise(sd, size=800):
    return np.random.default_rng(1).normal(0, sd, size)


@pytest.mark.parametrize("errors", [noise(1, 2000), np.random.default_rng(2).standard_t(2, 2000) / 3])
def test_band_covers_95_percent_whatever_the_tails(errors):
    demands = (10 + errors).clip(0, 32)
    mean, sd = forecasts(demands)
    assert np.mean(np.abs(demands - mean) <= 1.96 * sd) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(("history", "hidden"), [([1.0, 20.0, 1.0] * 5, 20), ([20.0] * 50, 5.2)])
def test_full_cpus_are_taken_to_hide_what_earlier_leaps_reached(history, hidden):
    predictor = Predictor(32)
    for demand in history + [1.0] * 100:
        predictor.update(demand, np.zeros(32), saturated=False)
    predictor.update(3.0, np.zeros(32), saturated=True)
    assert predictor.last == pytest.approx(hidden, rel=0.15)


def test_first_saturation_is_forecast_above_what_was_served_but_within_the_machine():
    predictor = Predictor(4)
    for _ in range(40):
        predictor.update(0.2, np.full(4, 0.05), False)
    assert 2.5 < predictor.update(2.0, np.array([1, 1, np.nan, np.nan]), True).demand <= 4


def test_each_cpu_has_its_own_mean_and_sd():
    predictor, random = Predictor(3), np.random.default_rng(3)
    for _ in range(300):
        utilization = random.normal([0.2, 0.7, np.nan], [0.01, 0.05, 0])
        forecast = predictor.update(np.nansum(utilization), utilization, False)
    assert forecast.utilization == pytest.approx([0.2, 0.7, 0], abs=0.04)
    assert forecast.utilization_sd[:2] == pytest.approx([0.01, 0.05], rel=0.4)


def test_time_parked_does_not_count_as_time_idle():
    predictor, random = Predictor(2), np.random.default_rng(4)
    for _ in range(200):
        predictor.update(0.5, random.normal([0.5, np.nan], 0.05), False)
    assert predictor.update(1.0, np.array([0.5, 0.5]), False).utilization[1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    "load",
    [
        lambda tick: 0.0,
        lambda tick: 1.0,
        lambda tick: np.nan,
        lambda tick: tick % 2,
        lambda tick: tick / 600,
        lambda tick: 0.5 + 1e-15 * (tick % 3),
        lambda tick: 0.5 + 0.4 * np.sin(tick / 40),
        lambda tick: np.nan if tick % 7 else 0.3,
    ],
)
def test_degenerate_load_gives_finite_forecasts(load):
    predictor = Predictor(2)
    for tick in range(600):
        forecast = predictor.update(2.0 * load(tick), np.full(2, float(load(tick))), False)
        assert 0 <= forecast.demand <= 2 and 0 < forecast.demand_sd <= 1
    assert np.isfinite([forecast.utilization, forecast.utilization_sd]).all()


def test_memory_does_not_grow():
    predictor, rows = Predictor(8), np.random.default_rng(5).random((1500, 8))
    for row in rows:
        predictor.update(row.sum(), row, False)
    tracemalloc.start()
    for row in rows:
        predictor.update(row.sum(), row, False)
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 8 * len(rows)


def test_scipy_is_never_imported():
    script = (
        "import sys, numpy as np; from gpenergyd.control.predictor import Predictor; p = Predictor(2);"
        "[p.update(row.sum(), row, False) for row in np.random.default_rng(0).random((100, 2))];"
        "print({'scipy', 'finufft'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
