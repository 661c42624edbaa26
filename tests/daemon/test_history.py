import json
from functools import reduce

import pytest

from gpenergyd.daemon import history
from gpenergyd.daemon.given_back import given_back
from gpenergyd.daemon.history import history_file
from gpenergyd.daemon.kept_file import finish_writing
from gpenergyd.host.ledger import Foreign, Ledger, Mask, Offlined, Repinned, Steered
from gpenergyd.host.sensors.sleep import Sleep
from gpenergyd.model.history import Totals
from tests.daemon.histories import MIDNIGHT, Machine, comparison, metered

FIRST = MIDNIGHT // 900


@pytest.fixture(autouse=True)
def written():
    yield
    finish_writing()


def seconds(machine):
    return {
        slot - FIRST: each.seconds for slot, each in machine.keeper.history().slots.items() if each.seconds
    }


def test_only_what_really_was_parked_counts(tmp_path):
    machine = Machine(tmp_path).run(120, mode="observing").run(180, 0, "paused").run(60, 0).run(240, 4)
    machine.run(60, 6, offline=2).keeper.burst()
    machine.keeper.slept(10, {0: Sleep(1, 0.9, 0), 1: Sleep(1, None, 0), 7: Sleep(99, 0.2, 0)}, {0, 1})
    expected = Totals(660, 120, 180, 300, 60, 8 * 660, 4 * 240 + 6 * 60, 10, 9, 10, 2, 1)
    assert machine.keeper.history().slots == {FIRST: expected}
    assert machine.keeper.counters.totals == expected


def test_time_is_shared_among_the_quarter_hours_that_it_touches(tmp_path):
    assert seconds(Machine(tmp_path, wall=MIDNIGHT + 600).run(1500, tick=1500)) == {0: 300, 1: 900, 2: 300}


def test_restart_adds_to_the_same_quarter_hour_and_a_kill_loses_only_the_last(tmp_path):
    Machine(tmp_path).run(120).keeper.close()
    Machine(tmp_path, wall=MIDNIGHT + 300).run(1200)
    finish_writing()
    assert seconds(Machine(tmp_path)) == {0: 720}


@pytest.mark.parametrize("step", [-MIDNIGHT + 86400, -600, 7200, 400 * 86400])
def test_clock_step_or_suspend_neither_adds_time_nor_loses_any(tmp_path, step):
    machine = Machine(tmp_path).run(1800)
    machine.wall += step
    slots = machine.run(1800).keeper.history().slots
    assert reduce(Totals.plus, slots.values()).parked_seconds == pytest.approx(3600)


def test_oldest_quarter_hours_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_SLOTS", 3)
    Machine(tmp_path).run(5 * 900 + 60).keeper.close()
    assert list(history_file(tmp_path).read().slots) == [FIRST + 3, FIRST + 4, FIRST + 5]


def test_file_of_a_later_release_is_left_as_it_is(tmp_path):
    (tmp_path / "history.json").write_text(text := json.dumps({"version": 99, "data": []}))
    Machine(tmp_path).run(1800).keeper.close()
    assert (tmp_path / "history.json").read_text() == text


def test_energy_counters_start_with_the_verdict_and_never_fall(tmp_path):
    savings = metered(comparison(10, "unknown"))
    machine = Machine(tmp_path, savings).run(60)
    assert machine.keeper.counters.saved == machine.keeper.counters.lost == ()
    savings.by_meter["RAPL"].parking = comparison(10)
    mean, low, high = saved = machine.run(120).run(60, mode="observing").keeper.counters.saved
    assert 0 < low < mean == pytest.approx(1200) and mean < high
    savings.by_meter["RAPL"].parking = comparison(-5)
    counters = machine.run(60).keeper.counters
    assert (counters.saved, counters.lost[0]) == (saved, pytest.approx(300))


def test_stop_names_what_the_ledger_holds(tmp_path):
    ledger, cpus = Ledger(tmp_path / "ledger", "a boot"), frozenset({0})
    ledger.record(Mask(cpus), Foreign((3, 1)))
    assert given_back(ledger, 0) == ""
    keys = "IRQ 24", "IRQ 25", "kernel thread kcompactd0 60", "unbound workqueues", "irqbalance700.sock"
    ledger.record(Repinned((1, 1), 1, 1, None), Offlined(4), *(Steered(key, cpus, ()) for key in keys))
    assert given_back(ledger, 12) == (
        "12 threads in 1 process, 2 interrupts, 1 kernel thread, the workqueues, irqbalance's CPUs, "
        "1 offline CPU"
    )
