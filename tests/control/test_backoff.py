import numpy as np
import pytest
from scipy.stats import poisson

from gpenergyd.config import load_config
from gpenergyd.control.delay import cores_needed
from gpenergyd.model.sample import FanOut, Service, Workload
from tests.control.rig import Rig, smt


def fan_out(rig, threads, ticks):
    """Each tick, every thread has 50 ms of work at once. Returns how much longer than that each took."""
    stretches = []
    for _ in range(ticks):
        cpus = len(rig.open_cpus)
        stretches.append(max(1.0, threads / cpus))
        rig.step(0.05 * threads, waiting=0.05 * stretches[-1] * max(0, threads - cpus), wakeups=threads)
    return np.array(stretches)


def test_burst_gets_every_core_at_once_then_a_core_a_thread_then_what_the_load_needs():
    rig = Rig(smt(32))
    before = rig.settle(0.3).active
    plan = rig.controller.burst(rig.time + 0.1, 8)
    assert not plan.parked and "burst" in plan.reason
    rig.run(4, 0.3)
    assert len(rig.active_cores) == 8
    assert len(rig.settle(0.3).active) == len(before)


def test_cores_are_parked_again_within_minutes_of_the_last_short_burst():
    rig = Rig(16)
    for _ in range(4):
        while not rig.step(0.3).parked:
            pass
        rig.controller.burst(rig.time + 0.5, 15)
    assert len(rig.run(130, 0.3)[-1].active) <= 3


def test_waiting_on_a_full_machine_does_not_hide_later_delay():
    rig = Rig(16)
    rig.settle(0.5, waiting=0.0, wakeups=200)
    rig.run(20, 16, waiting=8.0, wakeups=200)
    plans = [rig.step(0.5, waiting=0.2 * (len(rig.plan.active) < 6), wakeups=200) for _ in range(600)]
    assert np.mean([len(plan.active) < 6 for plan in plans]) < 0.05


def test_burst_that_lasts_is_left_to_the_forecast():
    rig = Rig(32)
    rig.settle(0.3)
    rig.controller.burst(rig.time + 0.5, 30)
    assert all(len(plan.active) < 16 for plan in rig.run(8, 6.0)[4:])


def test_reserved_cpus_are_not_among_those_watched_for_a_burst():
    plan = Rig(8, "protect.cpus=6-7").settle(0.05, workload=Workload(reserved=frozenset({5})))
    assert plan.reserved == {5, 6, 7} and plan.active > plan.reserved


def test_waits_too_short_to_feel_release_nothing_however_light_the_load():
    rig = Rig(smt(8))
    rig.run(12, 0.3, waiting=0.015, wakeups=3000)
    assert all(len(plan.parked) >= 10 for plan in rig.run(200, 0.3, waiting=0.45, wakeups=3000)[5:])


def test_delay_past_the_limit_brings_back_only_what_cures_it():
    rig = Rig(smt(16))
    rig.settle(1.0, waiting=0.0, wakeups=1000)
    cores = len(rig.active_cores)
    for _ in range(300):
        rig.step(1.0, waiting=0.3 if len(rig.active_cores) <= cores else 0.1, wakeups=1000)
    assert len(rig.active_cores) == cores + 1
    assert "0.30 ms" in rig.plan.reason and "max_delay_ms" in rig.plan.reason


def test_herd_of_short_wake_ups_gets_only_the_cores_that_bring_it_within_the_limit():
    rig = Rig(smt(8))
    rig.settle(0.3, waiting=0.0, wakeups=2000)
    for _ in range(100):
        rig.step(0.3, waiting=0.3 * max(0, 12 / len(rig.plan.active) - 1), wakeups=2000)
    assert len(rig.active_cores) == 3


def test_one_services_delay_is_not_diluted_by_others_short_waits():
    rig = Rig(smt(16))
    rig.settle(0.5, waiting=0.0, wakeups=20_000)
    before = rig.plan.active
    slow = {"api.service": Service(running=0.05, waiting=0.012, wakeups=20, sampled=4, threads=4)}
    plan = rig.run(3, 0.5, waiting=0.1, wakeups=20_000, services=slow)[-1]
    assert before < plan.active and plan.parked and "in api.service" in plan.reason


def test_one_stall_now_and_then_releases_nothing():
    rig = Rig(smt(8))
    before = rig.settle(0.3, waiting=0.0).active
    for tick in range(100):
        stalls = {"db.service": Service(0.04, 0.05 * (tick % 10 == 0), wakeups=50, sampled=6, threads=9)}
        assert rig.step(0.3, services=stalls).active == before


def test_service_that_waits_for_its_quota_releases_nothing():
    rig = Rig(smt(16))
    before = rig.settle(0.3, waiting=0.0).active
    throttled = {"batch.service": Service(running=0.05, waiting=0.95, wakeups=10, sampled=1, threads=1)}
    assert all(plan.active == before for plan in rig.run(20, 0.3, services=throttled))


def test_pool_that_was_seen_to_fan_out_is_never_slowed():
    rig, seen = Rig(smt(16)), FanOut({3: 5, 6: 15}, work=105, turn=0.05)
    pool = {"render.service": Service(0.3, 0.0, 6, 6, 7, fan_out=seen)}
    assert all(len(plan.active) >= 12 for plan in rig.run(100, 0.3, waiting=0.0, services=pool))
    assert len(rig.active_cores) == 6 and "6 threads run at once in render.service" in rig.plan.reason


def test_threads_that_meet_only_by_chance_are_no_pool():
    moments = np.bincount(np.random.default_rng(0).poisson(0.8, 500))
    seen = FanOut({n: count for n, count in enumerate(moments) if n}, work=400, turn=0.002)
    server = {"api.service": Service(0.8, 0.0, 400, 6, 64, fan_out=seen)}
    assert len(Rig(smt(8)).settle(0.8, services=server, waiting=0.0).parked) >= 10


def test_holds_and_the_baseline_survive_a_reload():
    rig = Rig(8)
    rig.settle(0.4, waiting=1.0)
    rig.controller.reconfigure(rig.topology, load_config(assignments=["metrics.port=9000"]))
    assert all(plan.parked for plan in rig.run(5, 0.4, waiting=1.0))
    rig.step(0.4, dropping_packets=True)
    assert "packets" in rig.controller.reconfigure(rig.topology, rig.config).reason
    assert not rig.run(10, 0.4)[-1].parked


def test_bursts_that_keep_coming_do_not_make_cores_flap():
    rig, bursts = Rig(8), 0
    rig.settle(0.3)
    for _ in range(500):
        if rig.plan.parked:
            bursts += 1
            rig.controller.burst(rig.time + 0.5, 8)
        rig.step(0.3)
    assert bursts <= 6


@pytest.mark.parametrize(("cpus", "threads"), [(2, 2), (8, 8), (8, 16), (32, 8)])
def test_pool_that_fans_out_keeps_its_p99(cpus, threads):
    stretches = fan_out(Rig(cpus, "max_blocking=0.15"), threads, 700)
    assert 0 < np.mean(stretches > stretches[0]) < 0.01


@pytest.mark.parametrize(("turn", "cores"), [(0.001, 4), (0.05, 9)])
def test_threads_with_short_turns_may_share_cores_and_those_with_long_ones_may_not(turn, cores):
    moments = {n: round(1000 * poisson.pmf(n, 4.1)) for n in range(13)}
    assert cores_needed(FanOut(moments, 4100, turn), 0.0002, sibling=0.5) == cores


def test_leap_in_the_machines_waiting_that_no_service_shares_counts_only_if_it_comes_again():
    rig, calm = Rig(16), {"wakeups": 2000, "services": {"web": Service(0.3, 0.001, 500, 4, 4)}}
    before = rig.settle(0.3, waiting=0.01, **calm).active
    plans = [rig.step(0.3, waiting=waiting, **calm) for waiting in (1.0, 0.01, 1.0, 1.0)]
    assert [len(plan.active) > len(before) for plan in plans] == [False, False, False, True]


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
    assert "max_delay_ms" in rig.plan.reason
    assert len(rig.run(15, 0.05, waiting=0.0)[-1].active) <= 2


def test_waiting_that_exists_with_every_core_active_is_not_blamed_on_parking():
    rig, random = Rig(smt(4)), np.random.default_rng(0)
    plans = [rig.step(0.4, waiting=0.3 * random.lognormal(0, 0.4)) for _ in range(400)]
    assert np.mean([len(plan.parked) >= 4 for plan in plans[30:]]) > 0.97


def test_hypervisor_that_gets_busier_after_the_start_holds_no_cores():
    rig, random = Rig(smt(4)), np.random.default_rng(0)
    for waiting in [0.01, 0.03, 0.05] * 4:
        rig.step(0.3, waiting=waiting, wakeups=500)
    plans = [rig.step(0.3, waiting=random.uniform(0.1, 0.5), wakeups=500) for _ in range(300)]
    assert np.mean([len(plan.parked) >= 4 for plan in plans]) > 0.95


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
