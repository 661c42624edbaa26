"""The active set grows when it is full, and only then."""

import pytest

from tests.vm.conftest import PARKING, run_with
from tools.guest.qemu import CPUS, wait_for


def test_full_active_cpus_grow_between_ticks_though_most_of_the_machine_is_idle(service):
    parking = run_with(service, PARKING | {"migrator.min_active": 1, "predictor.tick": 1})
    workers = parking.load("workload 4")
    bursts = parking.status()["bursts"]

    def burst_is_counted():
        """A tick may happen to see the load first, so the load comes until the trigger has."""
        parking.wait_parked(workers, at_most=2)
        parking.tell(workers, "USR1", "released")
        parking.run(f"kill -USR2 {workers.pid}")
        return parking.status()["bursts"] > bursts

    wait_for(burst_is_counted)


@pytest.mark.one_kernel("6.12")
def test_without_pressure_information_a_tick_releases_the_cores(stopped):
    stopped.override("InaccessiblePaths=/proc/pressure")
    try:
        stopped.start()
        workers = stopped.load("workload 8")
        stopped.wait_parked(workers)
        stopped.run(f"kill -USR1 {workers.pid}")
        stopped.wait_released(workers.pid)
    finally:
        stopped.end_loads()
        stopped.stop()
        stopped.override()


@pytest.mark.one_kernel("6.12")
def test_container_throttled_by_its_quota_is_no_burst(parking):
    workers = parking.load("workload 2")
    throttled = parking.load("stress -c 1", "CPUQuota=5%")
    statistics = f"/sys/fs/cgroup/load.slice/{throttled.unit}.service/cpu.stat"

    def throttlings():
        return int(parking.run(f"grep nr_throttled {statistics}").split()[1])

    def stays_parked_through_throttling():
        parking.wait_parked(workers)
        enough = throttlings() + 80
        while throttlings() < enough:
            if parking.masks(workers.pid) == {CPUS}:
                return False
            parking.run("sleep 1")
        return True

    wait_for(stays_parked_through_throttling)


@pytest.mark.one_kernel("6.1")
def test_core_that_was_just_offline_stays_online_by_default(stopped):
    stopped.configure(PARKING | {"migrator.offline": "always", "migrator.offline_after": 1})
    stopped.start()
    gone = CPUS - wait_for(stopped.online, lambda online: online < CPUS)
    stopped.give_back_briefly()
    wait_for(stopped.status, lambda status: any(status["cpus"][cpu]["state"] != "active" for cpu in gone))
    stopped.wait_ticks(8)
    assert gone <= stopped.online()
