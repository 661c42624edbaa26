"""From `make install` to a machine that is as it was."""

import pytest

from tools.guest.qemu import CPUS, wait_for
from tools.guest.service import Load

CORES = [{cpu, cpu + 1} for cpu in range(0, len(CPUS), 2)]
# A burst while a core is on its way down would otherwise keep it online for ten minutes.
SOON_OFFLINE = {"migrator.offline": "always", "migrator.offline_after": 3, "migrator.offline_interval": 0}


@pytest.fixture(scope="session")
def workers(guest):
    """One program for all these tests. It is re-pinned once a minute old, and ages during the others."""
    command = "systemd-run -qG -u veteran -p Type=exec workload 4 1000"
    return Load("veteran", int(guest.run(f"{command}; systemctl show -P MainPID veteran")))


@pytest.mark.stage(-1)
def test_install_leaves_the_service_enabled_and_running(service, workers):
    assert service.show("UnitFileState") == "enabled"
    assert service.show("ActiveState") == "active"
    assert service.show("NRestarts") == "0"


@pytest.mark.parametrize("ending", ["systemctl stop", "kill -9"])
def test_parks_offlines_wakes_and_gives_everything_back(stopped, workers, ending):
    stopped.configure(SOON_OFFLINE)
    before = stopped.state()
    stopped.start()

    active = stopped.wait_parked(workers)
    assert all(core <= active or core.isdisjoint(active) for core in CORES)
    wait_for(stopped.online, lambda online: len(online) <= len(CPUS) - 2)

    if ending == "systemctl stop":
        stopped.stop()
        assert stopped.show("Result") == "success"
    else:
        assert stopped.end_by("KILL") == "signal"
    assert stopped.changes_since(before) == {}


@pytest.mark.one_kernel("6.1")
def test_stress_brings_every_cpu_back(service, workers):
    service.configure(SOON_OFFLINE)
    service.run("systemctl reset-failed; systemctl restart gpenergyd")
    service.wait_parked(workers)
    wait_for(service.online, lambda online: online < CPUS)

    service.load("stress -c 8")
    wait_for(service.online, lambda online: online == CPUS)
    service.wait_released(workers.pid)
    assert {cpu["state"] for cpu in service.status()["cpus"]} == {"active"}
