import numpy as np
import pytest

from gpenergyd.model.errors import InputError
from gpenergyd.model.power import PowerSamples
from gpenergyd.replay.power_map import PowerMap

HOUR = np.arange(3600.0)


def true_watts(demand, awake):
    return 40 + 20 * np.sqrt(demand + 1) + 1.5 * awake


def samples(n=200, most_demand=8, seed=0, **fields):
    rng = np.random.default_rng(seed)
    demand = rng.uniform(0, most_demand, n)
    awake = np.where(rng.random(n) < 0.4, 16, np.ceil(demand) + 3)
    return PowerSamples(demand, awake, true_watts(demand, awake) + rng.normal(size=n), 16, **fields)


@pytest.fixture(scope="module")
def power():
    return PowerMap(samples())


def test_estimate_holds_the_true_energy_in_a_narrow_interval(power):
    demand = 4 + 3 * np.sin(HOUR / 200)
    active = np.ceil(demand) + 3
    energy = power.estimate(HOUR, demand, active)
    before, after = true_watts(demand, 16).mean() / 1000, true_watts(demand, active).mean() / 1000
    for kwh, truth in (
        (energy.all_active_kwh, before),
        (energy.parked_kwh, after),
        (energy.saved_kwh, before - after),
    ):
        assert truth - 0.002 < kwh.low < truth < kwh.high < truth + 0.002
    assert (energy.hours, energy.no_data_share, energy.measured) == (1, 0, False)


def test_time_without_data_is_counted(power):
    demand = np.where(HOUR < 900, 14.0, 4.0)
    assert power.estimate(HOUR, demand, np.full(3600, 16)).no_data_share == 0.25


def test_a_few_busy_samples_stay_on_the_map_among_days_of_idle_ones():
    demand = np.insert(np.full(100_000, 0.1), [5, 50_000, 99_000], 12.0)
    watts = true_watts(demand, 16) + np.random.default_rng(0).normal(size=len(demand))
    power = PowerMap(PowerSamples(demand, np.full(len(demand), 16), watts, 16))
    assert power.watts(np.array([12]), np.array([16]))[0] == pytest.approx(true_watts(12, 16), abs=3)


def test_idle_samples_claim_nothing_about_load():
    energy = PowerMap(samples(60, most_demand=0.05)).estimate(HOUR, np.full(3600, 12), np.full(3600, 16))
    assert energy.no_data_share == 1
    assert energy.all_active_kwh.low < true_watts(12, 16) / 1000 < energy.all_active_kwh.high


def test_gaps_and_missing_rows_use_no_energy(power):
    times, demand = np.append(HOUR, HOUR + 86_400), np.append(np.full(5400, 4.0), np.full(1800, np.nan))
    assert power.estimate(times, demand, np.full(7200, 7)).hours == 1.5


def test_parking_cpus_that_already_slept_saves_nothing():
    demand = np.linspace(0, 8, 50)
    power = PowerMap(PowerSamples(demand, demand + 1, true_watts(demand, demand + 1), 16, residency=True))
    assert power.estimate(HOUR, np.full(3600, 4), np.full(3600, 8)).saved_kwh.estimate == pytest.approx(0)


def test_too_few_samples_are_refused():
    with pytest.raises(InputError, match="at least 10"):
        PowerMap(samples(5))
