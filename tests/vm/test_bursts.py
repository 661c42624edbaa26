"""The active set grows when it is full, and only then."""

from contextlib import suppress

import pytest

from tests.vm.conftest import PARKING, run_with
from tools.guest.qemu import CPUS, wait_for

ONE_CORE = PARKING | {"migrator.min_active": 1, "predictor.tick": 1}


def assert_burst_gives_back(service, workers, signal, mask=CPUS):
    bursts = service.status()["bursts"]

    def burst_is_counted():
        """A tick may happen to see the load first, so the load comes until the poll has."""
        service.wait_parked(workers)
        service.run(f"kill -{signal} {workers.pid}", undisturbed=1)
        service.wait_released(workers.pid, mask=mask)
        service.run(f"kill -USR2 {workers.pid}")
        return service.status()["bursts"] > bursts

    wait_for(burst_is_counted)


@pytest.mark.parametrize("signal", ["USR1", "WINCH"], ids=["fixed threads", "threads follow the mask"])
def test_full_active_cpus_bring_every_core_back_between_ticks(service, signal):
    run_with(service, ONE_CORE)
    assert_burst_gives_back(service, service.load("workload 8"), signal)


@pytest.mark.one_kernel("6.12")
def test_idle_protected_cpus_hide_no_burst(service):
    run_with(service, ONE_CORE | {"protect.cpus": "6-7"})
    workers = service.load("workload 6", "AllowedCPUs=0-5")
    assert_burst_gives_back(service, workers, "USR1", mask=CPUS - {6, 7})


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

    def goes_offline():
        """A burst on the way down uses up a core's turn, so each attempt has a daemon of its own."""
        stopped.stop()
        stopped.start()
        with suppress(TimeoutError):
            return CPUS - wait_for(stopped.online, lambda online: online < CPUS, timeout=90)
        return None

    gone = wait_for(goes_offline)
    stopped.give_back_briefly()
    wait_for(stopped.status, lambda status: any(status["cpus"][cpu]["state"] != "active" for cpu in gone))
    stopped.wait_ticks(8)
    assert gone <= stopped.online()
