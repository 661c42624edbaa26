"""What was stored in each file's first format opens whole. The daemon wrote these files: never edit them."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from gpenergyd.daemon.events import Events
from gpenergyd.daemon.history import history_file
from gpenergyd.daemon.pauses import Holds, Pauses
from gpenergyd.daemon.rhythm import RhythmKeeper
from gpenergyd.daemon.savings import savings_file
from gpenergyd.formats.trace import read_trace
from gpenergyd.host.ledger import Foreign, Ledger, Mask, Offlined, Repinned, Steered


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored")


def cpus(*numbers):
    return frozenset(numbers)


def test_ledger_has_every_kind_of_entry(stored):
    ledger, every = Ledger(stored / "ledger", "a boot"), cpus(*range(8))
    assert not ledger.damage
    assert [
        entry for kind in (Mask, Repinned, Foreign, Offlined, Steered) for entry in ledger.entries(kind)
    ] == [
        Mask(cpus(0, 1)),
        Repinned((100, 5000), 6000, 90, "/system.slice/a.service", others=frozenset({101})),
        Repinned((200, 5100), 6100, 200, None, excluded=cpus(6, 7)),
        Foreign((300, 5200)),
        Offlined(4),
        Steered("IRQ 24", cpus(0, 1, 2, 3), (cpus(0, 1, 2, 3), cpus(0, 1))),
        Steered("unbound workqueues", every, (cpus(0, 1),)),
        Steered("kernel thread kcompactd0 60", every, (cpus(0, 1),)),
        Steered("irqbalance700.sock", cpus(7), (cpus(2, 3, 7),)),
    ]


def test_pauses_last_as_long_as_they_did(stored, monkeypatch):
    monkeypatch.setattr(time, "localtime", time.gmtime)
    assert Pauses(stored).reason.endswith("paused until `gpenergyctl resume`.")
    assert Pauses(stored / "timed").reason.endswith("paused until 2100-01-01 00:00:00.")


def test_hold_is_still_its_process(stored):
    procfs = SimpleNamespace(stat=lambda pid: SimpleNamespace(start=5300, name="backup"))
    assert Holds(stored, procfs, Events()).reason.endswith("held by backup (process 1).")


def test_demand_history_has_every_peak(stored):
    with closing(RhythmKeeper(stored)) as keeper:
        assert keeper.rhythm.history().peaks == {3000000: 1.5, 3000001: 12.25, 3000144: 3.0}


def test_savings_have_every_figure(stored):
    def kept(old, new):
        return all(kept(old[key], new[key]) for key in old) if isinstance(old, dict) else old == new

    written = json.loads((stored / "savings.json").read_text())["data"]
    record = savings_file(stored).load()
    parking = record.by_meter["RAPL"].parking
    assert (parking.verdict, parking.pairs, parking.saving.wd) == ("saves", 37, 39.913167855348)
    assert kept(written, json.loads(msgspec.json.encode(record)))


def test_recorded_trace_has_every_cell(stored):
    trace = read_trace(stored / "trace.csv")
    assert (trace.names, trace.times.tolist()) == (
        ("cpu0", "cpu1", "cpu3"),
        [1.8e9 + t for t in (0.25, 1.25, 2.25)],
    )
    np.testing.assert_array_equal(trace.values, [[0, 12.5, 100], [50, np.nan, 3.33], [25, 75, 0]])


def test_history_has_every_figure(stored):
    slots = history_file(stored).load().slots
    assert list(slots) == [2000064, 2000065]
    assert msgspec.structs.asdict(slots[2000064]) == {
        "seconds": 900,
        "observing_seconds": 120,
        "paused_seconds": 180,
        "parked_seconds": 600,
        "offline_seconds": 360,
        "cpu_seconds": 7200,
        "parked_cpu_seconds": 3120,
        "parked_measured": 30,
        "parked_deep": 25.5,
        "active_measured": 15,
        "active_deep": 3,
        "bursts": 1,
    }
