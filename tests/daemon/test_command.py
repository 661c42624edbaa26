"""The real daemon in its `-- COMMAND` form, driven through gpenergyctl."""

import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from gpenergyd.daemon.client import fetch_status
from gpenergyd.daemon.protocol import socket_address
from gpenergyd.daemon.server import MAX_CLIENTS
from gpenergyd.model.errors import NotRunningError
from tests.host.rig import wait_for

BIN = Path(sys.executable).parent


def gpenergyd(folder, *arguments, **options):
    (folder / "settings.toml").touch()
    command = [BIN / "gpenergyd", "--config", folder / "settings.toml", "--runtime-dir", folder / "run"]
    return subprocess.Popen([*command, "--set", "tick=0.05", *arguments], text=True, **options)


class Running:
    def __init__(self, folder):
        self.folder, self.runtime_dir = folder, folder / "run"
        self.start()

    def start(self):
        self.process = gpenergyd(self.folder, "--", "cat", stdin=subprocess.PIPE)
        wait_for(self.status)

    def stop(self):
        self.process.communicate()

    def status(self):
        assert self.process.poll() is None
        try:
            return fetch_status(self.runtime_dir)
        except NotRunningError:
            return None

    def command(self, *arguments):
        return [BIN / "gpenergyctl", "--runtime-dir", self.runtime_dir, *arguments]

    def ctl(self, *arguments):
        return subprocess.run(self.command(*arguments), capture_output=True, text=True)

    def connect(self):
        connection = socket.socket(socket.AF_UNIX)
        with socket_address(self.runtime_dir) as address:
            connection.connect(address)
        return connection


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    # Deeper than a socket's address can name.
    folder = tmp_path_factory.mktemp("daemon") / ("deep" * 30)
    folder.mkdir()
    running = Running(folder)
    yield running
    running.stop()


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 7"], 7), (["sh", "-c", "kill -9 $$"], 137), (["no-such-program"], 127), ([""], 2)],
)
def test_it_ends_with_the_command_and_its_exit_status(tmp_path, command, status):
    assert gpenergyd(tmp_path, "--", *command).wait() == status


def test_command_gets_the_callers_environment_and_signals_and_can_reach_the_daemon(tmp_path):
    script = f'echo "[$OMP_NUM_THREADS]"; grep SigIgn /proc/self/status; {BIN}/gpenergyctl status'
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    output = gpenergyd(
        tmp_path, "--", "sh", "-c", script, stdout=subprocess.PIPE, env=environment
    ).communicate()[0]
    threads, ignored, headline, *_ = output.splitlines()
    assert threads == "[]"
    assert not int(ignored.split()[1], 16) >> (signal.SIGPIPE - 1) & 1
    assert headline.startswith("gpenergyd: ")


def test_command_under_nohup_stays_deaf_to_hangups(tmp_path):
    ignore = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    assert gpenergyd(tmp_path, "--", "sh", "-c", "kill -HUP $$", preexec_fn=ignore).wait() == 0


def test_sigterm_reaches_the_command(tmp_path):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    process = gpenergyd(tmp_path, "--", "sh", "-c", script, stdout=subprocess.PIPE)
    process.stdout.readline()
    process.terminate()
    process.communicate()
    assert process.returncode == 9


def test_bad_setting_stops_it_before_the_command_starts(tmp_path):
    process = gpenergyd(
        tmp_path, "--set", "max_blocking=2", "--", "touch", tmp_path / "ran", stderr=subprocess.PIPE
    )
    assert "migrator.max_blocking is 2" in process.communicate()[1]
    assert process.returncode == 2
    assert not (tmp_path / "ran").exists()


def test_dry_run_observes_and_ends_on_sigterm(tmp_path):
    process = gpenergyd(tmp_path, "--dry-run")
    try:
        wait_for(lambda: (tmp_path / "run/control.sock").exists())
        wait_for(lambda: fetch_status(tmp_path / "run").ticks)
        assert fetch_status(tmp_path / "run").mode == "observing"
    finally:
        process.terminate()
    assert process.wait() == 0


def test_second_daemon_is_refused(daemon):
    second = gpenergyd(daemon.folder, "--", "true", stderr=subprocess.PIPE)
    assert "already running" in second.communicate()[1]
    assert second.returncode == 1
    assert daemon.status()


def test_status_has_every_cpu_and_loads_no_numpy(daemon):
    wait_for(lambda: daemon.status().ticks)
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *daemon.command("status", "--json")], capture_output=True
    )
    status = json.loads(run.stdout)
    assert {cpu["cpu"] for cpu in status["cpus"]} == os.sched_getaffinity(0)
    assert {"state", "utilization", "forecast", "forecast_sd"} <= status["cpus"][0].keys()
    assert {"demand", "blocking", "reason"} <= status.keys()
    assert b"numpy" not in run.stderr


def test_daemon_loads_no_heavy_library(daemon):
    wait_for(lambda: daemon.status().ticks > 40)
    mapped = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    assert "gp/_native" in mapped
    assert not any(f"/{name}/" in mapped for name in ("scipy", "finufft", "matplotlib"))


def test_pause_lasts_across_a_restart_until_resumed(daemon):
    assert "paused" in daemon.ctl("pause").stdout
    daemon.stop()
    daemon.start()
    assert daemon.status().mode == "paused"
    assert daemon.ctl("resume").returncode == 0
    assert daemon.status().mode != "paused"


def test_timed_pause_ends_by_itself(daemon):
    assert json.loads(daemon.ctl("pause", "--for", "1s", "--json").stdout)["mode"] == "paused"
    wait_for(lambda: daemon.status().mode != "paused")


def test_hold_lasts_as_long_as_its_command_even_across_a_restart(daemon):
    holder = subprocess.Popen(
        daemon.command("hold", "--", "sh", "-c", "echo; exec sleep 600"), stdout=subprocess.PIPE
    )
    try:
        holder.stdout.readline()
        assert daemon.status().mode == "held"
        daemon.stop()
        daemon.start()
        assert daemon.status().mode == "held"
    finally:
        holder.kill()
    wait_for(lambda: daemon.status().mode != "held")
    holder.communicate()
    assert daemon.ctl("hold", "--", "sh", "-c", "exit 5").returncode == 5


def test_reload_applies_good_settings_and_keeps_them_over_bad_ones(daemon):
    settings = daemon.folder / "settings.toml"
    settings.write_text("[migrator]\nmax_blocking = 0.25")
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: daemon.status().max_blocking == 0.25)
    settings.write_text("[migrator]\nmax_blocking = 25")
    daemon.process.send_signal(signal.SIGHUP)
    refused = daemon.ctl("reload")
    settings.write_text("")
    assert refused.returncode == 2
    assert "settings.toml: migrator.max_blocking" in refused.stderr
    assert "max_blocking = 0.25" in daemon.ctl("config", "show").stdout


@pytest.mark.parametrize("garbage", [b"\xff\0\n", b"[" * 1000 + b"\n", b'{"command": "x"}\n', b"x" * 1025])
def test_garbage_is_refused(daemon, garbage):
    with daemon.connect() as connection:
        connection.sendall(garbage)
        assert json.loads(connection.makefile().readline())["exit_status"] == 2


def test_silent_and_slow_clients_stop_neither_ticks_nor_others(daemon):
    connections = [daemon.connect() for _ in range(2 * MAX_CLIENTS)]
    connections[-1].sendall(b'{"comm')
    connections[-2].sendall(b'{"command": "history"}\n')
    ticks = daemon.status().ticks
    wait_for(lambda: daemon.status().ticks > ticks + 2)
    assert len(os.listdir(f"/proc/{daemon.process.pid}/fd")) < MAX_CLIENTS + 30
    for connection in connections:
        connection.close()


def test_not_running_says_what_to_type(tmp_path):
    run = subprocess.run(
        [BIN / "gpenergyctl", "--runtime-dir", tmp_path, "status"], capture_output=True, text=True
    )
    assert run.returncode == 3
    assert "systemctl start gpenergyd" in run.stderr
