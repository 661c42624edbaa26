import numpy as np
import pytest

from gpenergyd.config import Config, load_config
from gpenergyd.control.sizing.queueing import servers_needed
from gpenergyd.model.errors import InputError
from gpenergyd.replay.peers import PEERS, Bui, IntelLpmd, ScxLavd, Threshold
from gpenergyd.replay.run import replay, total_demand
from gpenergyd.replay.scores import Scorer
from tools.bench import replay_traces

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def play(demand, cpus, *settings, times=None):
    utilization = np.broadcast_to(np.asarray(demand, dtype=float)[:, None] / cpus, (len(demand), cpus))
    times = np.arange(float(len(demand))) if times is None else times
    return replay(utilization, times, load_config(assignments=settings))


def noisy(rows=300):
    return np.random.default_rng(0).gamma(9, 0.5, rows)


@pytest.mark.parametrize(("demand", "cpus"), [(0.05, 2), (0.6, 8), (10.0, 32)])
def test_starts_whole_and_matches_the_oracle_on_steady_load_within_30_ticks(demand, cpus):
    active = play([demand] * 60, cpus).active
    assert active[0] == cpus
    assert set(active[30:]) == {servers_needed(demand, 0.1)}


def test_a_burst_has_every_cpu_by_the_next_tick_and_they_are_parked_again_soon_after():
    active = play([0.3] * 60 + [8] * 10 + [0.3] * 30, 8).active
    assert (active[60], active[61], active[-1]) == (2, 8, 2)


def test_a_long_burst_leaves_no_lasting_margin_on_two_cpus():
    assert play([0.05] * 25 + [2] * 10 + [0.05] * 30, 2).active[-1] == 1


def test_a_row_is_decided_before_it_is_seen():
    demand = noisy()
    changed = np.append(demand[:200], np.full(100, 15.0))
    first, second = play(demand, 16), play(changed, 16)
    assert np.array_equal(first.forecast[:201], second.forecast[:201])
    for one, other in zip(first.outcomes[:-1], second.outcomes[:-1], strict=True):
        assert np.array_equal(one.active[:201], other.active[:201])


def test_demand_beyond_the_active_cpus_is_not_seen():
    small, large = (play([0.3] * 60 + [spike] + [0.3] * 20, 32) for spike in (5, 30))
    assert np.array_equal(small.forecast, large.forecast)


def test_empty_rows_and_gaps_in_time_change_no_score():
    holes = np.insert(noisy(), [0, 100, 100, 300], np.nan)
    result = play(holes, 16, times=60 * np.arange(304.0) ** 2)
    clean = play(noisy(), 16, times=60 * np.arange(300.0))
    assert [outcome.scores for outcome in result.outcomes] == [outcome.scores for outcome in clean.outcomes]
    assert result.accuracy == clean.accuracy


def test_a_missing_cpu_adds_no_demand_and_none_adds_more_than_one():
    rows = np.array([[0.5, np.nan], [np.nan, np.nan], [1.07, 0.25]])
    np.testing.assert_array_equal(total_demand(rows), [0.5, np.nan, 1.25])


def test_one_row_is_enough_and_none_is_refused():
    result = play([1.0], 4)
    assert (result.warm_up, result.active.tolist()) == (0, [4])
    with pytest.raises(InputError, match="no row with a value"):
        play([np.nan] * 3, 4)


def test_an_idle_machine_blocks_nothing():
    assert {outcome.scores.blocking for outcome in play([0.0] * 200, 4).outcomes} == {0.0}


@pytest.mark.parametrize("max_blocking", [0.01, 0.1, 0.2])
def test_noisy_load_uses_its_blocking_without_passing_it(max_blocking):
    blocking = play(noisy(1000), 32, f"max_blocking={max_blocking}").outcomes[0].scores.blocking
    assert 0.7 * max_blocking < blocking <= 1.05 * max_blocking


def test_settings_apply_but_observing_still_shows_what_would_happen():
    assert play([0.05] * 40, 8, "mode=observe", "min_active=3").active[-1] == 3


def test_siblings_are_parked_together_and_count_for_less():
    result = replay(np.full((40, 16), 3 / 16), np.arange(40.0), Config(), threads=2)
    assert (result.active[-1], play([3.0] * 40, 16).active[-1]) == (8, 6)


def test_limit_on_delay_acts_in_replay():
    usual, strict = (play([3.0] * 200, 16, f"max_delay_ms={ms}").active[100:].mean() for ms in (0.2, 0.001))
    assert strict > usual + 1


def test_progress_is_told_on_the_way_and_reaches_the_last_row():
    done = []
    replay(np.zeros((1200, 2)), np.arange(1200.0), Config(), done.append)
    assert 0 < done[0] < done[-1] == 1200


def test_scores_follow_their_definitions():
    scorer = Scorer(np.array([9.0, 9.0, 1.0, 3.0]), 8, 0.1)
    scores = scorer.score(np.array([1, 1, 5, 3]))
    assert scorer.oracle.tolist() == [8, 8, 3, 6]
    assert (scores.parked, scores.waste) == (0.5, 0.125)
    assert scores.blocking == pytest.approx((1 / 261 - 1 / 95_901 + 3) / 4)  # Erlang C at 5 and 8.


@pytest.mark.parametrize(
    ("rule", "demand", "active"),
    [
        (IntelLpmd, 3.0, 4),  # Under 10% of the machine.
        (IntelLpmd, 3.5, 32),
        (ScxLavd, 3.0, 8),  # 2.5 times the load, rounded up.
        (ScxLavd, 17.0, 32),
        (Threshold, 3.1, 10),  # 11 would be under 30% busy.
        (Bui, 3.1, 10),  # 9 would be over a third busy, and wait over a quarter of a service time.
    ],
)
def test_peer_rules_settle_where_their_descriptions_say(rule, demand, active):
    assert set(rule(32).run(np.full(60, demand))[40:]) == {active}


@pytest.mark.parametrize("rule", PEERS)
def test_peer_rules_recover_from_idle_although_full_cpus_hide_the_demand(rule):
    assert rule(32).run(np.append(np.zeros(40), np.full(40, 30.0)))[-1] == 32


def test_bui_moves_one_core_a_tick():
    assert np.abs(np.diff(Bui(32).run(np.tile(np.repeat([0.0, 30.0], 20), 3)))).max() == 1


def test_targets_hold_on_the_suites_short_traces(data_dir):
    for load in replay_traces.suite(data_dir):
        if len(load.times) < 2000:
            result = replay(load.utilization, load.times, Config())
            assert result.outcomes[0].scores.blocking <= 0.105, load.name
            assert result.accuracy.rmse <= 1.1 * result.accuracy.last_value_rmse, load.name
            assert 0.93 <= result.accuracy.coverage <= 0.97, load.name


def test_protected_cpus_stay_active_and_their_work_is_still_forecast():
    result = play([0.5] * 60, 8, "protect.cpus=0-3,20")
    assert (result.active[-1], result.forecast[-1]) == (5, pytest.approx(0.5))


def test_rows_any_time_apart_replay():
    assert play([0.6] * 40, 8, times=1e17 * np.arange(40)).active[-1] == servers_needed(0.6, 0.1)
