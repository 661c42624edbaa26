import numpy as np
import pytest

from gpenergyd.config import Config
from gpenergyd.model.errors import InputError
from gpenergyd.replay.offline import compare_rhythm, describe_rhythm
from tests.gp.seasonal.series import DAY, noisy

TIMES = np.arange(0, 8 * DAY, 100.0)


def test_cores_are_online_for_a_nightly_job_at_little_cost():
    demand = noisy(1.0 + 9 * (np.abs(TIMES % DAY - 3 * 3600) < 600), 0.1)
    effect = compare_rhythm(demand, 16, TIMES, Config())
    ours, without = effect.with_rhythm, effect.without_rhythm
    assert ours.met_offline < 0.5 * effect.fixed_reserve.met_offline <= 0.5 * without.met_offline
    assert without.offline > ours.offline > 0.9 * without.offline
    assert f"{ours.met_offline:.2%}" in describe_rhythm(effect)[0]


def test_a_trace_too_short_for_a_rhythm_is_refused():
    with pytest.raises(InputError, match="at least 2 days"):
        compare_rhythm(np.ones(100), 16, TIMES[:100], Config())
