import pytest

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
        ("45322.5451388889", "45322.5454861111"),
        ("1706706300", "1706706330"),
        ("1706706300000", "1706706330000"),
    ],
)
def test_every_spelling_of_a_time_gives_the_same_seconds(saved, first, second):
    trace = read_trace(saved(f"time,cpu\n{first},1\n{second},2\n"))
    assert (trace.times - JANUARY_31).tolist() == [47100, 47130]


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
        ("time,cpu\n1,5\n,6\n", "line 3: column 'time': the time is missing"),
        ("time,cpu\n2024-01-31,5\n2024-02-31,6\n", "line 3: '2024-02-31' is not a time"),
        ("time,cpu0,cpu1\n1,5,5 pct\n", "line 2: column 'cpu1': '5 pct' is not a number"),
        ("time\n1\n2\n", "no column of values"),
        ("Dear reader,\nhello.\n", "line 1: no rows of numbers under 'Dear reader,'. A trace is CSV"),
        ('{"hello": 1}', "line 1: JSON, but neither"),
    ],
)
def test_a_bad_trace_names_its_line_and_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(saved(text))
