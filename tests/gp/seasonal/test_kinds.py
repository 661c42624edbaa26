"""The default model and the forecast, on series of many kinds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpenergyd import gp
from gpenergyd.gp.seasonal.forecasting import forecast_series
from tests.gp.seasonal.series import DAY, noisy

HOUR = 3600.0


def cycle(rows, period=24):
    return np.sin(2 * np.pi * rows / period)


def continued(y, horizon, step=HOUR):
    """The forecast of the last `horizon` values from the others, its error, and its band's coverage."""
    past, actual = y[:-horizon], y[-horizon:]
    forecast = forecast_series(1.7e9 + step * np.arange(len(past)), past, horizon)
    covered = np.mean(np.abs(forecast.mean - actual) <= 1.96 * forecast.sd)
    return forecast, np.sqrt(np.mean((forecast.mean - actual) ** 2)), covered


# A series of the rows r, the share u of the way through them and unit noise e, and its periods in rows.
KINDS = {
    "noise": (lambda r, u, e: 10 + e, []),
    "ramp": (lambda r, u, e: 10 + 80 * u + e, []),
    "cycle on a steep trend": (lambda r, u, e: 50 * r + 10 * cycle(r) + e, [24]),
    "growth": (lambda r, u, e: np.exp(10 * u + 0.02 * e), []),
    "growth with plain noise": (lambda r, u, e: 3 * np.exp(5 * u) + e, []),
    "decay to a floor": (lambda r, u, e: 10 + 1000 * np.exp(-5 * u) + e, []),
    "rise to a ceiling": (lambda r, u, e: 100 - 90 * np.exp(-3 * u) + e, []),
    "growing cycle": (lambda r, u, e: np.exp(5 * u + 0.3 * cycle(r) + 0.03 * e), [24]),
    "step": (lambda r, u, e: 40 * (u > 0.6) + e, []),
    "short cycle": (lambda r, u, e: 6 * cycle(r, 7) + e, [7]),
}


@pytest.mark.parametrize("count", [200, 3000])
@pytest.mark.parametrize("kind", KINDS)
def test_error_is_near_the_noise_the_band_covers_and_no_period_is_invented(kind, count):
    (shape, periods), rows, horizon = KINDS[kind], np.arange(count), count // 10
    y = shape(rows, rows / count, noisy(0.0 * rows))
    forecast, error, covered = continued(y, horizon)
    assert error < 1.4 * np.std((y - shape(rows, rows / count, 0))[-horizon:])
    assert covered >= 0.85
    assert np.mean(forecast.sd) < 1.6 * error
    assert_allclose(np.divide(forecast.periods, HOUR), periods)


@pytest.mark.parametrize("count", [8, 40])
def test_the_band_of_a_random_walk_covers_on_average(count):
    walks = np.random.default_rng(0).normal(size=(40, count + 4)).cumsum(axis=1)
    assert 0.85 < np.mean([continued(walk, 4, step=1)[2] for walk in walks]) < 0.99


@pytest.mark.parametrize("count", [30, 700, 3000])
@pytest.mark.parametrize(
    "written", [lambda y: y, np.floor, lambda y: y.round(2), lambda y: np.char.mod("%g", y).astype(float)]
)
def test_a_ramp_has_no_cycle_however_it_is_rounded(written, count):
    forecast, error, _ = continued(written(10 + np.arange(count) / 4.3), 10)
    assert forecast.periods == ()
    assert not len(forecast.outliers)
    assert error < 0.5


def test_a_daily_cycle_is_not_called_weekly_nor_a_weekly_job_daily():
    rows = np.arange(700.0)
    assert gp.DistributedGP().fit(HOUR * rows, noisy(5 * cycle(rows))).periods_ == (DAY,)
    assert gp.DistributedGP().fit(HOUR * rows, noisy(90 * (rows % 168 == 5))).periods_ == (7 * DAY,)


@pytest.mark.parametrize("bad", [-40, 90, 1e7])
@pytest.mark.parametrize("row", [0, 77, 199])
def test_a_bad_value_is_set_aside_and_named(row, bad):
    rows = np.arange(200.0)
    y = noisy(10 + 4 * cycle(rows), 0.3)
    y[row] = bad
    model = gp.DistributedGP().fit(rows[::-1], y[::-1])
    mean, sd = model.predict(200 + rows[:10], return_std=True)
    assert model.outliers_.tolist() == [199 - row]
    assert_allclose(mean, 10 + 4 * cycle(200 + rows[:10]), atol=0.5)
    assert sd.max() < 0.6


def test_a_zero_does_not_hide_growth():
    y = np.exp(noisy(np.arange(300) / 30, 0.02))
    y[50] = 0
    forecast, error, _ = continued(y, 10)
    assert forecast.outliers.tolist() == [1.7e9 + 50 * HOUR]
    assert error < 0.05 * y[-1]


def test_frequent_spikes_stay_in_the_band():
    spikes = np.random.default_rng(1).random(500) < 0.1
    model = gp.DistributedGP().fit(np.arange(500.0), noisy(50.0 * spikes))
    assert not len(model.outliers_)
    assert model.predict([510], return_std=True)[1] > 10


def test_a_trend_under_a_larger_cycle_goes_on_for_days():
    rows = np.arange(9000)
    _, error, covered = continued(noisy(20 * cycle(rows, 288) + rows / 300), 2000, step=300)
    assert error < 1.4
    assert covered > 0.88


@pytest.mark.parametrize(
    "kernel", [gp.SquaredExponential(), gp.SquaredExponential(300) + gp.Matern(2.5, 100)]
)
@pytest.mark.parametrize("size", [0, 1], ids=["pure noise", "cycle on a trend"])
def test_the_callers_kernel_learns_neither_all_noise_nor_none(kernel, size):
    rows = np.arange(300.0)
    y = noisy(size * (0.1 * rows + cycle(rows)), 0.1)
    assert gp.DistributedGP(kernel).fit(1.7e9 + rows, y).noise_ == pytest.approx(0.1, rel=0.25)


def test_a_new_level_is_no_reason_for_logarithms():
    rows = np.arange(100.0)
    mean, sd = gp.DistributedGP().fit(rows, noisy(5 + 80 * (rows > 96))).predict([100], return_std=True)
    assert abs(mean - 85) < 2
    assert sd < 2


def test_one_point_gives_no_certainty():
    assert gp.DistributedGP().fit([0], [5]).predict([1], return_std=True)[1] > 0.1
