import json
import subprocess
from types import SimpleNamespace

import pytest

from gpenergyd.config import load_config
from gpenergyd.host.doctor.unmatched import Unmatched, check_machine
from tests.daemon.test_command import BIN
from tests.host.sysroot import CPU, build_machine

POSTGRES = "postgres", "system.slice/system-postgresql.slice/postgresql@15-main.service"
SETTINGS = load_config(
    assignments=[
        "protect.cpus=6-7,60-63",
        "protect.irqs=[24, 'eth0*', 25, 'eth1*']",
        "protect.processes=['postgres', 'postgre', 'postgre']",
        "protect.units=['postgresql*', 'postgresql']",
        "protect.cgroups=['system.slice/postgresql*', \"\\u001b\"]",
        "pack.processes=['post*', 'java']",
        "pack.units=['system.slice', 'tomcat*']",
    ]
)
WARNINGS = [
    "this machine lacks CPUs that protect.cpus names: 60-63",
    'no interrupt matches 25 or "eth1*" in protect.irqs',
    'no running process matches "postgre" in protect.processes',
    'no running process matches "postgresql" in protect.units',
    r'no running process matches "\u001b" in protect.cgroups',
    'no running process matches "java" in pack.processes',
    'no running process matches "tomcat*" in pack.units',
]


@pytest.fixture
def machine(tmp_path):
    """CPU 7 is offline, which does not make it absent."""
    machine = build_machine(tmp_path).write(f"{CPU}/present", "0-7").take_offline(7)
    return machine.add_irq(24, "0-7", name="eth0-rx")


def start(machine, pid, name, cgroup):
    machine.write(f"proc/{pid}/task/{pid}/stat", f"{pid} ({name}) S{' 0' * 50}")
    machine.write(f"proc/{pid}/cgroup", f"0::/{cgroup}")


def scanned(name, cgroup):
    scan = SimpleNamespace(default=SimpleNamespace(cgroup=cgroup))
    return SimpleNamespace(stat=SimpleNamespace(name=name), scan=scan)


def test_check_names_just_the_entries_that_match_nothing(machine):
    start(machine, 1, "systemd", "init.scope")
    start(machine, 80, *POSTGRES)
    assert check_machine(machine.root, SETTINGS) == WARNINGS


def test_check_says_so_if_other_users_processes_are_hidden(machine):
    start(machine, 80, *POSTGRES)
    assert "no process that this user may see" in check_machine(machine.root, SETTINGS)[-1]


def test_daemon_gives_the_same_warnings_and_logs_those_on_hardware_once(machine, caplog):
    unmatched = Unmatched(machine.root, tree_only=False)
    for now in (0, 20, 100):
        unmatched.review(SETTINGS, [scanned(*POSTGRES), SimpleNamespace(scan=None)], now)
        assert unmatched.warnings == WARNINGS
    assert caplog.messages == WARNINGS[:2]


def test_warning_ends_when_its_service_starts_its_device_appears_or_its_entry_is_taken_out(machine):
    unmatched = Unmatched(machine.root, tree_only=False)
    config = load_config(assignments=["units=['postgresql*']", "irqs=['eth1*']", "cpus=8"])
    unmatched.review(config, [], now=0)
    assert len(unmatched.warnings) == 3
    machine.add_irq(25, "0-7", name="eth1-rx")
    unmatched.review(config, [scanned(*POSTGRES)], now=60)
    assert len(unmatched.warnings) == 1
    unmatched.review(load_config(), [], now=61)
    assert unmatched.warnings == []


def test_real_check_warns_and_succeeds_without_a_daemon(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text("[protect]\ncpus = '8190-8191'\nprocesses = ['gpenergyctl', 'no such name']")
    check = [BIN / "gpenergyctl", "config", "check", file]
    verdict, cpus, processes = subprocess.check_output(check, text=True).splitlines()
    assert verdict == f"{file}: valid"
    assert cpus.endswith(": 8190-8191")
    assert processes.endswith('matches "no such name" in protect.processes')
    warnings = json.loads(subprocess.check_output([*check, "--json"]))["warnings"]
    assert [f"warning: {each}" for each in warnings] == [cpus, processes]
