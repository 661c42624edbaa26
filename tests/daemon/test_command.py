"""The real daemon in its `-- COMMAND` form, driven through gpenergyctl."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from gpenergyd.cli import gpenergyd as cli
from gpenergyd.daemon.client import fetch_status
from gpenergyd.daemon.protocol import socket_address
from gpenergyd.daemon.runtime import AlreadyRunningError, locked
from gpenergyd.daemon.server import MAX_CLIENTS
from gpenergyd.model.errors import NotPermittedError, NotRunningError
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
        self.pid = wait_for(self.status).pid

    def stop(self):
        self.process.communicate()
        wait_for(lambda: not (self.runtime_dir / "control.sock").exists())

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


def test_command_can_reach_the_daemon_and_goes_on_if_that_is_told_to_stop(tmp_path):
    script = f"""{BIN}/gpenergyctl status && kill $GPENERGYD_PID
        while [ -e "$GPENERGYD_RUNTIME_DIR/control.sock" ]; do sleep 0.01; done; exit 7"""
    process = gpenergyd(tmp_path, "--", "sh", "-c", script, stdout=subprocess.PIPE)
    assert process.communicate()[0].startswith("gpenergyd: ")
    assert process.returncode == 7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_while_the_daemon_starts_ends_it_all_and_leaves_nothing(tmp_path, number):
    process = subprocess.Popen(
        ["env", "--default-signal", f"TMPDIR={tmp_path}", BIN / "gpenergyd", "--config", os.devnull, "cat"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,
    )
    assert b"to watch it" in process.stderr.readline()
    os.killpg(process.pid, number)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == -number
    assert not list(tmp_path.iterdir())


def test_ctrl_c_while_the_settings_are_read_is_death_by_sigint(tmp_path):
    os.mkfifo(settings := tmp_path / "settings.toml")
    command = ["env", "--default-signal", BIN / "gpenergyd", "--config", settings, "--", "true"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE)
    with settings.open("w"):
        process.send_signal(signal.SIGINT)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == -signal.SIGINT


def test_lock_is_waited_for_only_once_its_holders_command_has_ended(tmp_path, monkeypatch):
    with ExitStack() as holder, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as command:
        holder.enter_context(locked(tmp_path, command.pid))
        with pytest.raises(AlreadyRunningError), locked(tmp_path):
            pass
        command.communicate()
        monkeypatch.setattr("time.sleep", lambda _: holder.close())
        with locked(tmp_path), pytest.raises(AlreadyRunningError), locked(tmp_path):
            pass


def test_read_only_runtime_folder_is_named(tmp_path, monkeypatch):
    # To root, no mode makes a folder read-only.
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    result = CliRunner().invoke(
        cli.gpenergyd, ["--config", os.devnull, "--runtime-dir", tmp_path, "--dry-run"]
    )
    assert isinstance(result.exception, NotPermittedError)
    assert str(tmp_path) in str(result.exception)


def test_restore_refuses_a_folder_that_no_daemon_used_unless_it_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(cli, "RUNTIME_DIR", tmp_path / "default")
    with locked(tmp_path / "used"):
        pass

    def restore(*arguments):
        return CliRunner().invoke(cli.gpenergyd, ["--restore", *arguments])

    for result in restore(), restore("--runtime-dir", tmp_path / "used"):
        assert (result.exit_code, result.output) == (0, "")
    for mistyped in tmp_path / "usde", tmp_path:
        error = restore("--runtime-dir", mistyped).exception
        assert (error.exit_status, str(mistyped) in str(error)) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["used"]


def test_hold_on_a_stopped_daemon_says_how_to_continue_it(daemon):
    os.kill(daemon.pid, signal.SIGSTOP)
    try:
        wait_for(lambda: psutil.Process(daemon.pid).status() == psutil.STATUS_STOPPED)
        refused = daemon.ctl("hold", "--", "echo", "ran")
    finally:
        os.kill(daemon.pid, signal.SIGCONT)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert f"kill -CONT {daemon.pid}" in refused.stderr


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
    mapped = Path(f"/proc/{daemon.pid}/maps").read_text()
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
    os.kill(daemon.pid, signal.SIGHUP)
    wait_for(lambda: daemon.status().max_blocking == 0.25)
    settings.write_text("[migrator]\nmax_blocking = 25")
    os.kill(daemon.pid, signal.SIGHUP)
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
    connections[-2].sendall(b'{"command": "top"}\n')
    ticks = daemon.status().ticks
    wait_for(lambda: daemon.status().ticks > ticks + 2)
    assert len(os.listdir(f"/proc/{daemon.pid}/fd")) < MAX_CLIENTS + 30
    for connection in connections:
        connection.close()


def test_not_running_says_what_to_type(tmp_path):
    run = subprocess.run(
        [BIN / "gpenergyctl", "--runtime-dir", tmp_path, "status"], capture_output=True, text=True
    )
    assert run.returncode == 3
    assert "systemctl start gpenergyd" in run.stderr
