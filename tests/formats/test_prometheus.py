import json

import pytest
from numpy.testing import assert_allclose

from gpenergyd.formats.trace import read_trace
from gpenergyd.model.errors import InputError

COUNTER = {"__name__": "node_cpu_seconds_total", "cpu": "0"}


def answer(*series):
    result = [
        {"metric": labels, "values": [[10 * i, str(value)] for i, value in enumerate(values)]}
        for labels, values in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


@pytest.mark.parametrize(
    ("name", "names", "cpus", "percent"),
    [
        ("counters", ("cpu0", "cpu1"), 2, [[25, 50]] * 3),
        ("fleet-rates", ("db:9100", "web:9100"), 2, [[15, 37.5]] * 4),
        ("percent", ("db:9100", "web:9100"), None, [[20, 42.5]] * 4),
    ],
)
def test_a_real_servers_answers_read_right(samples, name, names, cpus, percent):
    trace = read_trace(samples / f"prometheus-{name}.json")
    assert (trace.names, trace.cpus, trace.times[-1]) == (names, cpus, 1798761900)
    assert_allclose(trace.values, percent)


@pytest.mark.parametrize(
    ("series", "times", "percent"),
    [
        ([({**COUNTER, "mode": "idle"}, [500, 507, 2, 11])], [10, 30], [30, 10]),
        ([({"cpu": "0", "mode": "idle"}, [500, 507, 516])], [10, 20], [30, 10]),
        ([({**COUNTER, "mode": "idle"}, [5, 9, 9, 23, 23, 41, 41])], [30, 50], [30, 10]),
        ([({"__name__": "saved", "mode": "idle"}, [500, 507, 516])], [10, 20], [30, 10]),
        ([({"cpu": "0"}, [0.3, 0.1])], [0, 10], [30, 10]),
        ([({"mode": "idle"}, [7]), ({"mode": "user"}, [2]), ({"mode": "system"}, [1])], [0], [30]),
    ],
    ids=[
        "a reboot",
        "counters without a name",
        "scrapes that repeat",
        "counters under another name",
        "busy shares",
        "modes summed over CPUs",
    ],
)
def test_usual_queries_give_busy_percent(saved, series, times, percent):
    trace = read_trace(saved(answer(*series)))
    assert trace.times.tolist() == times
    assert_allclose(trace.values[:, 0], percent)


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        ({"mode": "idle"}, [0.7, 0.9]),
        ({"mode": "idle"}, [70, 90]),
        ({"__name__": "cpu_usage_idle"}, [70, 90]),
    ],
)
def test_values_that_are_labelled_idle_are_left_open(saved, labels, values):
    trace = read_trace(saved(answer(({"cpu": "0", **labels}, values))))
    assert (trace.meaning, trace.values.ravel().tolist()) == ("idle or busy", [70, 90])


@pytest.mark.parametrize("value", ["+Inf", "1e308", "x"])
@pytest.mark.parametrize("modes", [{None: 0.3}, {"idle": 0.7, "user": 0.2, "system": 0.1}])
def test_a_point_that_is_no_number_costs_only_itself(saved, modes, value):
    series = (({"mode": mode} if mode else {}, [share, value, share]) for mode, share in modes.items())
    trace = read_trace(saved(answer(*series)))
    assert (trace.times.tolist(), trace.values.ravel().tolist()) == ([0, 20], pytest.approx([30, 30]))
    assert "point 2" in trace.notes[0]


def test_one_wild_value_does_not_turn_shares_into_percent(saved):
    assert read_trace(saved(answer(({}, [0.3] * 60 + [1e9])))).values[0] == pytest.approx(30)


def test_a_servers_warnings_are_passed_on(saved):
    text = answer(({}, [0.3])).replace('"status"', '"warnings": ["partial response"], "status"')
    assert "partial response" in read_trace(saved(text)).notes[0]


def test_counters_of_instances_may_be_scraped_at_different_times(saved):
    result = [
        {"metric": {**COUNTER, "mode": "idle", "instance": name}, "values": [[at, 50], [at + 10, 50 + idle]]}
        for name, at, idle in [("a", 0, 7), ("b", 3, 9)]
    ]
    assert_allclose(read_trace(saved(json.dumps(result))).values.diagonal(), [30, 10])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (answer(), "matched nothing"),
        (answer(({"mode": "idle"}, [70, 60])), "may sum CPUs"),
        (answer(({**COUNTER, "mode": "idle"}, [500, 500, 520, 520])), "out of time with the scrapes"),
        (answer(({"cpu": "0", "mode": "user"}, [0.5])), "mode user alone"),
        (answer(({"__name__": "http_requests_total"}, [1, 2])), "query its rate"),
        (answer((COUNTER, [1, 2]), ({"__name__": "up"}, [1, 1])), "query one metric"),
        (answer().replace("matrix", "vector"), "query_range"),
        ('{"status": "error", "errorType": "bad_data", "error": "parse error"}', "failed: 'parse error'"),
    ],
)
def test_an_answer_that_tells_no_utilization_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(saved(text))
