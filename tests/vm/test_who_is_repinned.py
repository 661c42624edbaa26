"""Everything that wakes is re-pinned, however it was started, and so is whatever the operator names."""

import pytest

from tests.vm.conftest import PARKING, run_with
from tools.guest.qemu import CPUS, wait_for

pytestmark = pytest.mark.one_kernel("6.12")
WAKING_SHELL = "-c 'mkfifo /tmp/never; while :; do read -t 0.2 <>/tmp/never; done'"
"""Arguments for bash, which is a launcher by its name."""


def test_program_whose_start_script_ran_others_and_ended_in_exec(parking):
    parking.guest.write("/run/start.sh", "cd $(dirname /usr/bin/workload)\nexec ./workload 3 210\n")
    parking.wait_parked(parking.load("sh /run/start.sh"))


def test_server_that_forks_without_exec_and_its_workers(parking):
    server = parking.load("workload 2")
    parking.wait_parked(server)
    parking.tell(server, "HUP", "widened", lines=2)
    family = parking.processes(server)
    assert len(family) == 3
    wait_for(lambda: parking.masks(*family), lambda masks: len(masks) == 1 and masks != {CPUS})


def test_virtual_machine_until_someone_pins_its_vcpu(parking):
    machine = parking.load("workload 2 200 500 'CPU 0/KVM'")
    parking.wait_parked(machine)
    status = parking.run(f"grep -l KVM /proc/{machine.pid}/task/*/status")
    parking.run(f"taskset -cp 7 {status.split('/')[4]}")
    parking.wait_ticks(5)
    parking.give_back_briefly()
    parking.wait_parked(parking.load())
    assert parking.run(f"grep Cpus_allowed_list {status}").split()[1] == "7"


def test_launchers_named_under_pack_unless_they_are_protected(service):
    service.run("mkdir -p /var/tmp/named; cp /usr/bin/bash /var/tmp/named/zsh")
    by_name = service.load(f"/var/tmp/named/zsh {WAKING_SHELL}")
    by_unit, protected, unnamed = (service.load(f"bash {WAKING_SHELL}") for _ in range(3))
    settings = {
        "pack.processes": ["zs*"],
        "pack.units": [by_unit.unit, protected.unit],
        "protect.units": [protected.unit],
    }
    run_with(service, PARKING | settings)
    service.wait_parked(by_name)
    service.wait_parked(by_unit)
    assert service.masks(protected.pid, unnamed.pid) == {CPUS}
