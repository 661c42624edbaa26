import numpy as np
import pytest

from gpenergyd.model.sample import Workload
from tests.control.rig import Rig, smt


def fan_out(rig, threads, ticks):
    """Each tick, every thread has 50 ms of work at once. Returns how much longer than that each took."""
    stretches = []
    for _ in range(ticks):
        cpus = len(rig.open_cpus)
        stretches.append(max(1.0, threads / cpus))
        rig.step(0.05 * threads, waiting=0.05 * stretches[-1] * max(0, threads - cpus))
    return np.array(stretches)


def test_burst_grows_at_once_and_generously_then_shrinks_after_a_pause():
    rig = Rig(smt(32))
    before = rig.settle(0.3).active
    plan = rig.controller.burst(rig.time + 0.1, 8)
    assert len(rig.active_cores) > 8 and before < plan.active
    assert "burst" in plan.reason
    assert all(later.active == plan.active for later in rig.run(4, 0.3))
    assert len(rig.settle(0.3).active) == len(before)


def test_bursts_that_keep_coming_do_not_make_cores_flap():
    rig, bursts = Rig(8), 0
    rig.settle(0.3)
    for _ in range(500):
        if rig.plan.parked:
            bursts += 1
            rig.controller.burst(rig.time + 0.5, 8)
        rig.step(0.3)
    assert bursts <= 3


@pytest.mark.parametrize(("cpus", "threads"), [(2, 2), (8, 8), (8, 16), (32, 8)])
def test_pool_that_fans_out_keeps_its_p99(cpus, threads):
    stretches = fan_out(Rig(cpus, "max_blocking=0.15"), threads, 700)
    assert 0 < np.mean(stretches > stretches[0]) < 0.01


def test_time_with_every_core_active_does_not_count_as_calm():
    rig = Rig(8)
    fan_out(rig, 8, 15)
    rig.controller.give_back("Paused.")
    fan_out(rig, 8, 200)
    rig.controller.give_back(None)
    assert np.sum(fan_out(rig, 8, 300) > 1) == 1


def test_cores_that_a_pool_does_not_need_stay_parked_and_all_are_parked_again_once_it_ends():
    rig = Rig(32)
    fan_out(rig, 8, 100)
    assert 8 <= len(rig.plan.active) <= 12
    assert "queued" in rig.plan.reason
    assert len(rig.run(15, 0.05, waiting=0.0)[-1].active) <= 2


def test_waiting_that_exists_with_every_core_active_is_not_blamed_on_parking():
    rig, random = Rig(smt(4)), np.random.default_rng(0)
    plans = [rig.step(0.4, waiting=0.3 * random.lognormal(0, 0.4)) for _ in range(400)]
    assert np.mean([len(plan.parked) >= 4 for plan in plans[30:]]) > 0.97


def test_hypervisor_that_gets_busier_after_the_start_releases_nothing():
    rig, random = Rig(smt(4)), np.random.default_rng(0)
    for waiting in [0.01, 0.03, 0.05] * 4:
        rig.step(0.3, waiting=waiting)
    for _ in range(200):
        uneven = {min(rig.plan.active): 0.2}
        assert len(rig.step(0.1, uneven, waiting=random.uniform(0.1, 0.5)).parked) >= 4


def test_container_that_becomes_throttled_holds_no_cores():
    rig = Rig(8)
    rig.settle(0.3, waiting=0.0)
    plans = rig.run(100, 0.5, waiting=3.8)
    assert sum(len(plan.parked) < 4 for plan in plans) <= 5


def test_pool_is_still_noticed_after_a_throttled_container_has_gone():
    rig = Rig(8)
    rig.settle(0.4, waiting=3.8)
    rig.run(130, 0.4, waiting=0.0)
    assert fan_out(rig, 8, 3)[-1] == 1


def test_ticks_of_unknown_waiting_release_nothing_and_do_not_blind_the_next():
    rig = Rig(8, "offline=always", "offline_after=10")
    while not rig.step(0.3, waiting=0.0).offline:
        pass
    assert all(plan.offline for plan in rig.run(2, 0.3, waiting=None))
    assert not rig.step(0.3, waiting=1.0).offline


def test_dropped_packets_release_everything_for_a_while():
    rig = Rig(8, "offline=always", "offline_after=0")
    rig.settle(0.3)
    assert "packets" in rig.step(0.3, dropping_packets=True).reason
    assert all(len(plan.active) == 8 for plan in rig.run(25, 0.3))
    assert rig.run(10, 0.3)[-1].parked


BUILD = dict.fromkeys(range(28, 32), 1.0)


def build(rig, ticks):
    """Short-lived compilers, which nobody re-pins, on CPUs that are parked if any are."""
    return [rig.step(0.1, dict.fromkeys(sorted(rig.plan.parked or BUILD)[-4:], 1.0)) for _ in range(ticks)]


def test_stands_down_while_most_work_runs_on_parked_cpus_and_returns_afterwards():
    rig = Rig(32)
    rig.settle(0.1)
    plans = build(rig, 300)
    assert "standing down" in plans[-1].reason
    assert np.mean([not plan.parked for plan in plans]) > 0.85
    assert rig.settle(0.1).parked


def test_does_not_stand_down_for_a_trickle_a_blip_or_pinned_work():
    trickle, blip, pinned = Rig(32), Rig(32), Rig(32)
    for rig in (trickle, blip, pinned):
        rig.settle(0.02)
    plans = trickle.run(60, 0.02, dict.fromkeys(trickle.plan.parked, 0.01))
    plans += build(blip, 4) + blip.run(30, 0.02)
    mask = frozenset(range(16, 32))
    plans += pinned.run(60, 0.02, dict.fromkeys(mask, 0.2), workload=Workload(pinned={mask: 3.2}))
    assert not any("standing down" in plan.reason for plan in plans)
