import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpenergyd import gp
from gpenergyd.gp.seasonal.forecasting import forecast_series
from tests.gp.seasonal.series import DAY, nightly_job, noisy, office, wave

HOURS = 1.7e9 + 3600.0 * np.arange(600)


def error(forecast, truth):
    return np.sqrt(np.mean((forecast.mean - truth(forecast.times)) ** 2))


def test_a_series_that_fits_the_window_gets_the_library_default():
    y = noisy(wave(HOURS))
    ours = forecast_series(HOURS, y, 10)
    assert_allclose(ours.times, HOURS[-1] + 3600 * np.arange(1, 11), rtol=0)
    assert_allclose(
        (ours.mean, ours.sd), gp.DistributedGP().fit(HOURS, y).predict(ours.times, True), rtol=1e-6
    )
    assert ours.periods == (DAY,)


@pytest.mark.parametrize(("truth", "periods"), [(wave, [1]), (office, [1, 7]), (nightly_job, [1])])
@pytest.mark.parametrize("step", [60, 300])
def test_a_long_series_keeps_its_cycles_and_their_sharp_edges(truth, periods, step):
    times = np.arange(1.7e9, 1.7e9 + 27 * DAY, step)
    forecast = forecast_series(times, noisy(truth(times), 2), 3 * DAY // step)
    assert error(forecast, truth) < 1.6
    assert 1.8 < np.median(forecast.sd) < 2.8
    assert list(forecast.periods) == [DAY * days for days in periods]


@pytest.mark.parametrize(
    "missing", [slice(None, None, 7), slice(200, 380), slice(550, None), np.arange(600) % 5 > 0]
)
def test_empty_cells_are_missing_not_zero(missing):
    y = noisy(wave(HOURS))
    y[missing] = np.nan
    forecast = forecast_series(HOURS, y, 24)
    assert forecast.times[0] == HOURS[-1] + 3600
    assert error(forecast, wave) < 0.8


def test_the_band_is_wide_at_a_job_that_comes_on_most_nights_only():
    times = np.arange(0, 28 * DAY, 300.0)
    job = (times % DAY == 7200) & (times // DAY % 5 > 0)
    forecast = forecast_series(times, noisy(60.0 * job), 288)
    assert forecast.mean[24] > 35
    assert forecast.sd[24] > 15 > 3 > np.median(forecast.sd)


def test_an_unsteady_clock_gets_a_round_step():
    times = noisy(HOURS, 30, seed=1)
    forecast = forecast_series(times, noisy(wave(times)), 24)
    assert_allclose(np.diff(forecast.times), 3600)
    assert error(forecast, wave) < 0.8


@pytest.mark.parametrize("level", [0.0, 100.0, -3.5])
@pytest.mark.parametrize("rows", [3, 2000])
def test_a_constant_stays_constant(level, rows):
    forecast = forecast_series(np.arange(float(rows)), np.full(rows, level), 5)
    assert_allclose([forecast.low, forecast.mean, forecast.high], level, atol=0.1)


@pytest.mark.parametrize("rows", [500, 2500])
def test_a_counter_without_noise_goes_on_counting(rows):
    count = np.arange(float(rows))
    assert_allclose(forecast_series(3600 * count, count, 5).mean, rows + np.arange(5), atol=1.5)


def test_the_band_of_a_very_short_series_still_covers():
    series = np.random.default_rng(0).normal(size=(30, 9))
    forecasts = [forecast_series(np.arange(4.0), y[:4], 5) for y in series]
    assert (
        np.mean([(f.low < y[4:]) & (y[4:] < f.high) for f, y in zip(forecasts, series, strict=True)]) > 0.85
    )


def test_a_percentage_stays_between_0_and_100():
    rising = np.linspace(1, 100, 50)
    assert forecast_series(HOURS[:50], rising, 20).high.max() == 100
    assert forecast_series(HOURS[:50], rising[::-1], 20).low.min() == 0


@pytest.mark.parametrize("rows", [100, 3000])
def test_a_new_level_is_expected_to_last(rows):
    y = noisy(np.where(np.arange(rows) < rows - 5, 90.0, 5.0), 0.2)
    assert forecast_series(np.arange(float(rows)), y, 12).mean.max() < 15


def test_a_lone_spike_is_not_a_new_level():
    y = noisy(np.append(np.full(99, 5.0), 90), 0.5)
    assert forecast_series(np.arange(100.0), y, 12).mean.max() < 15


def test_two_days_of_a_trend_are_not_called_daily():
    assert forecast_series(60.0 * np.arange(3000), noisy(np.linspace(10, 90, 3000)), 1).periods == ()


def test_a_few_like_values_in_noise_are_not_a_new_level():
    y = np.append(np.random.default_rng(0).uniform(0, 50, 100), [8, 9, 6, 31, 5, 6])
    assert forecast_series(np.arange(106.0), y, 12).mean[-1] > 20
