import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from gpenergyd.cli.service import trial as command
from gpenergyd.host.switch import command_switch
from gpenergyd.model.errors import NotPermittedError, UserError
from gpenergyd.model.sample import Sample
from tests.host.rig import wait_for
from tests.host.sysroot import Sysroot

RAPL = "sys/class/powercap/intel-rapl:0"


class Machine:
    """Its setting is a file. While that is on, it saves watts and adds 0.05 ms to each wake-up."""

    def __init__(self, folder, monkeypatch):
        self.log, self.saving, self.noise, self.stretch, self.slow = folder / "log", 5.0, 1.0, 1.0, 0.0
        self.switches = ["--off", f"echo off >>{self.log}", "--on", f"echo on >>{self.log}"]
        self.root = Sysroot(folder).write_all(RAPL, name="package-0", energy_uj=5)
        self._random, self._time, self._on, self._since = np.random.default_rng(0), 0.0, False, 0.0
        monkeypatch.setattr(command, "ROOT", folder)
        monkeypatch.setattr(command, "_ticks", lambda _: self.tick)
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def tick(self):
        on = self.log.read_text().endswith("on\n")
        interval = 1 + self.slow * (on != self._on)
        self._time += interval
        self._on, self._since = on, self._time if on != self._on else self._since
        load = self._random.uniform(0.5, 1.5)
        # A switch costs for a moment, which must not count.
        watts = self._random.normal(50 + 4 * load, self.noise) + 30 * (self._time - self._since < 3)
        busy = np.full(4, load / 4 * (self.stretch if on else 1))
        waiting = self._random.normal(0.01 + 0.05 * on, 0.002)
        return Sample(self._time, self._time, interval, busy, waiting, watts - self.saving * on, wakeups=1000)

    def run(self, *options):
        return CliRunner().invoke(command.trial, [*self.switches, *options], catch_exceptions=False).stdout


@pytest.fixture
def machine(tmp_path, monkeypatch, seeded_coin):
    return Machine(tmp_path, monkeypatch)


@pytest.mark.parametrize("quirk", [{}, {"stretch": 1.5}, {"slow": 6.0}])
def test_half_an_hour_finds_the_saving_and_the_delay_and_ends_on_off(machine, quirk):
    vars(machine).update(quirk)
    result = json.loads(machine.run("--json", "--price", "0.3", "--co2", "200"))
    outcome, watts = result["outcome"], result["outcome"]["watts"]
    assert outcome["verdict"] == "saves" and 4 < watts["low"] < 5 < watts["high"] < 6
    assert outcome["added_delay_ms"]["low"] < 0.05 < outcome["added_delay_ms"]["high"] < 0.06
    assert outcome["kwh_a_year"]["mean"] == pytest.approx(8.766 * watts["mean"])
    assert result["money_a_year"]["low"] == pytest.approx(0.3 * 8.766 * watts["low"])
    assert result["kg_co2_a_year"]["high"] == pytest.approx(0.2 * 8.766 * watts["high"])
    runs = machine.log.read_text().split()
    assert runs[0] == runs[-1] == "off" and "on" in runs


@pytest.mark.parametrize(
    ("saving", "noise", "duration", "headline"),
    [
        (5, 1, "30m", "The setting saves energy"),
        (-5, 1, "30m", "The setting costs energy"),
        (0, 9, "30m", "Could not tell"),
        (5, 1, "2m", "Could not tell"),
    ],
)
def test_text_gives_yearly_figures_only_with_a_verdict(machine, saving, noise, duration, headline):
    machine.saving, machine.noise = saving, noise
    text = machine.run("--for", duration)
    assert text.startswith(headline)
    assert ("a year" in text) == ("may tell" not in text) == (headline != "Could not tell")


def test_nothing_is_switched_without_a_meter(machine):
    machine.root.write(f"{RAPL}/energy_uj", "")
    with pytest.raises(NotPermittedError, match="sudo"):
        machine.run()
    machine.root.write(f"{RAPL}/name", "")
    with pytest.raises(UserError, match="no energy meter"):
        machine.run()
    assert not machine.log.exists()


def test_nothing_is_switched_on_if_it_cannot_be_switched_off(tmp_path):
    switching = command_switch("exit 3", f"touch {tmp_path}/on")
    with pytest.raises(UserError, match="--off ended with status 3"), switching as switch:
        switch(True)
    assert not os.listdir(tmp_path)


def test_failure_to_switch_on_ends_on_off(machine):
    machine.switches[-1] += "; echo no such profile >&2; false"
    with pytest.raises(UserError, match="--on ended with status 1: no such profile"):
        machine.run()
    assert machine.log.read_text().endswith("on\noff\n")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_it_ends_on_off_even_if_its_whole_job_is_killed_while_switching_on(tmp_path, ending):
    on = "echo began >>log; until test -e go; do sleep 0.02; done; echo on >>log"
    script = f"""
import signal
from gpenergyd.host.switch import command_switch
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with command_switch("cd {tmp_path}; echo Switching >&2 && echo off >>log", "cd {tmp_path}; {on}") as switch:
    switch(True)
"""
    (log := tmp_path / "log").touch()
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        wait_for(lambda: "began" in log.read_text())
        os.killpg(process.pid, ending)
    (tmp_path / "go").touch()
    wait_for(lambda: len(log.read_text().split()) == 4)
    assert log.read_text().split() == ["off", "began", "on", "off"]
