import math

import numpy as np
import pytest

from gpenergyd.control.sizing import WARM_UP, Sizer
from gpenergyd.control.sizing.queueing import erlang_c, servers_needed
from gpenergyd.model.forecast import Forecast


def expect(mean, sd=0.001):
    return Forecast(mean, sd, np.zeros(0), np.zeros(0))


def run(sizer, demands, forecast, total):
    """The servers chosen after each demand, under a forecast that never changes."""
    servers, chosen = total, []
    for demand in demands:
        servers = math.ceil(sizer.update(forecast, min(demand, servers), servers, total).servers)
        chosen.append(servers)
    return chosen


@pytest.mark.parametrize("max_blocking", [0.01, 0.1, 0.2])
@pytest.mark.parametrize("demand", [0.0, 0.05, 3.0, 17.0])
def test_known_demand_gets_erlangs_answer_after_the_warm_up(demand, max_blocking):
    chosen = run(Sizer(max_blocking), [demand] * 30, expect(demand), 32)
    assert chosen == [32] * (WARM_UP - 1) + [servers_needed(demand, max_blocking)] * (31 - WARM_UP)


def test_whole_machine_when_no_number_qualifies():
    assert run(Sizer(0.1), [7.0] * 30, expect(7.0), 8)[-1] == 8


def test_uncertain_forecast_gets_more_servers():
    sure, unsure = (run(Sizer(0.1), [8.0] * 15, expect(8.0, sd), 32)[-1] for sd in (0.01, 4.0))
    assert unsure > sure


def test_expected_blocking_is_that_of_the_servers_asked_about():
    sizer = Sizer(0.1)
    run(sizer, [3.0] * 20, expect(3.0), 8)
    assert sizer.blocking(4) == pytest.approx(erlang_c(4, 3.0), abs=0.002)


def test_one_burst_gets_the_whole_machine_and_is_then_forgiven():
    chosen = run(Sizer(0.1), [0.05] * 40 + [8.0] + [0.05] * 20, expect(0.05), 8)
    assert (chosen[39], chosen[40], chosen[-1]) == (1, 8, 1)


def test_repeated_bursts_raise_the_margin_until_they_stop():
    demands = ([0.05] * 29 + [4.0]) * 10 + [0.05] * 5000
    chosen = run(Sizer(0.1), demands, expect(0.05), 16)
    assert (chosen[28], chosen[-1]) == (1, 1)
    assert chosen[298] > 4


def test_machine_may_change_size():
    sizer = Sizer(0.1)
    run(sizer, [3.0] * 20, expect(3.0), 32)
    assert sizer.update(expect(3.0), 3.0, 4.5, 4.5).servers == 4.5


def paced(demands, seconds):
    sizer = Sizer(0.1)
    sizings = [sizer.update(expect(demand), demand, 8, 8, seconds) for demand in demands]
    return [math.ceil(sizing.servers) for sizing in sizings[WARM_UP:]]


def test_jitter_does_not_park_and_wake_a_core_by_turns():
    assert set(paced([1.0, 1.08] * 30, seconds=1)) == {4}
    assert set(paced([1.0, 1.08] * 30, seconds=60)) == {3, 4}


def test_a_small_fall_is_followed_after_ten_seconds_and_a_large_one_at_once():
    assert paced([1.08] * 13 + [1.0] * 10, seconds=1) == [4] * 10 + [3]
    assert paced([3.0] * 13 + [1.0], seconds=1) == [6, 3]
