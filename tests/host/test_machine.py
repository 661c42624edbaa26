"""Hotplug and the ledger, on a built /sys. The guest's tests show that a kernel agrees."""

import errno
import math
import select
import subprocess
import sys
from dataclasses import replace

import pytest

from gpenergyd.host import hotplug
from gpenergyd.host.ledger import Ledger, Offlined
from gpenergyd.host.machine import Host
from gpenergyd.host.sensors.sampler import Clocks
from gpenergyd.model.cpus import parse_cpus
from tests.host.rig import ALL, LAST, OFFLINE, PARKED, REST, WHOLE, Family, close_sockets, configured, mask
from tests.host.sysroot import CPU, build_machine

SWITCH = f"{CPU}/cpu{max(ALL)}/online"


def refuse_switching(monkeypatch, code):
    calls = []

    def refuse(path, text):
        calls.append(text)
        raise OSError(code, "refused")

    monkeypatch.setattr(hotplug, "write_value", refuse)
    return calls


def test_cpu_goes_offline_and_comes_back(rig):
    host = rig.start()
    rig.follow(OFFLINE)
    assert (rig.online(), host.offline) == (REST, LAST)
    assert math.isnan(rig.tick().utilization[-1])
    rig.follow(WHOLE)
    assert rig.online() == ALL
    assert host.is_whole
    assert not rig.ledger_path.exists()


def test_masks_are_rewritten_once_however_many_cpus_return(tmp_path, monkeypatch):
    machine = build_machine(tmp_path, cores=16, threads=1)
    machine.write(f"{CPU}/present", "0-15").write(f"{CPU}/online", "0")
    machine.write("proc/stat", "cpu  0\ncpu0 0 0 0 0 0 0 0 0\nctxt 0\nprocesses 0")
    machine.write("proc/loadavg", "0.00 0.00 0.00 1/99 99")
    ledger, rewrites = Ledger(tmp_path / "ledger", ""), []
    ledger.record(*map(Offlined, range(1, 16)))
    host = Host(tmp_path, Family(), ledger, configured(), tree_only=False)
    host.tasks.cpus_changed(frozenset(range(1, 16)))
    monkeypatch.setattr(host.tasks, "_enqueue_all", lambda: rewrites.append(host.offline))
    monkeypatch.setattr(
        hotplug, "switch", lambda _, cpu, __: machine.write(f"{CPU}/online", f"0-{cpu}") and ""
    )
    while len(ledger) or not host.due:
        if host.hotplug_threads:
            select.select([host._hotplug], [], [])
            host.handlers()[host._hotplug.fileno()]()
        host.work()
    close_sockets(host)
    assert rewrites == [frozenset()]


def test_no_cpu_goes_offline_before_its_interrupts_are_steered(rig, monkeypatch):
    monkeypatch.setattr("gpenergyd.host.irq.interrupts._FIRST_RATE_SECONDS", 3600)
    rig.start()
    rig.follow(OFFLINE)
    assert rig.online() == ALL


def test_plan_that_is_only_observed_changes_nothing(rig):
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    rig.follow(replace(OFFLINE, enforce=False))
    assert (rig.online(), mask(worker.pid), mask(0)) == (ALL, ALL, ALL)
    assert not rig.ledger_path.exists()


@pytest.mark.parametrize(
    ("code", "cause"), [(errno.ENOSPC, "too few interrupt vectors (ENOSPC)"), (errno.EBUSY, "EBUSY")]
)
def test_refused_offlining_backs_off_and_the_ledger_stays_true(rig, monkeypatch, code, cause):
    calls = refuse_switching(monkeypatch, code)
    host = rig.start()
    rig.follow(OFFLINE)
    assert rig.tick().workload.keep_online == LAST
    rig.tick()
    assert calls == ["0"]
    assert cause in host.troubles[0]
    assert rig.ledger().entries(Offlined) == []


def test_cpu_that_will_not_come_back_stays_in_the_ledger_and_is_named(rig, monkeypatch):
    rig.start()
    rig.follow(OFFLINE)
    with monkeypatch.context() as patch:
        refuse_switching(patch, errno.EIO)
        assert rig.restore() == [f"cannot online CPU {max(ALL)}: Input/output error (EIO)"]
    assert rig.restore() == []
    assert rig.online() == ALL


def test_sibling_that_stays_offline_because_smt_was_turned_off_is_no_longer_ours(rig, monkeypatch):
    rig.start()
    rig.follow(OFFLINE)
    rig.machine.write(f"{CPU}/smt/control", "off")
    refuse_switching(monkeypatch, errno.EPERM)
    assert rig.restore() == []
    assert not rig.ledger_path.exists()


def test_scan_rests_between_slices_while_no_cpu_is_idle(rig, monkeypatch):
    monkeypatch.setattr("gpenergyd.host.machine._SLICE_SECONDS", 0)
    monkeypatch.setattr("gpenergyd.host.machine._CROWDED_REST_SECONDS", 3600)
    host, worker = rig.start(), rig.worker()
    rig.machine.write("proc/loadavg", f"0.00 0.00 0.00 {len(ALL) + 1}/99 99")
    rig.scan()
    assert not any(process.scan for process in host.tasks.table.in_scope.values())
    rig.follow(OFFLINE)
    rig.follow(WHOLE)
    assert host.is_whole and mask(worker.pid) == ALL


def test_next_daemon_brings_back_a_cpu_that_the_restore_could_not(rig):
    rig.start()
    rig.follow(OFFLINE)
    assert rig.start().is_whole
    assert rig.online() == ALL


@pytest.mark.parametrize("plan", [PARKED, OFFLINE])
def test_waiting_during_our_own_changes_is_not_reported(rig, plan):
    rig.machine.write("proc/pressure/cpu", "some avg10=0 avg60=0 avg300=0 total=0")
    rig.start()
    rig.follow(plan)
    assert [rig.tick().waiting, rig.tick().waiting] == [None, 0]


def test_managing_one_command_touches_neither_cpus_nor_interrupts(rig):
    host = rig.start(tree_only=True)
    for name in "abc":
        rig.follow(OFFLINE)
        host.configure(configured(f'protect.processes=["{name}"]'))
        rig.tick()
    assert (rig.online(), parse_cpus(rig.machine.irq_cpus(24))) == (ALL, ALL)


def test_cpu_that_someone_else_onlined_is_not_fought_over(rig):
    host = rig.start()
    rig.follow(OFFLINE)
    rig.machine.write(SWITCH, 1)
    rig.tick()
    assert rig.tick().workload.keep_online == LAST
    assert rig.online() == ALL
    assert "someone else" in host.troubles[0]


def test_cpu_that_someone_else_offlined_is_theirs(rig):
    host = rig.start()
    rig.follow(PARKED)
    rig.machine.write(SWITCH, 0)
    assert rig.tick() is None
    assert set(host.topology.cpus) == REST
    assert host.release() == []
    assert rig.online() == REST


def test_no_hotplug_beside_cgroup_v1_cpusets(rig):
    rig.machine.write("sys/fs/cgroup/cpuset/docker/cpuset.cpus", "0")
    rig.start()
    rig.follow(OFFLINE)
    assert rig.online() == ALL


def test_resume_drops_the_sample_and_reads_the_topology_again(rig):
    host = rig.start()
    then = host._sampler._clocks
    host._sampler._clocks = Clocks(then.monotonic, then.boot - 3600, then.wall - 3600)
    rig.machine.write(f"{CPU}/cpu{max(ALL)}/topology/physical_package_id", 7)
    rig.machine.write(f"{CPU}/cpu{max(ALL)}/cache/index3/shared_cpu_list", max(ALL))
    assert rig.tick() is None
    assert host.topology.cores[-1].package == 7
    assert rig.tick() is not None


def fill_disk(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Ledger, "_append", lambda _, records: records and full())


def test_what_cannot_be_recorded_is_not_done(rig, monkeypatch):
    worker = rig.worker()
    host = rig.start()
    rig.await_movable(worker)
    fill_disk(monkeypatch)
    rig.follow(OFFLINE)
    assert (mask(worker.pid), rig.online()) == (ALL, ALL)
    assert "No space left" in host.obstacle


def test_step_that_cannot_be_recorded_is_not_tried_again_at_once(rig, monkeypatch):
    host = rig.start("steer_irqs=false")
    rig.follow(OFFLINE)
    refuse_switching(monkeypatch, errno.EIO)
    rig.follow(WHOLE)
    fill_disk(monkeypatch)
    host.configure(configured())
    rig.settle()
    assert host.is_whole and "cannot online" in host.stuck[0] and "No space left" in host.obstacle


def test_full_disk_does_not_keep_the_machine_from_coming_back(rig, monkeypatch):
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    rig.follow(OFFLINE)
    fill_disk(monkeypatch)
    rig.follow(WHOLE)
    assert (mask(worker.pid), rig.online()) == (ALL, ALL)


def test_worse_damage_restores_what_survives_and_says_so(rig):
    worker = rig.worker()
    rig.start()
    rig.await_movable(worker)
    rig.follow(OFFLINE)
    rig.ledger_path.write_bytes(rig.ledger_path.read_bytes().replace(b"offline", b"\0\0\0"))
    [problem] = rig.restore()
    assert mask(worker.pid) == ALL
    assert "damaged" in problem
    assert f"chcpu --enable {max(ALL)}" in problem


@pytest.mark.skipif(len(ALL) < 2, reason="parking needs two CPUs")
def test_machine_comes_back_after_sigkill_at_200_seeded_points(tmp_path):
    # A process of its own, because it forks.
    run = subprocess.run(
        [sys.executable, "-m", "tests.host.kill_points", tmp_path, "200"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    killed, changed = map(int, run.stdout.split())
    assert killed == 200
    assert changed > 100


def test_cpu_that_someone_brings_online_just_before_us_is_theirs(rig):
    cpu, ledger = max(ALL), rig.ledger()
    ledger.record(Offlined(cpu))
    switch = hotplug.Hotplug(rig.root, ledger)
    switch.start_online(switch.offlined)
    switch.accept(ALL, now=0)
    switch.release()
    assert "someone else" in switch.troubles[cpu]
