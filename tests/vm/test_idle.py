"""With idle states and a meter: limits on latency, observing where nothing can sleep, and trials."""

import json

import pytest

from tests.vm.conftest import PARKING, run_with
from tools.guest.lab.lab import Lab
from tools.guest.qemu import CPUS, wait_for

pytestmark = [pytest.mark.one_kernel("6.12"), pytest.mark.stage(8.5)]
LIMIT = "/sys/devices/system/cpu/cpu{}/power/pm_qos_resume_latency_us"


@pytest.fixture
def lab(guest):
    lab = Lab(guest)
    if guest.attempt("test -e /proc/sleepy").status:
        lab.equip()
    return lab


def test_only_active_cpus_are_kept_out_of_c6_and_others_limits_stand(lab, service):
    service.run(f"echo n/a >{LIMIT.format(1)}; echo 500 >{LIMIT.format(2)}")
    theirs, workers = lab.latency_limits(), service.load()
    try:
        run_with(service, PARKING | {"idle.active_latency_us": 10})

        def is_right():
            active, changes = service.wait_parked(workers), service.status()["changes"]
            limits, before = lab.latency_limits(), lab.deep_sleeps()
            service.wait_ticks(4)
            slept = {cpu for cpu, count in lab.deep_sleeps().items() if count > before[cpu]}
            # A sleep that began before the limit was set is counted when it ends.
            limited = limits == theirs | dict.fromkeys(active - {1}, "10")
            return service.status()["changes"] == changes and limited and slept and slept.isdisjoint(active)

        wait_for(is_right)
        service.ask("pause")
        assert lab.latency_limits() == theirs
        service.ask("resume")
        wait_for(lab.latency_limits, lambda limits: limits != theirs)
        service.end_by("KILL")
        assert lab.latency_limits() == theirs
    finally:
        service.stop()
        service.run(f"echo 0 | tee {LIMIT.format('[12]')}")


def test_under_a_limit_on_every_cpu_the_service_only_observes_and_doctor_says_why(lab, stopped):
    workers = stopped.load()
    with lab.every_cpu_limited(2):
        stopped.start()
        verdict = json.loads(stopped.run("gpenergyctl doctor --json --for 1s"))["verdict"]
        assert not verdict["worth_trying"] and "idle.active_latency_us = 2" in verdict["best_change"]
        wait_for(stopped.status, lambda status: any(cpu["state"] == "parked" for cpu in status["cpus"]))
        assert "Only observing, because /dev/cpu_dma_latency is held at 2 µs" in stopped.explanation()
        assert stopped.masks(workers.pid) == {CPUS}
    stopped.wait_parked(workers)


@pytest.mark.parametrize(("observing", "signal"), [(True, "INT"), (False, "KILL")])
def test_trial_parks_with_or_without_the_service_and_leaves_nothing_changed(lab, stopped, observing, signal):
    workers = stopped.load()
    stopped.configure(PARKING | {"migrator.mode": "observe"})
    if observing:
        stopped.start()
    before, trial = stopped.state(), stopped.load("gpenergyctl trial", "KillMode=process")
    stopped.wait_parked(workers)
    stopped.run(f"kill -{signal} {trial.pid}")
    stopped.wait_released(workers.pid)
    if observing:
        wait_for(lambda: stopped.status()["mode"] == "observing")
    else:
        wait_for(lambda: stopped.guest.attempt("flock -n /run/gpenergyd/lock true").status == 0)
    wait_for(lambda: stopped.changes_since(before), lambda changes: not changes)
    assert "Traceback" not in stopped.run(f"cat {trial.log}")
