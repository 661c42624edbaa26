"""vmstat, nmon and CloudWatch."""

import json

import pytest

from gpenergyd.formats.trace import read_trace
from gpenergyd.model.errors import InputError

NINE = 1710666000
BANNER = "procs -----------memory---------- ---swap-- -----io---- -system-- ------cpu-----"
NAMES = " r  b   swpd   free   buff  cache   si   so    bi    bo   in   cs us sy id wa st"
ROW = " 1  0      0 910000  40000 700000    0    0     0     4  300  500 "
CPU = [" 1  1 98  0  0", "15  5 70 10  0", "15  5 60  0 20"]
NMON = """\
AAA,progname,nmon
AAA,cpus,2
CPU001,CPU 1 birch,User%,Sys%,Wait%,Idle%,Steal%
CPU002,CPU 2 birch,User%,Sys%,Wait%,Idle%,Steal%
CPU_ALL,CPU Total birch,User%,Sys%,Wait%,Idle%,Steal%,Busy,CPUs
BBBP,001,/proc/cpuinfo,"processor: 0"
ZZZZ,T0001,09:00:00,17-MAR-2024
CPU001,T0001,15.0,5.0,10.0,70.0,0.0
CPU002,T0001,15.0,5.0,0.0,60.0,20.0
CPU_ALL,T0001,15.0,5.0,5.0,65.0,10.0,,2
MEM,T0001,1.0,2.0,3.0,4.0,5.0,6.0
ZZZZ,T0002,09:00:10,17-MAR-2024
CPU001,T0002,100.0,0.0,0.0,0.0,0.0
CPU002,T0002,0.0,0.0,0.0,100.0,0.0
CPU_ALL,T0002,50.0,0.0,0.0,50.0,0.0,,2
"""


@pytest.mark.parametrize(
    ("heading", "row", "start"),
    [
        ("{}", "{}", 0),
        ("{}  UTC", "{} 2024-03-17 09:00:{:02}", NINE),
        ("{}", "{}\t2024-03-17 09:00:{:02} CET", NINE),
        ("2024-03-17 09:00:00 {}", "2024-03-17 09:00:{1:02} {0}", NINE),
        ("{}", "Sun Mar 17 09:00:{1:02} UTC 2024 {0}", NINE),
    ],
    ids=["plain", "-t", "-t of RHEL 6", "stamped by a script", "rows stamped by date"],
)
def test_vmstat_gives_the_machine_without_its_mean_since_boot(saved, heading, row, start):
    head = [heading.format(BANNER), heading.format(NAMES)]
    rows = [row.format(ROW + cpu, at) for at, cpu in enumerate([CPU[0], *[CPU[1]] * 20, CPU[2]])]
    trace = read_trace(saved("\n".join([*head, *rows[:21], *head, rows[21], ""])))
    assert ((trace.times - start).tolist(), trace.values.tolist()) == ([*range(1, 22)], [[20]] * 20 + [[25]])
    assert not any("damaged" in note or "other output" in note for note in trace.notes)


def test_each_of_several_short_runs_of_vmstat_loses_its_mean_since_boot(saved):
    run = "\n".join([BANNER, NAMES, ROW + CPU[0], ROW + CPU[1], ""])
    assert read_trace(saved(3 * run)).values.tolist() == [[20]] * 3


@pytest.mark.parametrize("order", [list, sorted], ids=["as written", "sorted, as nmon advises"])
def test_nmon_gives_each_cpu_from_0(saved, order):
    trace = read_trace(saved("".join(order(NMON.splitlines(keepends=True)))))
    assert (trace.names, trace.cpus, trace.notes) == (("cpu0", "cpu1"), 2, ())
    assert (trace.times.tolist(), trace.values.tolist()) == ([NINE, NINE + 10], [[20, 25], [100, 0]])


def test_joined_nmon_files_are_not_mixed(saved):
    with pytest.raises(InputError, match="several recordings"):
        read_trace(saved(NMON + NMON.replace("09:", "10:")))


LATER, EARLIER = "2024-03-17T10:05:00+01:00", "2024-03-17T09:00:00Z"


@pytest.mark.parametrize(
    "reply",
    [
        {
            "Label": "CPU",
            "Datapoints": [
                {"Timestamp": at, "Average": n, "Unit": "Percent"} for at, n in [(LATER, 7), (EARLIER, 4)]
            ],
        },
        {"MetricDataResults": [{"Id": "m", "Label": "CPU", "Timestamps": [LATER, NINE], "Values": [7, 4]}]},
    ],
    ids=["get-metric-statistics", "get-metric-data"],
)
def test_cloudwatch_points_are_put_in_order(saved, reply):
    trace = read_trace(saved(json.dumps(reply)))
    assert (trace.names, trace.times.tolist()) == (("CPU",), [NINE, NINE + 300])
    assert trace.values.tolist() == [[4], [7]]


def test_a_cloudwatch_reply_that_lacks_pages_says_so(saved):
    result = {"Id": "m", "Timestamps": [EARLIER], "Values": [4], "StatusCode": "PartialData"}
    assert "not complete" in read_trace(saved(json.dumps({"MetricDataResults": [result]}))).notes[0]


def test_each_cloudwatch_statistic_is_a_series_and_a_bad_point_is_noted(saved):
    points = [{"Timestamp": at, "Maximum": 9, "Average": 4} for at in (EARLIER, LATER, "never")]
    trace = read_trace(saved(json.dumps({"Datapoints": points})))
    assert (trace.names, trace.values.tolist()) == (("Average", "Maximum"), [[4, 9]] * 2)
    assert "damaged" in trace.notes[0]
