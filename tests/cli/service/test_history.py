import json
import time
from datetime import datetime

import pytest
from click.testing import CliRunner

from gpenergyd.cli.service.history import history
from gpenergyd.control.savings.interval import interval
from gpenergyd.daemon.history import history_file
from gpenergyd.daemon.savings import savings_file
from gpenergyd.model.errors import InputError
from gpenergyd.model.history import History, Totals
from gpenergyd.model.savings import SavingsRecord
from tests.cli.statuses import serving
from tests.daemon.histories import MIDNIGHT, comparison, metered

DAY = 86400
PARKED = Totals(900, 0, 0, 900, 450, 7200, 5400, 100, 90, 100, 20, 1)
OBSERVING = Totals(900, 900, cpu_seconds=7200)
BERLIN, KATHMANDU = "CET-1CEST,M3.5.0,M10.5.0/3", "NPT-5:45"


def quarters(start, end, totals=PARKED):
    return dict.fromkeys(range(int(start) // 900, int(end) // 900), totals)


@pytest.fixture
def show(tmp_path, monkeypatch):
    """Runs the command on stored files, at the time `now` in a time zone."""

    def show(slots, now, *arguments, savings=None, zone="UTC"):
        for file, value in (history_file(tmp_path), History(slots)), (savings_file(tmp_path), savings):
            file.path.write_bytes(file.encode(value or SavingsRecord()))
        try:
            with monkeypatch.context() as patch:
                patch.setenv("TZ", zone)
                patch.setattr(time, "time", lambda: now)
                time.tzset()
                output = CliRunner().invoke(history, arguments, obj=tmp_path, catch_exceptions=False).output
        finally:
            time.tzset()
        return json.loads(output) if "--json" in arguments else output

    return show


def test_week_shows_each_day_its_gaps_and_a_total(show):
    slots = quarters(MIDNIGHT, MIDNIGHT + DAY, OBSERVING) | quarters(MIDNIGHT + 2.5 * DAY, MIDNIGHT + 3 * DAY)
    lines = show(slots, MIDNIGHT + 3 * DAY - 1, savings=metered(comparison(10))).splitlines()
    watts = interval(comparison(10).saving)
    saved = f"120.00 ({12 * watts.low:.2f} to {12 * watts.high:.2f})"
    assert [" ".join(line.split()) for line in lines[2:6]] == [
        "Sat 2027-01-16 24h00m 0s 0% - - 0 0.00 (0.00 to 0.00) observing",
        "Sun 2027-01-17 no record",
        f"Mon 2027-01-18 12h00m 12h00m 75% 90% 20% 48 {saved}",
        f"total 36h00m 12h00m 25% 90% 20% 48 {saved} observing 24h00m",
    ]
    assert "Wh saved" in lines[0] and "RAPL" in lines[-1]


@pytest.mark.parametrize(
    ("savings", "watt_hours"),
    [
        (SavingsRecord(), None),
        (metered(comparison(10, "unknown")), None),
        (metered(comparison(-4)), -4),
        (metered(comparison(10), comparison(6, "unknown")), 10),
        (metered(comparison(10), comparison(6)), 13),
        (SavingsRecord("battery", metered(comparison(10)).by_meter), None),
    ],
    ids=["no meter", "no verdict", "costs", "offlining untested", "offlining too", "another meter"],
)
def test_energy_is_the_measured_effect_over_the_time_parked(show, savings, watt_hours):
    arguments = quarters(MIDNIGHT, MIDNIGHT + 3600), MIDNIGHT + 3600
    saved = show(*arguments, "--json", savings=savings)["total"]["saved_kwh"]
    assert (saved and 1000 * saved["mean"]) == pytest.approx(watt_hours)
    assert not saved or saved["low"] < saved["mean"] < saved["high"]
    assert ("No energy saved is shown" in show(*arguments, savings=savings)) == (not saved)


@pytest.mark.parametrize(
    ("zone", "midnight", "hours"),
    [
        (BERLIN, "2027-03-28T00:00:00+01:00", 23),
        (BERLIN, "2027-10-31T00:00:00+02:00", 25),
        (KATHMANDU, "2027-01-16T00:00:00+05:45", 24),
    ],
)
def test_days_and_hours_are_local_whatever_their_length(show, zone, midnight, hours):
    start = datetime.fromisoformat(midnight).timestamp()
    arguments = quarters(start - DAY, start + 2 * DAY), start + 2 * DAY - 1, "--json", "--since", "47h"
    day = show(*arguments, "--by", "day", zone=zone)["periods"][0]
    assert (day["start"], day["seconds"]) == (midnight, hours * 3600)
    rows = show(*arguments, zone=zone)["periods"]
    assert [row["seconds"] for row in rows] == [3600] * 48


def test_running_daemon_is_asked_rather_than_its_file(show, tmp_path):
    answers = iter([History(quarters(MIDNIGHT, MIDNIGHT + 1800)), SavingsRecord()])
    with serving(tmp_path, lambda: next(answers)):
        assert show({}, MIDNIGHT + 1800, "--json")["total"]["seconds"] == 1800


def test_nothing_recorded_is_said(show):
    assert "no history yet" in show({}, MIDNIGHT)
    assert show(quarters(MIDNIGHT, MIDNIGHT + 900), MIDNIGHT + 30 * DAY).split()[-3:] == [
        "total",
        "no",
        "record",
    ]


def test_more_than_is_kept_is_refused(show):
    with pytest.raises(InputError, match="keeps 35 days"):
        show({}, MIDNIGHT, "--since", "6w")
