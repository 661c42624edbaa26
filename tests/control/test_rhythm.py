import numpy as np
import pytest

from gpenergyd.control.migrator.outlook import SLOT_SECONDS
from gpenergyd.control.migrator.rhythm import MAX_SLOTS, Rhythm
from tests.gp.seasonal.series import DAY, nightly_job, noisy, office

HOUR = 3600
START = 7 * DAY * 2900


def taught(demand, days, step=300, awake=lambda times: times > 0):
    """A Rhythm that has seen those days, and the time at their end."""
    times = np.arange(START, START + days * DAY + 1, step, dtype=float)
    times = times[awake(times) | (times == times[-1])]
    *earlier, last = zip(times.tolist(), noisy(demand(times), 0.5).tolist(), strict=True)
    past = Rhythm(refits_itself=False)
    for time, value in earlier:
        past.observe(time, value)
    rhythm = Rhythm(past.history().peaks)
    rhythm.observe(*last)
    return rhythm, last[0]


def test_nothing_is_expected_on_the_first_morning():
    rhythm, now = taught(office, 0.4)
    assert rhythm.expected_peak(now, HOUR) is None
    assert not rhythm.refit_due


@pytest.mark.parametrize("days", [1, 2, 20])
def test_the_nightly_job_is_expected_just_before_it_and_not_after(days):
    rhythm, midnight = taught(nightly_job, days)
    assert rhythm.expected_peak(midnight + HOUR, 600) < 8
    assert rhythm.expected_peak(midnight + 109 * 60, 120) == pytest.approx(75, abs=3)
    assert rhythm.expected_peak(midnight + 3 * HOUR, 10 * HOUR) < 8


@pytest.mark.parametrize(("days", "busy"), [(18, True), (19, False), (20, False), (21, True)])
def test_the_weekend_is_told_from_weekdays(days, busy):
    rhythm, midnight = taught(office, days)
    peak = rhythm.expected_peak(midnight + 10 * HOUR, HOUR)
    assert peak > 55 if busy else peak < 25


def test_one_busy_hour_is_no_rhythm():
    rhythm, midnight = taught(lambda times: 2.0 + 60 * (np.abs(times - START - 9.5 * DAY) < HOUR), 20)
    assert rhythm.expected_peak(midnight, DAY) < 30


def test_downtime_is_unknown_not_idle():
    rhythm, midnight = taught(nightly_job, 20, awake=lambda t: (t // DAY % 3 == 0) & (t % DAY < 8 * HOUR))
    assert rhythm.expected_peak(midnight + 2 * HOUR, 60) == pytest.approx(75, abs=3)
    assert rhythm.expected_peak(midnight + 12 * HOUR, HOUR) is None


@pytest.mark.parametrize("wrong_clock", [0.0, 2.0 * START])
def test_an_hour_on_a_wrong_clock_loses_no_history(wrong_clock):
    rhythm, midnight = taught(nightly_job, 10)
    for second in range(0, HOUR, 60):
        rhythm.observe(wrong_clock + second, 1.0)
    assert rhythm.expected_peak(wrong_clock + HOUR, HOUR) is None
    rhythm.observe(midnight + HOUR, 5.0)
    assert rhythm.expected_peak(midnight + HOUR, HOUR) == pytest.approx(75, abs=3)


def test_the_job_moves_with_summer_time():
    rhythm, midnight = taught(nightly_job, 10)
    rhythm.utc_offset = HOUR
    assert rhythm.expected_peak(midnight + HOUR, 60) > 70
    assert rhythm.expected_peak(midnight + 2 * HOUR, 60) < 8


def test_history_is_bounded_and_keeps_the_latest():
    rhythm = Rhythm(dict.fromkeys(range(2 * MAX_SLOTS), 1.0), refits_itself=False)
    rhythm.observe(2 * MAX_SLOTS * SLOT_SECONDS, 3.0)
    assert list(rhythm.history().peaks) == list(range(MAX_SLOTS + 1, 2 * MAX_SLOTS + 1))
