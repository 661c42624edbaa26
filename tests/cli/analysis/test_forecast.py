import json
import os
import socket
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from gpenergyd.cli.analysis import cluster
from gpenergyd.cli.analysis import forecast as command
from gpenergyd.model.errors import InputError, UserError
from tests.gp.seasonal.series import noisy, wave

HOURS = 3600.0 * np.arange(120)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("web,db", noisy(wave(HOURS)), noisy(0 * HOURS + 20))


def save(names, *columns):
    np.savetxt(
        "trace.csv", np.column_stack([HOURS, *columns]), "%g", ",", header=f"time,{names}", comments=""
    )


def forecast(*arguments):
    return CliRunner().invoke(
        command.forecast, ["trace.csv", "--horizon", "6", *arguments], catch_exceptions=False
    )


def series(*arguments):
    return json.loads(forecast("--json", *arguments).stdout)["series"]


def test_json_has_time_mean_and_sd_of_every_series():
    found = series()
    assert list(found) == ["web", "db"]
    assert found["web"]["time"] == [3600 * hour for hour in range(120, 126)]
    assert_allclose(found["web"]["mean"], wave(np.array(found["web"]["time"])), atol=2)
    assert_allclose(found["db"]["sd"], 1, atol=0.25)
    assert series("--series", "db") == {"db": found["db"]}


def test_a_fleet_on_several_processes_gets_the_same_forecasts(monkeypatch):
    alone = series()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(command, "_SERIES_PER_PROCESS", 1)
    assert series() == alone


def test_the_table_shows_dates_and_bands():
    Path("trace.csv").write_text(
        "time,a\n" + "".join(f"2026-03-01 0{hour}:00,{50 + hour % 3}\n" for hour in range(9))
    )
    lines = forecast().stdout.splitlines()
    assert lines[1].split() == ["time", "mean", "sd", "95%", "from", "to"]
    date, *numbers = lines[2].split()
    mean, sd, low, high = map(float, numbers)
    assert date == "2026-03-01T09:00:00"
    assert 49 < mean < 53
    assert_allclose([low, high], [mean - 1.96 * sd, mean + 1.96 * sd], atol=0.03)


def test_a_series_without_values_is_named_and_costs_the_others_nothing():
    save("web,gone", wave(HOURS), np.where(HOURS > 0, np.nan, 5))
    result = forecast("--json")
    assert list(json.loads(result.stdout)["series"]) == ["web"]
    assert "no forecast of gone: a forecast needs at least 3 values" in result.stderr
    with pytest.raises(InputError, match="at least 3 values"):
        forecast("--series", "gone")


def test_names_stay_text_in_the_table_and_the_plot():
    save("$x^{$\x1b[2J", wave(HOURS))
    assert "\\x1b[2J" in forecast("--plot", "plot.svg").stdout
    assert "$x^{$" in Path("plot.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--series", "mail"], "has no series 'mail'; it has web, db"),
        (["--plot", "plot.doc"], "must end in"),
        (["--plot", "nowhere/plot.png"], "no directory"),
        (["--plot", "link.png"], "already an input"),
        (["--scheduler", "tcp://127.0.0.1:port"], "not an address"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    Path("link.png").symlink_to("trace.csv")
    with pytest.raises(InputError, match=cause):
        forecast(*arguments)


def test_too_many_forecasts_are_refused():
    save(",".join(f"host{n}" for n in range(51)), *[HOURS] * 51)
    with pytest.raises(InputError, match="over the limit of 5,000,000"):
        forecast("--horizon", "100000")


def test_an_absent_scheduler_says_what_to_start(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="dask scheduler"):
            forecast("--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


def test_a_rising_percentage_stops_at_100_and_another_amount_does_not():
    save("cpu,cpu3,mem %,requests", *[np.linspace(1, 99, len(HOURS))] * 4)
    *percentages, requests = (one["mean"][-1] for one in series().values())
    assert percentages == [100] * 3
    assert requests > 103


def test_a_horizon_past_the_year_9999_is_still_drawn():
    Path("trace.csv").write_text("time,a\n" + "".join(f"200{year}-01-01,{year % 3}\n" for year in range(9)))
    forecast("--horizon", "9000", "--plot", "far.svg")
    assert "years from the last row" in Path("far.svg").read_text()


def dated(dates, values):
    Path("trace.csv").write_text("time,a\n" + "".join(map("{},{}\n".format, dates, values)))


@pytest.mark.parametrize(
    ("step", "days", "ahead"),
    [
        (1, 0, ["2024-01-01", "2024-02-01", "2024-03-01"]),
        (3, 0, ["2024-01-01", "2024-04-01", "2024-07-01"]),
        (1, 14, ["2024-01-15", "2024-02-15", "2024-03-15"]),
        (1, -1, ["2023-12-31", "2024-01-31", "2024-02-29"]),
    ],
)
def test_months_and_quarters_follow_the_calendar(step, days, ahead):
    months = np.arange("2018-01", "2024-01", step, "datetime64[M]")
    dated(months.astype("datetime64[D]") + days, noisy(50 + 20 * np.cos(np.pi * months.astype(int) / 6)))
    found = series("--horizon", "3")["a"]
    assert (
        np.array(found["time"], int).astype("datetime64[s]").astype("datetime64[D]").astype(str).tolist()
        == ahead
    )
    assert_allclose(found["mean"], 50 + 20 * np.cos(np.pi * step * np.arange(3) / 6), atol=3)


def test_steps_of_four_weeks_are_not_months():
    dated(np.datetime64("2024-01-01") + 28 * np.arange(6), [5, 6, 5, 7, 5, 6])
    assert set(np.diff(series()["a"]["time"])) == {28 * 86400}


@pytest.mark.parametrize(("horizon", "rows"), [("1d", 24), ("2h30m1s", 3), ("1s", 1)])
def test_the_horizon_may_be_a_length_of_time(horizon, rows):
    assert len(series("--horizon", horizon, "--series", "db")["db"]["time"]) == rows


def test_series_that_were_sampled_at_different_times_keep_their_own_steps():
    rows = (f"{60 * at},{at % 3},\n{60 * at + 7},,{at % 2}\n" for at in range(10))
    Path("trace.csv").write_text("time,a,b\n" + "".join(rows))
    assert [one["time"] for one in series("--horizon", "2m").values()] == [[600, 660], [607, 667]]


def test_one_wild_cell_is_left_out_and_named():
    save("a", np.where(HOURS == 3600 * 100, 1e6, noisy(0 * HOURS + 10)))
    result = forecast("--json")
    found = json.loads(result.stdout)["series"]["a"]
    assert_allclose([found["mean"], found["sd"]], [[10] * 6, [1] * 6], atol=1)
    assert "1e+06 in 'a' on line 102" in result.stderr


def test_an_outlier_within_the_range_of_a_percentage_is_named():
    save("a", np.where(HOURS == 3600 * 100, 95, noisy(0 * HOURS + 10)))
    result = forecast("--json")
    found = json.loads(result.stdout)["series"]["a"]
    assert found["outliers"] == [360000]
    assert max(found["sd"]) < 1.5
    assert "outliers are left out: 1, the first 95 in 'a' on line 102" in result.stderr


def days_ahead(horizon):
    seconds = np.array(series("--horizon", horizon)["a"]["time"], int)
    return seconds.astype("datetime64[s]").astype("datetime64[D]").astype(str).tolist()


def test_last_working_days_are_continued_as_month_ends():
    ends = np.arange("2022-02", "2024-02", dtype="datetime64[M]").astype("datetime64[D]") - 1
    dated(np.busday_offset(ends, 0, "backward"), noisy(np.full(24, 50)))
    assert days_ahead("3mo") == ["2024-01-31", "2024-02-29", "2024-03-31"]


def test_months_that_begin_in_a_zone_with_summer_time_follow_the_calendar():
    dated([f"2023-{month:02}-01T00:00:00+0{1 + (3 < month < 11)}:00" for month in range(1, 13)], range(12))
    assert days_ahead("1y")[::11] == ["2023-12-31", "2024-11-30"]


@pytest.mark.parametrize("measure", ["idle", "%id", "idl"])
def test_cpus_that_hide_an_idle_column_need_its_meaning(measure):
    rows = [f"{time:g},{cpu},90" for time in HOURS for cpu in (0, 1)]
    Path("trace.csv").write_text("\n".join([f"time,cpu,{measure}", *rows]))
    with pytest.raises(InputError, match="--values idle or --values busy"):
        forecast()
