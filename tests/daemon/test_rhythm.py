import json
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest

from gpenergyd.daemon import rhythm as module
from gpenergyd.daemon.rhythm import RhythmKeeper
from gpenergyd.model.sample import Sample

VERSION_1 = '{"version": 1, "data": {"peaks": {"2999856": 1.5, "2999862": 12.25}}}'
NOW = 3_000_000 * 600.0
"""A day after the first of those slots."""


@pytest.fixture(autouse=True)
def utc(monkeypatch):
    monkeypatch.setattr(time, "localtime", time.gmtime)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "demand.json"
    path.write_text(VERSION_1)
    return path


def tick(keeper, seconds=0.0, demand=2.0):
    keeper.rhythm.observe(NOW + seconds, demand)
    keeper.after_tick(Sample(seconds, NOW + seconds, 1.0, np.zeros(1)))


def tick_until(keeper, condition):
    while not condition():
        tick(keeper)
        time.sleep(0.01)


def peaks(file):
    return json.loads(file.read_text())["data"]["peaks"]


def test_a_version_1_file_is_refitted_in_a_subprocess(file):
    with closing(RhythmKeeper(file.parent)) as keeper:
        tick_until(keeper, lambda: keeper.rhythm.outlook)
        assert keeper.rhythm.expected_peak(NOW, 60) == 1.5
        assert keeper.rhythm.expected_peak(NOW, 3600) == 12.25


def test_history_is_saved_while_running_and_at_the_end(tmp_path):
    file = tmp_path / "new" / "demand.json"
    with closing(RhythmKeeper(file.parent)) as keeper:
        tick_until(keeper, file.exists)
        tick(keeper, 600, demand=7.0)
    assert peaks(file) == {"3000000": 2.0, "3000001": 7.0}


@pytest.mark.parametrize("damage", [VERSION_1[:40], "", VERSION_1.replace("1.5", "-1")])
def test_a_damaged_file_is_set_aside(file, damage):
    file.write_text(damage)
    with closing(RhythmKeeper(file.parent)) as keeper:
        tick(keeper)
    assert peaks(file) == {"3000000": 2.0}
    assert file.with_name("demand.json.set-aside-1").read_text() == damage


def test_a_later_releases_file_is_left_as_it_is(file, caplog):
    file.write_text(newer := VERSION_1.replace("1,", "9,"))
    with closing(RhythmKeeper(file.parent)) as keeper:
        tick(keeper)
    assert file.read_text() == newer
    assert "has format 9, from a later release" in caplog.text


def test_a_state_folder_that_cannot_be_used_is_not_fatal(file, caplog):
    with closing(RhythmKeeper(file / "under-a-file")) as keeper:
        tick(keeper)
    assert "lasts until exit" in caplog.text


def test_a_refit_that_hangs_delays_neither_ticks_nor_the_end(file, monkeypatch):
    started = file.with_name("started")
    hang = f"open({str(started)!r}, 'w'); import time; time.sleep(1e6)"
    monkeypatch.setattr(module, "REFIT_COMMAND", (sys.executable, "-c", hang))
    with closing(RhythmKeeper(file.parent)) as keeper:
        tick_until(keeper, started.exists)
        tick(keeper, 7200)
    assert "3000012" in peaks(file)


def test_a_failed_refit_is_logged_and_tried_again(file, monkeypatch, caplog):
    with closing(RhythmKeeper(file.parent)) as keeper:
        with monkeypatch.context() as patch:
            patch.setattr(module, "REFIT_COMMAND", ("false",))
            tick_until(keeper, lambda: "cannot learn the rhythm" in caplog.text)
        while keeper.rhythm.outlook is None:
            tick(keeper, 600)
            time.sleep(0.01)
        assert keeper.rhythm.expected_peak(NOW + 600, 3600) == 12.25


def test_the_refit_needs_no_scipy():
    code = "import sys, gpenergyd.control.migrator.outlook, gpenergyd.daemon.rhythm; "
    code += "sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
