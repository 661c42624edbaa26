"""New programs see the whole machine, and no narrow mask is handed down."""

import pytest

from gpenergyd.model.cpus import parse_cpus
from tools.guest.qemu import CPUS, wait_for

# It lives long and runs a little, like a re-pinned process, and runs nproc when /run/ask is written.
SHELL = """
exec 3<>/run/ask
while :; do read -t 0.2 -u 3 && nproc; done
"""
MAKEFILE = """
all: idle ask1 ask2 ask3 ask4 ask5 ask6
idle: ; @sleep 5
ask%: ; @sleep 2; nproc
"""


@pytest.fixture
def parked(parking):
    """The daemon, with cores parked, and a re-pinned process that has never forked."""
    workers = parking.load("workload 3")
    parking.wait_parked(workers)
    return parking, workers


def test_nproc_counts_every_cpu_from_a_shell_a_unit_make_and_an_idle_agent(parking):
    parking.guest.write("/run/agent.sh", SHELL)
    parking.guest.write("/run/Makefile", MAKEFILE)
    parking.run("rm -f /run/ask; mkfifo /run/ask")
    agent = parking.load("bash /run/agent.sh")
    parking.run("echo >/run/ask")
    make = parking.load("sh -c 'while make -s -f /run/Makefile; do :; done'")
    workers = parking.load("workload 3")

    def ask_while_parked():
        parking.wait_parked(workers)
        counts = parking.run("nproc; systemd-run -qP nproc; echo >/run/ask").split()
        assert counts == ["8", "8"]
        return parking.masks(workers.pid) != {CPUS}

    wait_for(ask_while_parked)
    for launcher in (agent, make):
        output = wait_for(
            lambda log=launcher.log: parking.run(f"cat {log}").split(), lambda seen: len(seen) > 1
        )
        assert set(output) == {"8"}


def test_first_child_and_grandchild_are_widened_and_the_parent_becomes_a_launcher(parked):
    service, workers = parked
    witness = service.load()
    service.wait_parked(witness)
    descendants = [int(pid) for pid, _ in service.tell(workers, "HUP", "widened", lines=2)]

    service.wait_released(workers.pid, *descendants)
    service.wait_parked(witness)
    assert service.masks(workers.pid) == {CPUS}


def test_child_has_the_full_mask_after_the_daemon_stops_without_hearing_of_it(parked):
    service, workers = parked
    daemon = service.show("MainPID")

    def freeze_while_parked():
        service.run(f"kill -CONT {daemon}")
        service.wait_parked(workers)
        service.run(f"kill -STOP {daemon}")
        return service.masks(workers.pid) != {CPUS}

    wait_for(freeze_while_parked)
    service.run(f"kill -HUP {workers.pid}")
    family = wait_for(lambda: service.processes(workers), lambda pids: len(pids) == 3)
    assert CPUS not in service.masks(*family)
    service.end_by("KILL")
    assert service.masks(*family) == {CPUS}


def test_child_that_moves_into_a_cpuset_gets_all_of_it(parked):
    service, workers = parked
    container = service.load("sleep infinity", "AllowedCPUs=1-6", "Delegate=yes")
    child = int(service.tell(workers, "HUP", "widened", lines=2)[0][0])
    service.run(f"echo {child} >/sys/fs/cgroup/load.slice/{container.unit}.service/cgroup.procs")
    service.wait_released(child, mask=parse_cpus("1-6"))


def test_fork_storm_leaves_no_narrow_mask(parked):
    service, workers = parked
    service.tell(workers, "QUIT", "stormed")
    family = wait_for(lambda: service.processes(workers), lambda pids: len(pids) == 51)
    witness = service.load()
    service.wait_parked(witness)
    # Had the daemon widened nothing, those born narrow would show, now that cores are parked.
    service.wait_released(*family)
