import json
import resource
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from gpenergyd.cli.analysis.record import record, samples
from gpenergyd.cli.duration import DURATION
from gpenergyd.formats import recording
from gpenergyd.formats.trace import read_trace
from gpenergyd.model.errors import InputError

FIRST_RELEASE = "time,cpu0,cpu1\n1798776808.932,12.5,100\n1798776809.932,0,\n"
PROGRAM = [sys.executable, "-c", "from gpenergyd.cli.gpenergyctl import main; main()"]


@pytest.fixture(autouse=True)
def _keep_signal_handlers():
    handlers = {ending: signal.getsignal(ending) for ending in (signal.SIGINT, signal.SIGTERM)}
    yield
    for ending, handler in handlers.items():
        signal.signal(ending, handler)


def run(*arguments):
    return CliRunner().invoke(record, [*map(str, arguments), "--interval", "50ms"], catch_exceptions=False)


def test_a_recording_of_the_first_release_opens_and_is_still_what_we_write(tmp_path):
    with recording.Recording(tmp_path / "load.csv", [0, 1]) as file:
        file.append(1798776808.93172, np.array([0.125, 1]))
        file.append(1798776809.93172, np.array([0, np.nan]))
    assert (tmp_path / "load.csv").read_text() == FIRST_RELEASE
    trace = read_trace(tmp_path / "load.csv")
    assert (trace.times.tolist(), trace.cpus) == ([1798776808.932, 1798776809.932], 2)
    assert_array_equal(trace.values, [[12.5, 100], [0, np.nan]])


def test_this_machine_is_recorded(tmp_path):
    result = json.loads(run(tmp_path / "load.csv", "--count", 3, "--json").stdout)
    trace = read_trace(tmp_path / "load.csv")
    assert trace.values.shape == (3, result["cpus"])
    assert 0 <= np.nanmin(trace.values) <= np.nanmax(trace.values) <= 100


def test_a_cpu_is_missing_while_offline_and_the_run_ends_on_time(tmp_path, monkeypatch):
    stat, now = tmp_path / "proc/stat", [0.0]
    stat.parent.mkdir()

    def pass_time(seconds):
        now[0] += seconds
        tick = round(now[0])
        lines = (
            f"cpu{cpu} {25 * tick} 0 0 {75 * tick} 0 0 0 0 0 0\n" for cpu in range(1 if tick == 2 else 2)
        )
        stat.write_text(f"cpu  0 0 0 0 0 0 0 0 0 0\n{''.join(lines)}ctxt 1\nprocesses 1\n")

    # Only the command gets this clock: any other thread that slept would move it on.
    clock = SimpleNamespace(**vars(time) | {"sleep": pass_time, "monotonic": lambda: now[0]})
    monkeypatch.setattr("gpenergyd.cli.analysis.record.time", clock)
    pass_time(0)
    rows = [shares for _, shares in samples(tmp_path, (0, 1), interval=1, seconds=4)]
    assert_array_equal(rows, [[0.25, 0.25], [0.25, np.nan], [0.25, np.nan], [0.25, 0.25]])


def test_an_existing_file_is_never_replaced(tmp_path):
    (tmp_path / "load.csv").write_text("precious")
    with pytest.raises(InputError, match="never replaces"):
        run(tmp_path / "load.csv", "--count", 1)
    assert (tmp_path / "load.csv").read_text() == "precious"


def test_recording_stops_before_the_trace_is_too_large_to_read(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MAX_LINES", 3)
    assert "size limit" in run(tmp_path / "load.csv").stderr
    assert len(read_trace(tmp_path / "load.csv").times) == 2


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_recording_cleanly(tmp_path, ending):
    path = tmp_path / "load.csv"
    with subprocess.Popen(
        [*PROGRAM, "record", path, "--interval", "50ms"], stdout=subprocess.PIPE
    ) as process:
        while process.poll() is None and not (path.exists() and path.read_text().count("\n") > 2):
            time.sleep(0.02)
        process.send_signal(ending)
        output = process.stdout.read().decode()
    assert process.returncode == 0
    assert f"Rows written: {len(read_trace(path).times)}." in output


def test_a_full_disk_leaves_whole_rows(tmp_path):
    path = tmp_path / "load.csv"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="keeps its first 1 rows"), recording.Recording(path, [0, 1]) as file:
        file.append(1798776808.932, np.array([0.125, 1]))
        resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + 5, limits[1]))
        try:
            file.append(1798776809.932, np.array([0.5, 0.5]))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text().splitlines() == FIRST_RELEASE.splitlines()[:2]


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("0.5s", 0.5), ("1h30m", 5400), ("2 d", 172800)])
def test_durations_have_units(text, seconds):
    assert DURATION.convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["0", "-5", "soon", "1x", "nan", ""])
def test_a_bad_duration_is_refused_before_a_file_is_made(tmp_path, text):
    assert "is not a length of time" in run(tmp_path / "load.csv", "--for", text).stderr
    assert not (tmp_path / "load.csv").exists()
