import numpy as np
import pytest

from gpenergyd.config import load_config
from gpenergyd.control.sizing.queueing import erlang_c
from gpenergyd.model.sample import Constraints, Workload
from gpenergyd.model.topology import Core, Topology
from tests.control.rig import Rig, hybrid, smt


def test_starts_with_everything_active_and_parks_one_of_two_within_twenty_ticks():
    rig = Rig(2)
    assert rig.plan.active == {0, 1}
    assert rig.plan.forecast is None
    first, *_, plan = rig.run(20, 0.05)
    assert first.reason == "Every CPU is active until the load has been measured."
    assert len(plan.parked) == 1
    assert (
        plan.reason == "1 of 2 CPUs is active to keep blocking within 10% at a forecast demand of 0.05 CPUs."
    )


@pytest.mark.parametrize("work", [0.5, 3.0, 11.0])
def test_steady_load_gets_the_fewest_cpus_that_keep_blocking_within_the_limit(work):
    plan = Rig(32).run(80, work)[-1]
    assert erlang_c(len(plan.active), work) <= 0.1 + 1e-9 < erlang_c(len(plan.active) - 2, work)
    assert plan.demand == pytest.approx(work)
    assert plan.blocking <= 0.1 + 1e-9


def counts(rig, demands):
    return [len(rig.step(demand).active) for demand in demands]


def test_a_small_fall_is_followed_after_ten_seconds_and_a_large_one_at_once():
    small, large = (counts(Rig(8), [before] * 40 + [1.0] * 15)[39:] for before in (1.08, 3.0))
    assert (small[9], small[-1]) == (4, 3)
    assert large[0] == 6 and large[2] <= 4


def test_bursts_that_cannot_be_foreseen_keep_cores_ready_until_they_stop():
    spikes = np.where(np.random.default_rng(0).random(600) < 0.05, 4.0, 0.05)
    active = np.array(counts(Rig(16), [*spikes, *[0.05] * 700]))
    assert np.mean(active[299:599][spikes[300:] > 1] > 4) > 0.9
    assert (active[599] < 16, active[-1]) == (True, 1)


def test_one_burst_gets_the_whole_machine_and_is_then_forgiven():
    active = counts(Rig(8), [0.05] * 40 + [8.0] + [0.05] * 30)
    assert (active[39], active[40], active[-1]) == (1, 8, 1)


@pytest.mark.parametrize("ticks_before", [40, 600])
@pytest.mark.parametrize("burst", [[16.0], [16.0] * 10, [1.0] * 5])
def test_one_burst_leaves_the_expected_blocking_within_the_limit(ticks_before, burst):
    rig = Rig(16)
    counts(rig, [0.05] * ticks_before + burst + [0.05] * 15)
    assert all(plan.parked and plan.blocking <= 0.1 for plan in rig.run(60, 0.05))


def test_demand_counts_parked_cpus_and_run_queues_only_when_the_active_are_full():
    rig = Rig(16)
    plan = rig.settle(0.5)
    assert rig.step(0.5, {min(plan.parked): 0.25}, waiting=0.01).demand == pytest.approx(0.75)
    active = len(rig.plan.active)
    assert rig.step(99, waiting=3.0).demand == pytest.approx(active + 3)
    assert rig.step(99, waiting=80.0).demand == 16


def test_saturated_active_set_grows_at_once_without_any_report_of_waiting():
    rig = Rig(32)
    before = len(rig.settle(0.3).active)
    assert len(rig.step(8).active) >= 2 * before


def test_min_active_counts_whole_cores():
    rig = Rig(smt(8), "min_active=3")
    assert "migrator.min_active" in rig.settle(0.01).reason
    assert len(rig.active_cores) == 3
    assert not Rig(4, "min_active=9").settle(0.01).parked


def test_light_load_leaves_the_second_package_empty():
    rig = Rig(smt(16, packages=2, caches=2))
    rig.settle(2.0)
    assert {core.cache_group for core in rig.active_cores} == {0}


def test_sparse_cpu_numbers_keep_their_own_loads():
    rig = Rig(Topology((Core((0,)), Core((2,)), Core((5,)))))
    assert rig.settle(0.0, {5: 0.04}).active == {5}


@pytest.mark.parametrize(
    ("settings", "cause"), [(["mode=observe"], ""), ([], "intel-lpmd is running")], ids=["set", "beside"]
)
def test_observing_reports_the_plan_but_does_not_enforce_it(settings, cause):
    plans = Rig(16, *settings).run(80, 2.0, constraints=Constraints(observe_only=cause))
    assert not any(plan.enforce for plan in plans)
    assert all(len(plan.parked) >= 8 for plan in plans[30:])
    assert (cause or "migrator.mode") in plans[-1].reason


def test_giving_back_keeps_everything_active_until_it_ends():
    rig = Rig(8, "offline=always", "offline_after=0")
    assert rig.settle(0.2).offline
    assert len(rig.controller.give_back("Paused.").active) == 8
    assert all(len(plan.active) == 8 and plan.reason == "Paused." for plan in rig.run(10, 0.2))
    assert rig.controller.give_back(None).reason != "Paused."
    assert rig.step(0.2).parked


def test_reload_applies_at_once_and_keeps_the_parked_cores():
    rig = Rig(8)
    before = rig.settle(0.2)
    config = load_config(assignments=["min_active=4"])
    after = rig.controller.reconfigure(rig.topology, config)
    assert len(after.active) == 4 and before.active < after.active


def test_cpus_changed_by_someone_else_are_accepted():
    rig = Rig(8)
    rig.settle(0.2)
    rig.topology = Topology.uniform(5)
    assert rig.controller.reconfigure(rig.topology, rig.config).active == set(range(5))
    assert rig.settle(0.2).parked


@pytest.mark.parametrize("topology", [smt(1), smt(8, packages=2), hybrid()], ids=["one", "smt", "hybrid"])
def test_any_mix_of_events_gives_a_sound_plan(topology):
    rig, random = Rig(topology, "offline=always", "offline_after=2"), np.random.default_rng(2)

    def some(most):
        return frozenset(random.choice(topology.cpus, random.integers(1, most + 1)).tolist())

    for _ in range(20):
        reserved = [frozenset(), some(2), frozenset(topology.cpus)][random.choice(3, p=[0.5, 0.4, 0.1])]
        workload = Workload(reserved, some(3), {some(2): 1.0}, {some(4): 0.1}, tuple(some(2))[1:])
        for plan in rig.run(15, random.exponential(1), workload=workload, waiting=random.exponential(0.02)):
            assert reserved <= plan.active and not workload.keep_online & plan.offline
            assert all(cpuset & plan.active for cpuset in workload.cpusets)
            assert 0 <= plan.blocking <= 1 and plan.reason.endswith(".")
        rig.controller.burst(rig.time, random.integers(0, 99))


def test_demand_that_hovers_at_the_edge_of_a_core_does_not_flap():
    rig, random = Rig(smt(4), "tick=0.5"), np.random.default_rng(3)
    counts = [len(rig.step(random.normal(1.0, 0.15)).active) for _ in range(400)]
    assert min(counts) < 8 and np.count_nonzero(np.diff(counts)) <= 20


@pytest.mark.parametrize(("cpus", "demand"), [(2, 0.1), (8, 0.5), (8, 1.65)])
def test_load_that_hovers_at_a_boundary_seldom_changes_the_plan(cpus, demand):
    rig = Rig(cpus)
    counts = [
        len(rig.step(work).active) for work in np.random.default_rng(0).normal(demand, demand / 20, 400)
    ]
    assert np.count_nonzero(np.diff(counts[100:])) <= 300 / 15
