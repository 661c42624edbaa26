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


def test_forecast_that_has_been_far_off_gets_more_servers():
    noise = np.random.default_rng(0).normal(size=200)
    sure, unsure = (run(Sizer(0.1), np.abs(8 + sd * noise), expect(8.0), 32)[-1] for sd in (0.01, 3.0))
    assert unsure > sure + 1


def test_steady_load_that_uses_the_whole_budget_never_changes_the_answer():
    assert set(run(Sizer(0.1), [9.97] * 3000, expect(9.97), 32)[WARM_UP:]) == {servers_needed(9.97, 0.1)}


def test_expected_blocking_is_that_of_the_servers_asked_about():
    sizer = Sizer(0.1)
    run(sizer, [3.0] * 20, expect(3.0), 8)
    assert sizer.blocking(4) == pytest.approx(erlang_c(4, 3.0), abs=0.002)


def test_expected_blocking_counts_errors_that_keep_coming():
    sizer = Sizer(0.1)
    for demand in [0.5, 0.5, 0.5, 2.0] * 50:
        sizer.update(expect(0.5), demand, 2, 8)
    assert sizer.blocking(2) > 0.5 > erlang_c(2, 0.5)


def test_machine_may_change_size():
    sizer = Sizer(0.1)
    run(sizer, [3.0] * 20, expect(3.0), 32)
    assert sizer.update(expect(3.0), 3.0, 4.5, 4.5).servers == 4.5
