import numpy as np
import pytest

from gpenergyd.replay.stretches import representative_rows

DAY = np.arange(86400)


@pytest.mark.parametrize("period", [256, 1800, 3600, 86400])
def test_a_sample_has_the_mean_load_whatever_the_period_of_a_job(period):
    demand = np.where(DAY % 1000 == 5, np.nan, 2.0 + 8 * (DAY % period < period / 5))
    rows = representative_rows(demand)
    assert (np.diff(rows) > 0).all()
    assert len(rows) < len(DAY) / 7
    assert demand[rows].mean() == pytest.approx(np.nanmean(demand), rel=0.03)


def test_a_week_of_minutes_is_replayed_whole():
    assert representative_rows(np.ones(7 * 1440)) is None


def test_rare_bursts_that_a_sample_would_miss_are_replayed_whole():
    assert representative_rows(np.where(DAY % 30000 == 700, 60, 0.02)) is None
