import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from gpenergyd.cli.analysis import progress
from gpenergyd.cli.analysis import replay as command
from gpenergyd.model.errors import InputError

PERCENT = np.random.default_rng(1).uniform(5, 25, (120, 4)).round(2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def save(names, values, step=1):
    table = np.column_stack([step * np.arange(len(values)), values])
    np.savetxt("trace.csv", table, "%g", ",", header=f"time,{names}", comments="")


def replay(*arguments):
    return CliRunner().invoke(command.replay, ["trace.csv", *arguments], catch_exceptions=False)


def steps(*arguments):
    replay("--steps", "steps.csv", *arguments)
    return np.genfromtxt("steps.csv", delimiter=",", names=True)


def test_steps_have_a_row_for_each_row_of_the_trace():
    save("cpu0,cpu1,cpu2,cpu3", PERCENT)
    rows = steps()
    assert rows.dtype.names == ("time", "demand", "forecast", "forecast_sd", "active")
    assert rows["time"].tolist() == list(range(120))
    assert_allclose(rows["demand"], PERCENT.sum(axis=1) / 100)
    assert rows["active"][0] == 4 > rows["active"][-1]


def test_text_json_and_page_show_the_same_scores_with_the_caveat(folder):
    save("cpu0,cpu1,cpu2,cpu3", PERCENT)
    result = json.loads(replay("--json").stdout)
    text = " ".join(replay("--report", "page.html").stdout.split())
    page = (folder / "page.html").read_text()
    assert {"gpenergyd", "all on", "intel-lpmd", "scx_lavd", "threshold", "oracle"} < result["rules"].keys()
    for rule, scores in result["rules"].items():
        shown = [f"{scores[name]:.1%}" for name in ("parked", "waste", "blocking")]
        assert " ".join([rule, *shown]) in text
        assert re.search(f"{rule}<small>.*?" + ".*?".join(f">{share}" for share in shown), page)
    assert all("every 10 ms" in output for output in (result["caveat"], text, page))


def test_settings_reach_the_controller(folder):
    save("cpu", PERCENT[:, 0])
    (folder / "my.toml").write_text("[migrator]\nmin_active = 14\n")
    assert steps("--cpus", "16", "--config", "my.toml")["active"].min() == 14
    assert steps("--cpus", "16", "--set", "migrator.min_active=13")["active"].min() == 13


@pytest.mark.parametrize(
    ("names", "values", "arguments", "demand"),
    [
        ("cpu", [10, 105], "--cpus 8", [0.8, 8]),
        ("web,db", [[10, 20], [30, 40]], "--series DB --cpus 10", [2, 4]),
        ("left,right", [[10, 20], [30, 40]], "--cpus 2", [0.3, 0.7]),
        ("cpu0,cpu1,memory", [[10, 20, 900], [30, np.nan, 900]], "", [0.3, 0.3]),
        ("requests", [500, 1000], "--cpus 10 --peak 70", [3.5, 7]),
        ("share", [0.1, 0.5], "--cpus 10 --scale 100", [1, 5]),
    ],
)
def test_columns_become_demand_in_cpus(names, values, arguments, demand):
    save(names, values)
    assert_allclose(steps(*arguments.split())["demand"], demand)


def test_a_cpu_that_was_never_online_does_not_count_as_parked():
    save("cpu0,cpu1,cpu2", [[10, np.nan, 20]] * 3)
    result = replay("--json")
    assert json.loads(result.stdout)["cpus"] == 2
    assert "'cpu1'" in result.stderr


@pytest.mark.parametrize(
    ("names", "values", "arguments", "message"),
    [
        ("cpu", [1, 2], "", "with --cpus N"),
        ("web,db", [[1, 2]], "--cpus 8", "--series NAME"),
        ("web,db", [[1, 2]], "--series mail", "there are 'web', 'db'"),
        ("cpu0,cpu1", [[1, 2]], "--cpus 8", "--cpus 8 does not fit"),
        ("load", [50, 338], "--cpus 8", "line 3: 'load' is 338, .*--peak"),
        ("load", [-50, 5], "--cpus 8", "line 2: 'load' is -50"),
        ("requests", [3, 15], "--cpus 8", "counts, not percent"),
        ("cpu", [np.nan, np.nan], "--cpus 8", "no values"),
        ("cpu", [1, 2], "--cpus 8 --peak 70 --scale 2", "not both"),
        ("cpu", [1, 2], "--cpus 8 --report trace.csv", "choose another name"),
    ],
)
def test_a_refused_run_says_what_would_help_and_keeps_earlier_output(
    folder, names, values, arguments, message
):
    save(names, values)
    (folder / "steps.csv").write_text("earlier")
    with pytest.raises(InputError, match=message):
        steps(*arguments.split())
    assert (folder / "steps.csv").read_text() == "earlier"


def test_one_row_is_enough_for_every_output(folder):
    save("cpu0,cpu1", [[10, 20]])
    assert "too short to judge" in " ".join(replay("--report", "page.html").stdout.split())
    assert "nan" not in (folder / "page.html").read_text().split("</style>")[1]
    assert steps()["demand"] == 0.3


def test_energy_is_labelled_as_an_estimate(folder):
    save("cpu0,cpu1,cpu2,cpu3", PERCENT)
    rows = (f"{busy}\t{10 + busy / 2}\n" for busy in PERCENT[:, 0])
    (folder / "turbostat.log").write_text("Busy%\tPkgWatt\n" + "".join(rows))
    energy = json.loads(replay("--power", "turbostat.log", "--report", "page.html", "--json").stdout)[
        "energy"
    ]
    watts = 10 + PERCENT.mean() / 2
    assert energy["all_active_kwh"]["estimate"] == pytest.approx(watts * 120 / 3.6e6, rel=0.05)
    assert not energy["measured"]
    assert "not a measurement" in (folder / "page.html").read_text()


def test_the_rhythm_is_compared_on_a_trace_of_days_and_refused_on_less(folder):
    save("cpu", PERCENT[:, 0], step=1800)
    effect = json.loads(replay("--cpus", "8", "--rhythm", "--report", "page.html", "--json").stdout)["rhythm"]
    assert f"{effect['without_rhythm']['offline']:.1%} without" in (folder / "page.html").read_text()
    assert effect["without_rhythm"]["offline"] > 0
    save("cpu", PERCENT[:, 0])
    with pytest.raises(InputError, match="at least 2 days"):
        replay("--cpus", "8", "--rhythm")


def test_progress_goes_to_standard_error_and_leaves_json_whole(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    save("cpu", np.tile(PERCENT[:, 0], 10))
    result = replay("--cpus", "2", "--json")
    assert "of 1,200 rows" in result.stderr
    assert json.loads(result.stdout)["rows"] == 1200


@pytest.mark.parametrize(
    ("values", "arguments", "demand"),
    [([95, 75], "idle", [0.4, 2]), ([5, 25], "busy", [0.4, 2]), ([0.95, 0.75], "idle --scale 100", [0.4, 2])],
)
def test_a_column_named_idle_is_replayed_only_once_its_meaning_is_given(values, arguments, demand):
    save("Idle", values)
    with pytest.raises(InputError, match=r"column 'Idle' may be idle time .* --values idle or --values busy"):
        replay("--cpus", "8")
    assert_allclose(steps("--cpus", "8", "--values", *arguments.split())["demand"], demand)


def test_idle_rates_need_their_meaning_and_idle_counters_do_not(folder):
    def answer(name, values):
        series = {"metric": {"cpu": "0", "mode": "idle", **name}, "values": list(enumerate(values))}
        (folder / "trace.csv").write_text(json.dumps([series]))

    answer({}, [0.75, 0.5])
    with pytest.raises(InputError, match="--values idle or --values busy"):
        replay()
    assert [steps("--values", word)["demand"][0] for word in ("idle", "busy")] == [0.25, 0.75]
    answer({"__name__": "node_cpu_seconds_total"}, [10, 10.75, 11.25])
    assert steps()["demand"].tolist() == [0.25, 0.5]
    with pytest.raises(InputError, match="leave out --values"):
        replay("--values", "idle")


def test_one_of_the_series_that_are_given_as_rows_is_replayed_at_its_own_times(folder):
    (folder / "trace.csv").write_text("host,time,load\na,0,10\nb,7,80\na,30,20\nb,37,80\na,60,30\n")
    assert steps("--series", "a", "--cpus", "10")[["time", "demand"]].tolist() == [(0, 1), (30, 2), (60, 3)]


def test_cpus_that_were_sampled_at_different_times_are_not_added_up(folder):
    (folder / "trace.csv").write_text("cpu,time,load\ncpu0,0,10\ncpu1,7,80\ncpu0,30,20\ncpu1,37,80\n")
    with pytest.raises(InputError, match="sampled at different times"):
        replay()


@pytest.mark.parametrize("bad", [150, -40, 1e9])
@pytest.mark.parametrize(("names", "arguments"), [("cpu", ["--cpus", "4"]), ("cpu0,cpu1,cpu2,cpu3", [])])
def test_a_value_that_is_no_percentage_costs_only_its_row(bad, names, arguments):
    values = PERCENT[:15, : len(names.split(","))].copy()
    values[7, 0] = bad
    save(names, values)
    assert f"left out as damaged: line 9 ({names[:4]!r} is {bad:g}," in replay(*arguments).stderr
    expected = np.where(np.arange(15) == 7, np.nan, values.mean(axis=1) / 25)
    assert_allclose(steps(*arguments)["demand"], expected, atol=1e-5)


def test_many_values_over_100_are_refused_until_an_option_tells_their_unit():
    save("cpu", np.where(np.arange(120) % 10, PERCENT[:, 0], 380))
    with pytest.raises(InputError, match=r"line 2: 'cpu' is 380, .* nor are 11 more.* --scale 1 leaves them"):
        replay("--cpus", "4")
    assert np.isnan(steps("--cpus", "4", "--scale", "1")["demand"]).sum() == 12
    assert steps("--cpus", "4", "--scale", "0.25")["demand"].max() == 3.8


@pytest.mark.parametrize(
    ("percent", "verdict", "headline", "next_step"),
    [
        (
            np.full(200, 10),
            "worth a trial",
            "Worth a trial: up to 12.0 of 16 CPUs (75%)",
            "sudo gpenergyctl trial",
        ),
        (np.full(200, 90), "little to park", "Not worth a trial: only 0.0 of 16 CPUs", "gpenergyctl doctor"),
        (np.where(np.arange(200) == 190, 100, 1), "bursty", "Try it with care", "sudo gpenergyctl trial"),
        (np.full(20, 10), "too short", "Record more first", "gpenergyctl record"),
    ],
)
def test_text_and_page_lead_with_the_recommendation(folder, percent, verdict, headline, next_step):
    save("cpu", percent)
    assert json.loads(replay("--cpus", "16", "--json").stdout)["recommendation"]["verdict"] == verdict
    text = " ".join(replay("--cpus", "16", "--report", "page.html").stdout.split())
    for output in (text, (folder / "page.html").read_text()):
        places = [
            output.index(part) for part in (headline, "Parked is not saved", next_step, "scx_lavd", "RMSE")
        ]
        assert places == sorted(places)
    assert text.startswith(headline)


@pytest.mark.parametrize(("step", "warned"), [(1, False), (600, True)])
def test_coarse_rows_bring_a_warning(folder, step, warned):
    save("cpu0,cpu1,cpu2,cpu3", PERCENT, step)
    text = " ".join(replay("--report", "page.html").stdout.split())
    for output in (text, (folder / "page.html").read_text()):
        assert ("Rows are 10 minutes apart. Such coarse rows hide bursts" in output) == warned


@pytest.mark.parametrize(
    ("watts_per_cpu", "expected"),
    [(0, "Expect no saving"), (-2, "would cost energy"), (2, "The modelled saving is 2")],
)
def test_power_samples_decide_the_recommendation(folder, watts_per_cpu, expected):
    save("cpu", np.full(400, 10))
    random = np.random.default_rng(0)
    demand, awake = random.uniform(1, 2, 60), np.tile([4, 16], 30)
    watts = 100 + 5 * demand + watts_per_cpu * awake + random.normal(0, 0.5, 60)
    np.savetxt("power.csv", np.c_[demand, awake, watts], "%g", ",", header="demand,awake,watts", comments="")
    assert expected in " ".join(replay("--cpus", "16", "--power", "power.csv").stdout.split())


@pytest.mark.parametrize("title", ["CPU Idle", '"CPU Idle",,\n', "Report\n# CPU Idle"])
@pytest.mark.parametrize("header", ["time,value\n", "time,cpu0\n", ""])
def test_values_under_a_title_that_says_idle_need_their_meaning(folder, title, header):
    title = title if header else "# CPU Idle"
    (folder / "trace.csv").write_text(f"{title}\n{header}10,95\n20,75\n30,50\n")
    with pytest.raises(InputError, match=r"title or label 'CPU Idle' may be idle .* --values idle or"):
        replay("--cpus", "1")
    assert_allclose(steps("--cpus", "1", "--values", "idle")["demand"], [0.05, 0.25, 0.5])


def test_a_column_named_busy_outweighs_its_title(folder):
    (folder / "trace.csv").write_text("A mostly idle host\ntime,busy\n10,5\n20,25\n")
    assert_allclose(steps("--cpus", "1")["demand"], [0.05, 0.25])


@pytest.mark.parametrize("names", ["cpu0,cpu1,cpu2,cpu3", "a,b,c,d"])
def test_wrapped_lines_end_without_spaces(names):
    save(names, PERCENT[:20])
    lines = replay("--cpus", "4", *["--series", "*"] * (names == "a,b,c,d")).stdout.splitlines()
    assert len(lines) > 10
    assert lines == [line.rstrip() for line in lines]
