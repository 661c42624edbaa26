"""The forecast's mean, for the total and for each CPU."""

import numpy as np
import pytest

from gpenergyd.config import load_config
from gpenergyd.control.predictor import Predictor
from gpenergyd.control.predictor.cpus import CpuForecast
from gpenergyd.control.predictor.experts import find_period
from tests.control.rig import Rig
from tools.bench.experts import forecasts, foreseen, timer_job


def error_against_last_value(demands, start=64):
    return np.linalg.norm((demands - forecasts(demands))[start:]) / np.linalg.norm(
        np.diff(demands)[start - 1 :]
    )


def noise(sd, size=800):
    return np.random.default_rng(1).normal(0, sd, size)


def test_noise_is_averaged_away():
    assert error_against_last_value(10 + noise(1)) < 0.74  # The best possible is 1/√2.


def test_random_walk_is_followed():
    assert error_against_last_value(16 + noise(0.1).cumsum()) < 1.02


def test_smooth_load_is_extrapolated():
    bell = np.exp(-((np.arange(-20, 21) / 4) ** 2))
    assert error_against_last_value(16 + np.convolve(noise(1), bell, "valid")) < 0.2


def test_level_shift_after_long_noise_is_followed_at_once():
    means = forecasts(np.where(np.arange(800) < 700, 2.0, 20.0) + noise(0.05))
    assert means[701:] == pytest.approx(20, rel=0.05)


def test_one_spike_is_soon_forgotten():
    means = forecasts(np.where(np.arange(800) == 400, 30.0, 1.0) + noise(0.05))
    assert means[404:].max() < 2.5 and means[420:].max() < 1.3


def test_punctual_job_is_forecast_to_the_tick():
    demands = np.where(np.arange(800) % 30 == 0, 20.0, 2.0) + noise(0.1)
    assert error_against_last_value(demands, start=400) < 0.1


@pytest.mark.parametrize("period", [60, 240, 300])
@pytest.mark.parametrize(("jitter", "share"), [(0.1, 0.85), (1.0, 0.45)])
def test_timer_job_is_foreseen_from_its_fifth_run_and_not_between_runs(period, jitter, share):
    shares = []
    for seed in range(5):
        demands, firsts = timer_job(period, jitter, seed)
        means = forecasts(demands)
        shares += foreseen(demands, means, firsts[4:])
        assert max(means[first + 12 : first + period - 6].max() for first in firsts[4:]) < 2.5
    assert np.mean(shares) > share


def test_job_that_has_stopped_is_forgotten():
    demands, _ = timer_job(60, 0.1)
    assert forecasts(np.concatenate([demands, 1 + noise(0.15, 1200)]))[-600:].max() < 1.5


def test_period_is_found_to_a_fraction_of_a_tick():
    assert find_period((np.arange(2048) % 100.4 < 5) + noise(0.02, 2048)) == pytest.approx(100.4, abs=0.1)


def test_noise_has_no_period():
    assert find_period(noise(1)) == 0


def cpu_errors(model, rows):
    forecast, misses = CpuForecast(rows.shape[1], model), []
    for row in rows:
        misses.append(row - forecast.mean)
        forecast.update(row)
    return np.linalg.norm(misses[300:], axis=0) / np.linalg.norm(np.diff(rows[299:], axis=0), axis=0)


def test_cpus_learn_whether_their_load_wanders_or_is_noise():
    assert cpu_errors("experts", 0.5 + noise(0.003, (800, 4)).cumsum(axis=0)).max() < 1.05
    assert cpu_errors("experts", 0.5 + noise(0.1, (800, 4))).max() < 0.76


def test_paper_model_learns_each_cpu_alone():
    rows = np.column_stack([0.5 + noise(0.1), 0.5 + 0.4 * np.sin(np.arange(800) / 5)])
    noisy, smooth = cpu_errors("paper", rows)
    assert noisy < 0.76 and smooth < 0.2


def test_paper_model_sums_the_cpus_and_counts_moved_work_once():
    predictor, totals = Predictor(2, "paper"), []
    for tick, (first, second) in enumerate(noise(0.02, (900, 2))):
        row = np.array([0.3 + first, 0.3 + second] if tick < 300 else [0.6 + first, np.nan])
        forecast = predictor.update(np.nansum(row), row, False)
        assert forecast.demand == pytest.approx(forecast.utilization.sum())
        totals.append(forecast.demand)
    assert totals[100:] == pytest.approx([0.6] * 800, abs=0.2)


def test_reload_changes_the_model():
    def peak_forecast():
        return max([rig.step(4.0 if tick % 10 == 0 else 1.0).forecast.demand for tick in range(400)][309::10])

    rig = Rig(8, "min_active=8")
    assert peak_forecast() > 3.5
    rig.controller.reconfigure(rig.topology, load_config(assignments=["min_active=8", "model=paper"]))
    assert peak_forecast() < 2  # It knows nothing of periods.


@pytest.mark.parametrize("model", ["experts", "paper"])
@pytest.mark.parametrize("seed", range(4))
def test_any_succession_of_odd_loads_gives_finite_forecasts(model, seed):
    random, ticks, predictor = np.random.default_rng(seed), np.arange(300), Predictor(2, model)
    loads = [ticks * 0, ticks * 0 + 1, ticks % 2, ticks / 300, 1e-15 * (ticks % 3), np.sin(ticks / 40) ** 2]
    for share in np.concatenate(random.permutation([*loads, ticks == 150, random.random(300)])):
        forecast = predictor.update(2 * share, np.array([share, share if share else np.nan]), False)
        assert 0 <= forecast.demand <= 2 and np.isfinite(forecast.utilization).all()
