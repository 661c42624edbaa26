import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from gpenergyd.cli.analysis import progress, replay_input
from gpenergyd.cli.analysis import replay as command
from gpenergyd.model.errors import InputError
from gpenergyd.replay import stretches

ROWS = 70
NOISE = np.random.default_rng(2).uniform(0.9, 1.1, ROWS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(file, levels, step=1):
    """A column around each percentage."""
    Path(file).parent.mkdir(exist_ok=True)
    table = np.column_stack([step * np.arange(ROWS), np.outer(NOISE, list(levels.values()))])
    np.savetxt(file, table, "%g", ",", header=",".join(["time", *levels]), comments="", encoding="utf-8")
    return file


def per_cpu(count, level):
    return {f"cpu{cpu}": level for cpu in range(count)}


def replay(*arguments):
    return CliRunner().invoke(command.replay, arguments)


def hosts(*arguments):
    result = replay(*arguments, "--json")
    assert result.exception is None
    return {host["name"]: host for host in json.loads(result.stdout)["hosts"]}


def test_hosts_are_ranked_by_cpus_and_not_by_share_alike_in_text_json_and_page():
    files = save("busy.csv", per_cpu(16, 88)), save("small.csv", per_cpu(8, 2)), save("big.csv", {"cpu": 30})
    ranked = hosts(*files, "--cpus", "64")
    assert [(name, host["cpus"]) for name, host in ranked.items()] == [
        ("big.csv", 64),
        ("small.csv", 8),
        ("busy.csv", 16),
    ]
    assert ranked["small.csv"]["parked"] > ranked["big.csv"]["parked"]
    text = " ".join(replay(*files, "--cpus", "64", "--report", "page.html").stdout.split())
    rows = ".*".join(
        f"{name}.*{host['parkable_cpus']:.1f}.*{host['verdict']}" for name, host in ranked.items()
    )
    for output in (text, Path("page.html").read_text().replace("&#39;", "'")):
        advice = (
            "Worth a trial on 2 of 3 hosts.*Parked is not saved.*on 'big.csv', 'small.csv'.*gpenergyctl trial"
        )
        assert re.search(f"{advice}.*{rows}", output, re.DOTALL)


def test_each_host_scores_as_it_does_alone():
    file = save("fleet.csv", {"web": 10, "db": 40, "mail": 25})
    ranked = hosts(file, "--cpus", "16", "--cpus", "d*=32", "--threads", "2")
    assert {name: host["cpus"] for name, host in ranked.items()} == {"web": 16, "db": 32, "mail": 16}
    for name, host in ranked.items():
        alone = replay(file, "--series", name, "--cpus", str(host["cpus"]), "--threads", "2", "--json")
        assert json.loads(alone.stdout)["rules"]["gpenergyd"].items() <= host.items()


@pytest.mark.parametrize("cpus", [4, 2])
def test_series_given_as_rows_are_never_mixed_even_if_they_are_as_many_as_the_cpus(cpus):
    rows = (f"birch;{30 * row};10\ncedar;{30 * row + 7};80\n" for row in range(40))
    Path("rows.csv").write_text("Series;Time;Value\n" + "".join(rows))
    ranked = hosts("rows.csv", "--cpus", str(cpus))
    found = {name: (host["mean_demand"], host["rows"], host["step_seconds"]) for name, host in ranked.items()}
    assert found == {
        "birch": pytest.approx((0.1 * cpus, 40, 30)),
        "cedar": pytest.approx((0.8 * cpus, 40, 30)),
    }


def test_rows_of_each_hosts_cpus_tell_its_size():
    sizes = {"web": 2, "db": 4}
    rows = (f"{host},{cpu},{time},50\n" for time in range(9) for host in sizes for cpu in range(sizes[host]))
    Path("rows.csv").write_text("host,cpu,time,busy\n" + "".join(rows))
    found = {name: (host["cpus"], host["mean_demand"]) for name, host in hosts("rows.csv").items()}
    assert found == {"web": (2, 1), "db": (4, 2)}


def test_a_prometheus_answer_is_ranked_by_instance_each_at_its_own_size():
    series = [
        {"metric": {"instance": name, "cpu": str(cpu), "mode": "idle"}, "values": [[0, idle], [60, idle]]}
        for name, idle, cpus in (("a:9100", "0.9", 4), ("b:9100", "0.4", 2))
        for cpu in range(cpus)
    ]
    Path("fleet.json").write_text(json.dumps(series))
    found = {name: host["mean_demand"] for name, host in hosts("fleet.json", "--values", "idle").items()}
    assert found == pytest.approx({"a:9100": 0.4, "b:9100": 1.2})


def test_columns_as_many_as_the_cpus_say_how_to_rank_them():
    file = save("two.csv", {"left": 10, "right": 30})
    assert "--series '*'" in replay(file, "--cpus", "2").stderr
    assert hosts(file, "--cpus", "2", "--series", "*").keys() == {"left", "right"}


def test_other_measures_are_not_ranked_as_hosts():
    file = save("mixed.csv", {"web cpu": 10, "web mem": 60, "memcached cpu": 20, "memcached mem": 70})
    assert "'web mem' does not look like a host's CPU load" in str(replay(file, "--cpus", "8").exception)
    assert hosts(file, "--cpus", "8", "--series", "*cpu").keys() == {"web cpu", "memcached cpu"}


def test_names_that_collide_are_told_apart_and_a_file_named_twice_counts_once():
    files = [save(f"{host}/sa15", {"cpu": 10}) for host in ("one", "two")]
    files += [save(f"{site}.csv", {"web": 10, f"db-{site}": 20}) for site in ("east", "west")]
    assert hosts(*files, "two/../one/sa15", "--cpus", "8").keys() == {
        *("one/sa15", "two/sa15", "east.csv: web", "west.csv: web", "db-east", "db-west")
    }


def test_hosts_that_cannot_be_replayed_are_named_and_cost_no_others(monkeypatch):
    def load_trace(path, *arguments, real=replay_input.load_trace):
        if path.name == "huge.csv":
            raise MemoryError
        return real(path, *arguments)

    monkeypatch.setattr(replay_input, "load_trace", load_trace)
    Path("binary").write_bytes(b"\0\1")
    files = "binary", "gone.csv", "huge.csv", save("fleet.csv", {"web": 10, "dead": np.nan, "db": 20})
    result = replay(*files, "--cpus", "8", "--json", "--report", "page.html")
    assert (result.exception.exit_status, str(result.exception)) == (2, "4 of 6 hosts could not be replayed")
    found = json.loads(result.stdout)
    assert [host["name"] for host in found["hosts"]] == ["web", "db"]
    assert [host["name"] for host in found["failed"]] == ["binary", "dead", "gone.csv", "huge.csv"]
    for output in (result.stderr, Path("page.html").read_text()):
        assert all(name in output for name in ("binary: not UTF-8", "dead", "gone.csv: No such file"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fleet.csv", "with --cpus N"),
        ("gone.csv lost.csv", "2 of 2 hosts"),
        ("fleet.csv --cpus 8 --rhythm", "--rhythm is for one host"),
        ("fleet.csv page.html --cpus 8", "choose another name"),
    ],
)
def test_a_fleet_with_nothing_to_rank_keeps_the_earlier_page(arguments, message):
    save("fleet.csv", {"web": 10, "db": 20})
    Path("page.html").write_text("earlier")
    result = replay(*arguments.split(), "--report", "page.html")
    assert isinstance(result.exception, InputError)
    assert message in str(result.exception)
    assert (result.stdout, Path("page.html").read_text()) == ("", "earlier")


def test_notes_and_warnings_say_which_hosts_they_are_about(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    files = save("fine.csv", {"cpu": 95}), save("coarse.csv", {"cpu": 10}, step=600)
    result = replay(*files, "--cpus", "8", "--cpus", "typo*=4")
    assert "Rows are 10 minutes apart on 1 of 2 hosts" in result.stdout
    for line in ("'fine.csv': values a little outside", "no host fits --cpus typo*=4", "0 of 2 hosts"):
        assert line in result.stderr


def test_a_long_trace_is_ranked_on_a_sample_and_says_so(monkeypatch):
    monkeypatch.setattr(stretches, "_STRETCHES", 4)
    percent = np.append(np.repeat([10, 40], 1024), 60)
    np.savetxt(
        "long.csv", np.c_[np.arange(2049), percent, percent], "%g", ",", header="time,a,b", comments=""
    )
    ranked = hosts("long.csv", "--cpus", "16")["a"]
    alone = json.loads(replay("long.csv", "--cpus", "16", "--series", "a", "--json").stdout)
    assert "a sample of 1,024 rows" in ranked["notes"][0]
    assert (ranked["rows"], ranked["peak_demand"], alone["notes"]) == (2049, pytest.approx(9.6), [])
    assert ranked["parked"] == pytest.approx(alone["rules"]["gpenergyd"]["parked"], abs=0.02)


def test_a_file_name_that_is_not_utf_8_costs_nothing():
    files = save("caf\udce9.csv", {"cpu": 10}), "gon\udce9.csv"
    found = json.loads(replay(*files, "--cpus", "8", "--json", "--report", "page.html").stdout)
    assert (found["hosts"][0]["name"], found["failed"][0]["name"]) == ("caf\\udce9.csv", "gon\\udce9.csv")


def test_host_names_stay_text():
    name = "<script>\x1b[31m[bold]{{ title }}"
    result = replay(save("fleet.csv", {name: 10, "db": 20}), "--cpus", "8", "--report", "page.html")
    assert "<script>\\x1b[31m[bold]{{ title }}" in result.stdout
    assert not re.search("<script|\x1b", Path("page.html").read_text())


def as_rows(header, row, end=""):
    rows = (row.format(time=time, host=host) + "\n" for time in range(12) for host in ("web1", "web2"))
    Path("rows.csv").write_text(header + "\n" + "".join(rows) + end)
    return "rows.csv", "--cpus", "10"


def test_the_other_columns_of_a_host_are_not_ranked_as_hosts():
    arguments = as_rows("time,host,cores,util", "{time},{host},16,20")
    assert "several columns. Choose among 'web1 cores'" in str(replay(*arguments).exception)
    assert hosts(*arguments, "--series", "*util").keys() == {"web1 util", "web2 util"}


@pytest.mark.parametrize(("header", "cells"), [("mode,value", "idle,80"), ("idle", "80"), ("%idl", "80")])
def test_rows_of_idle_time_are_not_replayed_upside_down(header, cells):
    arguments = as_rows(f"time,host,{header}", "{time},{host}," + cells)
    assert "--values idle or --values busy" in str(replay(*arguments).exception)
    assert hosts(*arguments, "--values", "idle")["web1"]["mean_demand"] == pytest.approx(2)


def test_a_name_that_is_cut_is_no_host():
    arguments = as_rows("time,util,host", "{time},20,{host}", end="12,20,we")
    assert hosts(*arguments).keys() == {"web1", "web2"}
    assert "left out: 1, the first 'we'" in replay(*arguments).stderr


def test_values_of_something_else_bring_a_note():
    assert (
        "'mem_used' does not look like" in replay(*as_rows("time,host,mem_used", "{time},{host},20")).stderr
    )
