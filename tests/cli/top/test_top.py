import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import termios
from contextlib import ExitStack, contextmanager

import pytest
from click.testing import CliRunner

from gpenergyd.cli.top import top
from gpenergyd.cli.top.screen import draw
from gpenergyd.model.errors import NotRunningError
from gpenergyd.model.status import Decision, Moment
from tests.cli.statuses import make_status, serving

COLOUR = re.compile(r"\x1b\[(\d+;)*3\dm")


def frame(status, width=80, height=24):
    return draw(status, width, height).plain


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (40, 10), (5, 2)])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 2, 1), (6, 2, 1), (64, 4, 16), (256, 2, 2), (4096, 2, 32)])
def test_frame_fits_any_terminal(shape, size):
    cpus, threads, packages = shape
    lines = frame(make_status(cpus, threads=threads, packages=packages), *size).split("\n")
    assert max(map(len, lines)) <= size[0]
    assert len(lines) <= size[1]


@pytest.mark.parametrize("cpus", [2, 8, 16, 64, 256])
def test_80_by_24_has_room_for_cores_band_and_decisions(cpus):
    text = frame(make_status(cpus))
    assert "95% band" in text
    assert "Decision 8" in text
    assert "enlarge" not in text


def test_each_of_256_cpus_has_its_mark_in_its_package():
    text = frame(make_status(256, packages=2))
    first, second = re.search(r"package 0(.*)package 1(.*?)\n\n", text, re.DOTALL).groups()
    assert (len(re.findall("[▁-█]", first)), first.count("·"), second.count("x")) == (64, 64, 128)


def test_chart_places_demand_band_and_active_cpus():
    status = make_status(
        history=(Moment(0, demand=1, forecast=2.5, forecast_sd=0.2, active=9),), decisions=()
    )
    column = [line[6:] for line in frame(status, height=40).split("\n")[-10:]]
    assert column[::-1] == ["", "●", "░", "░", "", "", "", "", "", "─"]


def test_daemon_that_has_just_started_can_be_drawn():
    assert "managing 8 CPUs" in frame(make_status(ticks=0, decisions=(), notes=(), watts=None))


def test_names_stay_text():
    name = "[red]\x1b[2J\n"
    text = frame(make_status(reason=name, notes=(name,), decisions=(Decision(0, 1, 1, 0, name),)))
    assert text.count(r"[red]\x1b[2J\n") == 3


def test_pipe_and_json_print_once(tmp_path):
    with serving(tmp_path, make_status):
        text, data = (CliRunner().invoke(top, options, obj=tmp_path).output for options in ([], ["--json"]))
    assert text.count("managing 8 CPUs") == 1
    assert "\x1b" not in text
    assert len(json.loads(data)["history"]) == 120


def test_no_daemon_is_an_error_and_not_an_empty_screen(tmp_path):
    assert isinstance(CliRunner().invoke(top, obj=tmp_path).exception, NotRunningError)


class Terminal:
    def __init__(self, ours, process):
        self.ours, self._process = ours, process

    def read_until(self, text):
        seen = b""
        while text.encode() not in seen:
            ended = self._process.poll() is not None
            if select.select([self.ours], [], [], 0.1)[0]:
                seen += os.read(self.ours, 1 << 16)
            else:
                assert not ended, f"top ended without showing {text!r}: {seen[-500:]!r}"
        return seen.decode(errors="replace")


@contextmanager
def running_top(runtime_dir, **environment):
    """On leaving, it must have ended well and put the terminal right."""
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    code = "from gpenergyd.cli.gpenergyctl import main; main()"
    command = [sys.executable, "-c", code, "--runtime-dir", runtime_dir, "top", "--interval", "0.1"]
    environment |= {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        try:
            yield process, (terminal := Terminal(ours, process))
            terminal.read_until("\x1b[?1049l")
            assert process.wait() == 0
            assert termios.tcgetattr(theirs) == before
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_live_view_outlasts_the_daemon_and_q_quits(tmp_path):
    with ExitStack() as daemon:
        daemon.enter_context(serving(tmp_path, make_status))
        with running_top(tmp_path) as (_, terminal):
            assert COLOUR.search(terminal.read_until("Decision 8"))
            daemon.close()
            terminal.read_until("gpenergyd is not running")
            daemon.enter_context(serving(tmp_path, lambda: make_status(mode="paused")))
            terminal.read_until("paused, 8 CPUs")
            os.write(terminal.ours, b"q")


def test_no_color_is_respected_and_a_signal_ends_it_cleanly(tmp_path):
    with serving(tmp_path, make_status), running_top(tmp_path, NO_COLOR="1") as (process, terminal):
        assert not COLOUR.search(terminal.read_until("Decision 8"))
        process.send_signal(signal.SIGTERM)


@pytest.mark.parametrize("size", [(80, 24), (120, 40)])
def test_each_core_shows_its_wakeups_and_deep_sleep(size):
    text = frame(make_status(16), *size)
    assert "parked cores: 4 wake-ups a second each, 99% deep sleep" in text
    assert re.search(r"parked .* [24]  99%", text.split("wake/s deep")[-1])
