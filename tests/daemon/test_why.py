"""From made-up processes to `gpenergyctl why` and the status's notes; then the real daemon."""

import json
import subprocess
import sys
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import click
import msgspec
import pytest

from gpenergyd.cli.service.why import render, select
from gpenergyd.config import Config, PackConfig, load_config
from gpenergyd.daemon.awake_note import awake_notes
from gpenergyd.daemon.inquiry import Inquiry
from gpenergyd.daemon.remedies import remedy
from gpenergyd.host.kernel.procfs import Schedstat
from gpenergyd.host.sensors.sleep import Sleep
from gpenergyd.host.sensors.wakers import Wakers
from gpenergyd.host.threads.policy import Verdict, configured
from gpenergyd.model.errors import InputError
from gpenergyd.model.plan import Plan
from gpenergyd.model.topology import Core
from tests.daemon.test_command import BIN, gpenergyd
from tests.host.rig import wait_for
from tests.host.sleepers import Sleepers

PLAN = Plan(frozenset({0, 1}), frozenset({2, 3}), frozenset(), "")


class Program:
    """A process of one thread. Each wake-up waits for 0.2 ms and runs for 0.1 ms."""

    def __init__(self, name, verdict, wakeups=0, *, unit="", cpu=0):
        self.verdict, self.movable, self.wakeups = verdict, verdict.packed, wakeups
        self.stat, self.service = SimpleNamespace(name=name, cpu=cpu), unit or name
        default = SimpleNamespace(cgroup=f"system.slice/{unit}")
        self.scan = SimpleNamespace(unit=unit, movable={}, thread_ticks={}, default=default)
        self.program, self.share, self.seconds = SimpleNamespace(started=100.0), 0.0, 0.0


class Rig:
    """It stands in for /proc."""

    def __init__(self, root, *programs, plan=PLAN, mode="managing", interrupts=0):
        self.machine, self.programs, self.irq_rate = Sleepers(root, states={}), programs, interrupts
        self.threads_read = []
        for pid, program in enumerate(programs):
            program.pid = pid
        wakers = Wakers(root, self, self.machine.clock, lambda pid: self.schedstat(pid, pid).running)
        self.inquiry = Inquiry(wakers, lambda: programs, Config(), self.machine.clock)
        self.inquiry.follow(plan, mode, Config())

    def tids(self, pid):
        self.threads_read.append(pid)
        return [pid]

    def schedstat(self, pid, _):
        turns = round(self.programs[pid].wakeups * self.machine.now)
        return Schedstat(turns * 1e-4, turns * 2e-4, turns)

    def stat(self, pid, _):
        return self.programs[pid].stat

    def work(self):
        while (due := self.inquiry.job.due) < float("inf"):
            now = self.machine.now = max(due, self.machine.now)
            self.machine.interrupts(irq24=[round(9 * now), 0, round(self.irq_rate * now), 0])
            self.inquiry.job.work()

    def why(self):
        answers = []
        self.inquiry.ask(answers.append)
        self.work()
        return answers[0]

    def notes(self):
        return awake_notes([Core((2, 3))], {2: Sleep(300, 0.1, 0), 3: Sleep(100, 0.1, 0)}, self.why())


@pytest.fixture
def server(tmp_path):
    return Rig(
        tmp_path,
        Program("nginx", Verdict.LAUNCHER, 2, unit="nginx.service"),
        Program("nginx", Verdict.SETTLED, 398, unit="nginx.service"),
        Program("java", Verdict.JVM, 100, unit="shop.service", cpu=3),
        Program("cron", Verdict.LAUNCHER),
    )


def test_unit_follows_its_wakeups_and_those_on_parked_cpus_come_first(server):
    shop, nginx, cron = server.why().units
    assert (shop.state, shop.parked_wakeups, shop.fix) == ("wide", 100, "-XX:ActiveProcessorCount=4")
    assert (nginx.state, nginx.reason, nginx.fix) == ("packed", Verdict.SETTLED.value, None)
    assert (nginx.cpu, nginx.wakeups, nginx.delay_ms, nginx.parked_wakeups) == (0.04, 400, 0.2, 0)
    assert (cron.name, cron.state, cron.wakeups, cron.delay_ms, cron.fix) == ("cron", "wide", 0, 0, None)


def test_threads_of_a_process_whose_clock_stood_still_are_not_read(server):
    server.why()
    assert set(server.threads_read) == {0, 1, 2}


@pytest.mark.parametrize(("read", "period"), [(True, 60), (False, 300)])
def test_fresh_result_is_reused_and_the_note_is_renewed_sooner_if_it_is_read(server, read, period):
    first = server.why()
    assert server.why() is first
    for seconds, same in ((period - 10, True), (11, False)):
        server.machine.now += seconds
        if read:
            server.inquiry.note_interest()
        server.inquiry.find_culprits()
        server.work()
        assert (server.inquiry.blame is first) == same


def test_note_names_the_unit_its_reason_and_the_fix(server):
    assert server.notes() == [
        "Parked CPUs 2-3 do not sleep: 400 wake-ups a second a core.",
        f"shop.service wakes parked CPUs 100 times a second. It is wide because {Verdict.JVM.value}. "
        "Fix: start it with -XX:ActiveProcessorCount=4",
    ]
    assert awake_notes([], {}, server.why()) == []


def test_note_names_the_wide_process_of_a_packed_unit(tmp_path):
    master = Program("master", Verdict.LAUNCHER, 50, unit="a.service", cpu=2)
    note = Rig(tmp_path, master, Program("worker", Verdict.SETTLED, 500, unit="a.service")).notes()[1]
    assert "Its process master is wide because it starts other programs" in note
    assert note.endswith('[pack] units = ["a.service"]')


def test_note_names_an_interrupt(tmp_path):
    assert "24 (eth0-rx, 400 a second)" in Rig(tmp_path, interrupts=400).notes()[1]


@pytest.mark.parametrize(
    "name", ["a.service", r"a\x2db@[1]*.service", 'q"\x1b\x7f\n😀.scope', "\udcff.scope"]
)
def test_fix_for_a_launcher_is_toml_that_packs_it_and_repeats_no_other_entry(name):
    fix = remedy(Program("sh", Verdict.LAUNCHER, unit=name), Config(pack=PackConfig(units=("b",))), 4, 0).fix
    config = msgspec.convert(tomllib.loads(fix), Config)
    assert configured("sh", f"system.slice/{name}", config) is Verdict.FORCED
    assert configured("sh", "system.slice/other.service", config) is None
    assert "b" not in config.pack.units
    assert fix.replace("\n", "", 1).isprintable()


def test_advice_for_a_protected_process_names_the_entries_that_protect_it_and_their_files(tmp_path):
    file = tmp_path / "db.toml"
    file.write_text("protect.processes = ['redis', 'post*']")
    config = load_config([file], ["units=['db']"])
    cure = remedy(Program("postgres", Verdict.PROTECTED, unit="db.service"), config, 4, 0)
    assert (
        cure.advice
        == f'take "post*" out of protect.processes in {file} and "db" out of protect.units in --set'
    )


def test_young_program_is_told_how_long_to_wait():
    assert "wait 42 s" in remedy(Program("node", Verdict.YOUNG), Config(), 4, uptime=118).advice


@pytest.mark.parametrize("name", ["shop.service", "shop", "java", "sh*p", "j?va"])
def test_name_picks_a_unit_and_shows_its_processes(server, name):
    text = click.unstyle(render(select(server.why(), name), 200, processes=True))
    assert "  2 java" in text
    assert "nginx" not in text


def test_name_that_matches_nothing_is_an_error(server):
    with pytest.raises(InputError, match='matches "tomcat"'):
        select(server.why(), "tomcat")


def test_observing_is_said_plainly(tmp_path):
    why = Rig(tmp_path, plan=replace(PLAN, enforce=False), mode="observing").why()
    text = render(why, 200, processes=False)
    assert "only observes, so nothing is re-pinned" in text
    assert "would be  load" in text and "on parked" not in text


@pytest.mark.parametrize("width", [80, 120])
def test_names_stay_text_and_lines_fit(tmp_path, width):
    why = Rig(tmp_path, Program("\x1b[2J\n", Verdict.LAUNCHER, 50, unit="\x1b[2J\udcff.scope", cpu=2)).why()
    text = render(why, width, processes=True)
    assert "\x1b[2J" not in text
    assert max(map(len, click.unstyle(text).splitlines())) <= width
    assert json.loads(msgspec.json.encode(why))["units"][0]["processes"][0]["name"] == "\x1b[2J\n"


def test_why_loads_neither_numpy_nor_rich():
    code = "import sys; from gpenergyd.cli.service import status, why; "
    code += "print({'numpy', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_real_daemon_tells_a_launcher_from_its_waking_child(tmp_path):
    waker = "import select; [*iter(lambda: select.select([0], [], [], 0.005)[0], [0])]"
    script = f'{sys.executable} -c "{waker}"; true'
    daemon = gpenergyd(tmp_path, "--set", "settle=0", "--", "sh", "-c", script, stdin=subprocess.PIPE)

    def ask(command):
        arguments = [BIN / "gpenergyctl", "--runtime-dir", tmp_path / "run", command, "--json"]
        return json.loads(subprocess.run(arguments, capture_output=True).stdout or "{}")

    def states():
        return {(unit["state"], unit["wakeups"] > 0) for unit in ask("why").get("units", ())}

    try:
        wait_for(lambda: states() == {("packed", True), ("wide", False)})
        # Just after a change of plan, status still gives the figures from before it.
        wait_for(lambda: any(cpu["wakeups"] > 0 or cpu["utilization"] > 0.5 for cpu in ask("status")["cpus"]))
    finally:
        daemon.communicate()
