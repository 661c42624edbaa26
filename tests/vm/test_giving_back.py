"""However the daemon ends, and whatever happens to its ledger, the machine is as it began."""

import pytest

from tests.vm.conftest import OFFLINING, run_with
from tools.guest.qemu import CPUS, MODULE, PATIENCE, wait_for

LEDGER = "/run/gpenergyd/ledger"
KILLS = 20


@pytest.fixture
def changed(stopped):
    """A daemon that has changed masks, IRQs, workqueues and CPUs, and the state from before."""
    workers = stopped.load("workload 4")
    before = stopped.state()
    run_with(stopped, OFFLINING)
    stopped.wait_parked(workers)
    wait_for(lambda: stopped.online() < CPUS and stopped.workqueue_mask() < CPUS)
    return stopped, before


@pytest.mark.one_kernel("6.1")
def test_frozen_daemon_is_ended_by_the_watchdog(changed):
    service, before = changed
    assert service.end_by("STOP") == "watchdog"
    assert service.changes_since(before) == {}


def test_kill_at_seeded_steps_of_every_kind_of_change(stopped):
    workers = [stopped.load("workload 3").pid for _ in range(2)]
    stopped.load("taskset -c 1,2 workload")
    seed = stopped.run("uname -r").split(".")[1]
    arguments = " ".join(map(str, [KILLS, seed, *workers]))
    found_changed = stopped.run(f"{MODULE} tests.vm.kill_points {arguments}", timeout=5 * PATIENCE)
    assert int(found_changed) >= KILLS / 2


@pytest.mark.one_kernel("6.1")
def test_torn_last_record_loses_nothing(changed):
    service, before = changed
    service.run(f"kill -STOP {service.show('MainPID')}; test -s {LEDGER}; truncate -s -9 {LEDGER}")
    service.end_by("KILL")
    assert service.changes_since(before) == {}


@pytest.mark.one_kernel("6.1")
def test_killed_daemon_is_restarted_and_parks_again(parking):
    workers, daemon = parking.load(), parking.show("MainPID")
    parking.wait_parked(workers)
    parking.run(f"kill -9 {daemon}")
    parking.wait_released(workers.pid)
    parking.wait_parked(workers)
    assert parking.show("NRestarts") == "1"


@pytest.fixture
def small_disk(stopped):
    stopped.run("mkdir -p /run/gpenergyd; mount -t tmpfs -o size=256k,mode=755 none /run/gpenergyd")
    yield "cat /dev/zero >/run/gpenergyd/filler || true"
    stopped.stop()
    stopped.run("umount /run/gpenergyd")


@pytest.mark.one_kernel("6.1")
def test_what_cannot_be_recorded_is_not_done_and_a_full_disk_stops_no_restore(stopped, small_disk):
    workers = stopped.load("workload 4")
    before = stopped.state()
    stopped.run(small_disk)
    run_with(stopped, OFFLINING)
    wait_for(stopped.explanation, lambda text: "No space left" in text)
    stopped.wait_ticks(5)
    assert stopped.changes_since(before) == {}

    stopped.run("rm /run/gpenergyd/filler")
    stopped.wait_parked(workers)
    wait_for(stopped.online, lambda online: online < CPUS)
    stopped.run(small_disk)
    stopped.end_by("KILL")
    assert stopped.changes_since(before) == {}


@pytest.mark.one_kernel("6.1")
def test_tasks_that_exit_under_its_hands_and_a_clock_step_disturb_nothing(stopped):
    stopped.load("sh -c 'while :; do timeout 6 workload 3 & sleep 1; done'")
    workers = stopped.load()
    before = stopped.state()
    stopped.start()
    for step in ("+1 day", "-1 day"):
        stopped.wait_parked(workers)
        stopped.run(f"date -s '{step}'")
        stopped.wait_ticks(3)
        assert 0 <= stopped.status()["demand"] <= len(CPUS)
    stopped.wait_parked(workers)
    assert stopped.show("NRestarts") == "0"
    stopped.stop()
    assert stopped.changes_since(before) == {}
