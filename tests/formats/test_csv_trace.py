import numpy as np
import pytest

from gpenergyd.formats import arrays, files
from gpenergyd.formats.trace import read_trace
from gpenergyd.model.errors import InputError

JANUARY_31 = 1706659200


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-01-31T13:05:00", "2024-01-31 13:05:30"),
        ("2024-01-31T14:05:00+01:00", "2024-01-31T13:05:30Z"),
        ("31/01/2024 13:05", "31/01/2024 13:05:30"),
        ("1/31/2024 1:05:00 PM", "1/31/2024 1:05:30 PM"),
        ("31.01.2024 13:05:00", "31.01.2024 13:05:30"),
        ("31 Jan 2024 13:05:00", "31 Jan 2024 13:05:30"),
        ("Wed Jan 31 13:05:00 UTC 2024", "Wed Jan 31 13:05:30 UTC 2024"),
        ('"Jan 31, 2024 @ 13:05:00.000"', '"Jan 31, 2024 @ 13:05:30.000"'),
        ("45322.5451388889", "45322.5454861111"),
        ("1706706300", "1706706330"),
        ("1706706300000", "1706706330000"),
    ],
)
def test_every_spelling_of_a_time_gives_the_same_seconds(saved, first, second):
    trace = read_trace(saved(f"time,cpu\n{first},1\n{second},2\n"))
    assert (trace.times - JANUARY_31).tolist() == [47100, 47130]


@pytest.mark.parametrize(
    ("name", "later", "seconds"),
    [
        ("seconds", 45323, 1),
        ("time_s", 45323, 1),
        ("time", 45382, 60),
        ("date", 45323, 86400),
        ("Time (min)", 45323, 60),
        ("elapsed_hours", 45323, 3600),
    ],
)
def test_the_name_or_the_step_tells_the_unit_of_times(saved, name, later, seconds):
    assert np.ptp(read_trace(saved(f"{name},cpu\n45322,1\n{later},2\n")).times) == seconds


def test_date_and_time_may_have_a_column_each(saved):
    trace = read_trace(saved("Date,Time,cpu\n2024-01-31,23:59:59,1\n2024-02-01,00:00:00,2\n"))
    assert (trace.times - JANUARY_31).tolist() == [86399, 86400]


def test_neighbouring_days_settle_whether_the_day_comes_first(saved):
    trace = read_trace(saved("time,cpu\n01/02/2024 23:00,1\n02/02/2024 00:00,2\n"))
    assert (trace.times - JANUARY_31).tolist() == [47 * 3600, 48 * 3600]


def test_a_lone_ambiguous_date_is_not_guessed(saved):
    trace = read_trace(saved("time,cpu\n01/02/2024 00:01,1\n01/02/2024 00:02,2\n"))
    assert (trace.times.tolist(), trace.dates) == ([60, 120], False)
    assert "day or month first" in trace.notes[0]


def test_rows_and_cpus_are_put_in_order_and_exact_repeats_count_once(saved):
    trace = read_trace(saved("CPU10,cpu2,Time\n5,6,2\n3,4,1\n5,6,2\n"))
    assert (trace.names, trace.cpus) == (("cpu2", "CPU10"), 2)
    assert trace.times.tolist() == [1, 2]
    assert trace.values.tolist() == [[4, 3], [6, 5]]


def test_one_column_alone_is_a_value_a_second(saved):
    trace = read_trace(saved("10\n20\n30\n"))
    assert (trace.times.tolist(), trace.values.tolist()) == ([0, 1, 2], [[10], [20], [30]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,cpu\n1,5\n2,6\n1,7\n", "line 4: the same time as line 2"),
        ("time,cpu\n2024-02-30,5\n2024-02-31,6\n", "line 2: no time such as"),
        ("time,used\n1,900 MiB\n2,1.2 GiB\n", "line 2: column 'used': '900 MiB' has a unit"),
        ("time,rate\n1,900\n2,950\n3,1.2 K\n", "line 4: column 'rate': '1.2 K' has a unit"),
        ("time,cpu0,cpu1\n1,5,5 pct\n", "line 2: column 'cpu1': '5 pct' is not a number"),
        ("time,cpu\n45322,5\n45323,6\n", "seconds or a spreadsheet's day number; say which by naming"),
        ("time,cpu\n45322,5\n45322.25,6\n", "seconds or a spreadsheet's day number"),
        ("time\n1\n2\n", "no column of values"),
        ("Dear reader,\nhello.\n", "line 1: no rows of numbers under 'Dear reader,'. A trace is CSV"),
        ("a,b\n1,2\nf(x, y, z)\ng(x, y, z)\n", "A trace is CSV, .*nmon"),
        ("h\t1\t2024-01-31 10:00:00 UTC\tall\t%idle\t55.00\n", "sadf -h, -p or -r; run sadf -d"),
        ("10:00:00 UTC; CPU; -1; %user; 4; 7; %idle; 15; 19;\n", "sadf -h, -p or -r; run sadf -d"),
        ('{"hello": 1}', "JSON of an unknown kind. A trace is CSV, .*vmstat"),
    ],
)
def test_a_bad_trace_names_its_line_and_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(saved(text))


@pytest.mark.parametrize(
    ("first", "second", "dates"),
    [
        ("20240131", "20240201", ["2024-01-31", "2024-02-01"]),
        ("202401312300", "202402010000", ["2024-01-31T23", "2024-02-01"]),
        ("202312", "202401", ["2023-12", "2024-01"]),
        ("2023-12", "2024-01", ["2023-12", "2024-01"]),
        ("Dec 2023", "Jan 2024", ["2023-12", "2024-01"]),
        ("Dec-23", "Jan-24", ["2023-12", "2024-01"]),
        ("2023-Q4", "Q1 2024", ["2023-10", "2024-01"]),
        ("45322", "45323", ["2024-01-31", "2024-02-01"]),
    ],
)
def test_days_months_and_quarters_are_dates(saved, first, second, dates):
    trace = read_trace(saved(f"date,load\n{first},1\n{second},2\n"))
    assert (trace.times.tolist(), trace.dates) == (
        np.array(dates, "datetime64[s]").astype(int).tolist(),
        True,
    )


def test_the_firsts_of_two_years_months_are_not_days_of_january(saved):
    rows = "".join(f"01/{month:02}/{year},1\n" for year in (2022, 2023) for month in range(1, 13))
    assert np.diff(read_trace(saved("date,load\n" + rows)).times).min() == 28 * 86400


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("minutes", [60, 15])
def test_the_hour_that_summer_time_repeats_is_kept(saved, minutes, order):
    clocks = [f"0{hour}:{minute:02}" for hour in (0, 1, 2, 2, 3) for minute in range(0, 60, minutes)]
    rows = [f"2024-10-27 {clock},{at}\n" for at, clock in enumerate(clocks)]
    trace = read_trace(saved("time,load\n" + "".join(rows[::order])))
    assert (set(np.diff(trace.times)), trace.values.ravel().tolist()) == ({60 * minutes}, [*range(len(rows))])
    assert "summer time" in trace.notes[0]


def test_summer_time_ends_even_if_no_time_is_repeated_exactly(saved):
    rows = (f"2024-10-27 {clock},1\n" for clock in ("02:40:01", "02:50:02", "02:00:01", "02:10:03"))
    assert np.diff(read_trace(saved("time,load\n" + "".join(rows))).times).tolist() == [601, 599, 602]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Series;Time;Value\na;1;10\na;2;11\nb;1;80\nb;2;81\n", ("a", "b")),
        ("time,owner,load\n1,a,10\n1,b,80\n2,a,11\n2,b,81\n", ("a", "b")),
        ("time,owner,load\n1,a,10\n2,a,11\n1.5,b,80\n2.5,b,81\n", ("a", "b")),
        ("time,host,load\n1,a,10\n1.5,b,80\n2,a,11\n2.5,b,81\n", ("a", "b")),
        ("from,_time,vm,v\n9:00,9:01,a,10\n9:00,9:02,a,11\n9:00,9:01,b,80\n9:00,9:02,b,81\n", ("a", "b")),
        ("time,cpu,busy\n1,-1,80\n1,2,10\n2,-1,81\n2,2,11\n", ("cpu2", "all")),
        ("time,cpu,busy\n1,2,10\n1,10,80\n2,2,11\n2,10,81\n", ("cpu2", "cpu10")),
    ],
)
def test_series_may_be_given_as_rows(saved, text, names):
    trace = read_trace(saved(text))
    assert trace.names == names
    assert [column[~np.isnan(column)].tolist() for column in trace.values.T] == [[10, 11], [80, 81]]


def test_remarks_do_not_split_a_series(saved):
    trace = read_trace(saved("time,load,state\n1,10,ok\n2,80,high\n3,11,ok\n4,81,high\n"))
    assert (trace.names, trace.values.ravel().tolist()) == (("load",), [10, 80, 11, 81])


@pytest.mark.parametrize(("hosts", "first"), [("ab", "a cpu"), ("12", "host1 cpu")])
def test_whole_percentages_named_cpu_are_not_the_numbers_of_cpus(saved, hosts, first):
    rows = (f"{at},{host},{20 + at % 2},50\n" for at in range(4) for host in hosts)
    trace = read_trace(saved("time,host,cpu,mem\n" + "".join(rows)))
    assert (trace.names[0], trace.values[1].tolist()) == (first, [21, 50] * 2)


def test_one_row_that_repeats_a_time_among_many_costs_only_itself(saved):
    trace = read_trace(saved("time,cpu\n" + "".join(f"{at},5\n" for at in range(30)) + "29,7\n"))
    assert (trace.values.tolist(), "line 32 (the time of an earlier" in trace.notes[0]) == ([[5]] * 30, True)


def test_many_series_with_times_of_their_own_keep_every_value_within_the_limit(saved, monkeypatch):
    for module in (arrays, files):
        monkeypatch.setattr(module, "MAX_VALUES", 5000)
    random = np.random.default_rng(0)
    times = 60 * np.arange(40) + random.uniform(0, 60, (20, 1)) + random.uniform(0, 3, (20, 40))
    rows = (f"{time},h{host},{at}\n" for (host, at), time in np.ndenumerate(times))
    trace = read_trace(saved("time,host,load\n" + "".join(rows)))
    assert "shared steps" in trace.notes[0]
    for column, own in zip(trace.values.T, times, strict=True):
        assert column[~np.isnan(column)].tolist() == [*range(40)]
        assert trace.times[~np.isnan(column)] == pytest.approx(own, abs=120)
