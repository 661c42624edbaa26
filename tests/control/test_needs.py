from gpenergyd.control.sizing.queueing import erlang_c
from gpenergyd.model.sample import Workload
from gpenergyd.model.topology import Core, Topology
from tests.control.rig import Rig, hybrid, smt


def test_reserved_cpus_stay_active_and_count_neither_as_load_nor_as_capacity():
    plain = Rig(16).settle(1.0)
    plan = Rig(16, "cpus=14").settle(
        0.0,
        dict.fromkeys(plain.active, 1 / len(plain.active)) | {14: 1, 15: 1},
        workload=Workload(reserved=frozenset({15})),
    )
    assert plan.active == plain.active | {14, 15}
    assert round(plan.demand, 6) == 1


def test_reserved_cpu_keeps_its_sibling_and_another_core_active():
    assert Rig(smt(4), "cpus=7").settle(0.01).active == {3, 7, 0, 4}


def test_cpus_that_pinned_work_fills_stay_active_and_are_not_spare():
    pinned = Workload(pinned={frozenset({14}): 1.0, frozenset({15}): 1.0})
    plan = Rig(16).settle(1.0, {14: 1, 15: 1}, workload=pinned)
    assert {14, 15} <= plan.active
    assert erlang_c(len(plan.active) - 2, 1.0) <= 0.1


def test_each_cpuset_keeps_an_active_core_however_idle():
    cpusets = {frozenset({4, 5}): 0.0, frozenset({7}): 0.0}
    plan = Rig(8, "offline=always", "offline_after=0").settle(0.01, workload=Workload(cpusets=cpusets))
    assert len(plan.active) == 2 and all(plan.active & cpuset for cpuset in cpusets)


def test_blocking_is_judged_within_a_cpuset():
    cpuset = frozenset(range(24, 32))
    plan = Rig(32).settle(2.0, workload=Workload(cpusets={cpuset: 2.0}))
    assert erlang_c(len(plan.active & cpuset), 2.0) <= 0.1


def test_full_cpuset_is_opened_by_the_next_tick_although_the_machine_is_not_full():
    cpuset = frozenset(range(24, 32))
    rig, workload = Rig(32), Workload(cpusets={cpuset: 0.0})
    inside = rig.settle(1.0, workload=workload).active & cpuset
    assert inside < cpuset
    assert cpuset <= rig.step(1.0, dict.fromkeys(inside, 1.0), workload=workload).active


def test_cpu_bound_threads_each_keep_a_core_on_their_own_node():
    rig = Rig(smt(64, packages=2))
    plan = rig.settle(24.0, workload=Workload(heavy=tuple(range(40, 64))))
    assert sum(core.node == 1 for core in rig.active_cores) >= 24
    assert len(rig.active_cores) > 24
    assert "CPU-bound" in plan.reason


def test_cpu_bound_thread_gets_the_fastest_core():
    speeds = [0.7] * 7 + [1.0]
    rig = Rig(Topology(tuple(Core((cpu,), capacity=speed) for cpu, speed in enumerate(speeds))))
    assert 7 not in rig.settle(0.7).active
    assert 7 in rig.step(0.7, workload=Workload(heavy=(0,))).active


def test_light_load_runs_on_efficiency_cores_and_a_busy_thread_has_a_fast_core_by_the_next_tick():
    rig = Rig(hybrid())
    plan = rig.run(80, 0.3)[-1]
    assert all(core.efficiency for core in rig.active_cores)
    rig.step(0.0, {min(plan.active): 0.65})
    assert not all(core.efficiency for core in rig.active_cores)


def test_fast_core_outlasts_a_pause_of_its_thread_and_is_then_parked():
    rig = Rig(hybrid())
    rig.settle(0.7, workload=Workload(heavy=(9,)))
    assert all(plan.active & set(range(8)) for plan in rig.run(15, 0.3))
    assert not rig.settle(0.3).active & set(range(8))
