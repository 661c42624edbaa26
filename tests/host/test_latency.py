"""Limits on the active CPUs' idle states, on a built /sys. The guest's tests show that a kernel agrees."""

from dataclasses import replace

import pytest

from gpenergyd.host.ledger import Ledger, LedgerError, Limited
from gpenergyd.model.sample import Constraints
from tests.control.rig import Rig
from tests.host.rig import ALL, LAST, OFFLINE, PARKED, REST, WHOLE, mask
from tests.host.sysroot import CPU

pytestmark = pytest.mark.skipif(len(ALL) < 2, reason="it takes two CPUs to park one")
FIRST = min(ALL)


def file(cpu):
    return f"{CPU}/cpu{cpu}/power/pm_qos_resume_latency_us"


def limited(plan, microseconds=10):
    return replace(plan, active_latency_us=microseconds)


def holding(rig, text):
    return {cpu for cpu in ALL if rig.machine.read(file(cpu)) == text}


@pytest.fixture
def host(rig):
    rig.machine.add_idle_states(ALL)
    return rig.start()


@pytest.mark.parametrize("killed", [False, True])
def test_only_active_cpus_are_limited_and_every_limit_is_lifted_at_the_end(rig, host, killed):
    for plan in (WHOLE, PARKED, OFFLINE, WHOLE, PARKED):
        rig.follow(limited(plan))
        assert (holding(rig, "10"), holding(rig, "0")) == (plan.active, plan.resting)
    assert not (rig.restore() if killed else host.release())
    assert holding(rig, "0") == ALL and not rig.ledger_path.exists()


def test_limit_is_recorded_and_set_before_a_cpu_takes_work(rig, host, monkeypatch):
    worker = rig.worker()
    rig.await_movable(worker)
    rig.follow(limited(PARKED))
    record, seen = Ledger.record, []

    def spy(ledger, *entries):
        seen.extend((mask(worker.pid), holding(rig, "10")) for each in entries if isinstance(each, Limited))
        record(ledger, *entries)

    monkeypatch.setattr(Ledger, "record", spy)
    rig.follow(limited(WHOLE))
    assert seen == [(REST, REST)]
    assert mask(worker.pid) == holding(rig, "10") == ALL


@pytest.mark.parametrize("theirs", ["n/a", "2", "10", "50"])
@pytest.mark.parametrize("early", [True, False])
def test_someone_elses_limit_is_never_loosened_and_stands_afterwards(rig, host, theirs, early):
    if not early:
        rig.follow(limited(PARKED if theirs == "10" else WHOLE))
    rig.machine.write(file(max(ALL)), theirs)
    rig.follow(limited(WHOLE))
    rig.scan()
    assert rig.machine.read(file(max(ALL))) == ("10" if theirs == "50" else theirs)
    rig.follow(limited(PARKED))
    assert rig.machine.read(file(max(ALL))) == theirs
    rig.follow(limited(WHOLE))
    host.release()
    assert (holding(rig, theirs), holding(rig, "0")) == (LAST, REST)


def test_changed_setting_replaces_the_limit_and_keeps_the_original(rig, host):
    rig.machine.write(file(FIRST), 15)
    for microseconds, expected in [(10, "10"), (2, "2"), (20, "15"), (5, "5"), (0, "15")]:
        rig.follow(limited(WHOLE, microseconds))
        assert rig.machine.read(file(FIRST)) == expected
    assert not rig.ledger_path.exists()


def test_kernel_without_the_file_gets_a_note(rig):
    host = rig.start()
    rig.follow(limited(PARKED))
    assert "cannot set pm_qos_resume_latency_us" in host.troubles[0]
    assert not host.release() and not rig.ledger_path.exists()


def test_limit_that_cannot_be_recorded_is_not_set(rig, host, monkeypatch):
    def refuse(_, *entries):
        if entries:
            raise LedgerError("the disk is full")

    monkeypatch.setattr(Ledger, "record", refuse)
    for _ in range(2):
        rig.follow(limited(WHOLE))
        assert holding(rig, "0") == ALL and host.obstacle == "the disk is full"


def test_only_others_limits_count_as_forbidding_deep_sleep(rig, host):
    def cause():
        rig.scan()
        return rig.tick().constraints.no_deep_sleep

    rig.follow(limited(WHOLE))
    assert not cause()
    rig.machine.write(f"{CPU}/cpu{FIRST}/cpuidle/state2/disable", 1)
    assert not cause()
    for cpu in ALL - {FIRST}:
        rig.machine.write(file(cpu), 2)
    assert cause() == "deep sleep (C6) is disabled"
    rig.machine.add_idle_states(ALL).limit_every_cpu(70)
    assert cause() == "/dev/cpu_dma_latency is held at 70 µs, which rules out C6 on every CPU"


def test_plan_has_the_limit_under_a_hold_but_not_in_a_pause_or_when_told_to_observe():
    controller = Rig(8, "active_latency_us=10").controller
    assert controller.give_back("Held.").active_latency_us == 10
    assert controller.give_back("Paused.", hands_off=True).active_latency_us == 0
    shallow = Rig(8, "active_latency_us=10").settle(0.5, constraints=Constraints(no_deep_sleep="it is held"))
    assert (shallow.enforce, shallow.active_latency_us) == (False, 10)
    assert Rig(8, "active_latency_us=10", "mode=observe").settle(0.5).active_latency_us == 0
