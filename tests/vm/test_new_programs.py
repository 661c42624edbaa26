"""New programs see the whole machine, and no narrow mask is handed down."""

import pytest

from gpenergyd.model.cpus import parse_cpus
from tests.vm.conftest import PARKING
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


def assert_stays_wide(service, load, witness):
    service.wait_parked(witness)
    service.wait_ticks(12)
    service.wait_parked(witness)
    assert service.masks(load.pid) == {CPUS}


@pytest.mark.one_kernel("6.1")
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


def test_first_child_and_grandchild_are_widened_at_once(parked):
    service, workers = parked
    assert len(service.tell(workers, "HUP", "widened", lines=2)) == 2


@pytest.mark.one_kernel("6.1")
def test_parent_of_a_new_program_is_a_launcher_even_after_a_restart(parking, unique_workload):
    launcher, witness = parking.load(unique_workload), parking.load()
    parking.wait_parked(launcher)
    [[child]] = parking.tell(launcher, "URG", "launched")
    parking.wait_released(launcher.pid, int(child))
    assert_stays_wide(parking, launcher, witness)

    # The same command again has no child to give it away: only the daemon's memory can tell.
    parking.run(f"systemctl stop {launcher.unit}; systemctl reset-failed; systemctl restart gpenergyd")
    assert_stays_wide(parking, parking.load(unique_workload), parking.load())


@pytest.mark.one_kernel("6.1")
def test_young_program_stays_wide(stopped):
    stopped.configure(PARKING | {"migrator.settle": 14})
    witness = stopped.load()
    stopped.start()

    def stays_wide_while_young():
        stopped.wait_parked(witness)
        young = stopped.load()
        stopped.wait_ticks(12)
        stopped.wait_parked(witness)
        masks = stopped.masks(young.pid)
        if int(stopped.run(f"ps -o etimes= -p {young.pid}")) >= 14:
            return None  # A burst kept the cores awake until it had settled.
        assert masks == {CPUS}
        return young

    stopped.wait_parked(wait_for(stays_wide_while_young))


def test_child_has_the_full_mask_after_the_daemon_stops_without_hearing_of_it(parked):
    service, workers = parked
    daemon = service.show("MainPID")

    def freeze_while_parked():
        service.run(f"kill -CONT {daemon}")
        service.wait_parked(workers)
        service.run(f"kill -STOP {daemon}")
        return CPUS not in service.masks(workers.pid)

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
    service.stop()
    assert service.masks(child) == {parse_cpus("1-6")}


def test_fork_storm_leaves_no_narrow_mask_behind_the_daemon(parked):
    service, workers = parked
    service.tell(workers, "QUIT", "stormed")
    family = wait_for(lambda: service.processes(workers), lambda pids: len(pids) == 51)
    service.stop()
    assert service.masks(*family) == {CPUS}
