import numpy as np
import pytest

from gpenergyd.formats.trace import read_trace
from gpenergyd.formats.turbostat import TurbostatLog

PREAMBLE = "turbostat version 2022.10.04\n8 * 100.0 = 800.0 MHz max efficiency frequency\n"
LOG = """\
Core\tCPU\tBusy%\tBzy_MHz\tPkgWatt
-\t-\t15.00\t1500\t5.63
0\t1\t20.00\t1500\t5.63
0\t0\t10.00\t1500
Core\tCPU\tBusy%\tBzy_MHz\tPkgWatt
-\t-\t35.00\t1500\t7.25
0\t1\t40.00\t1500\t7.25
0\t0\t30.00\t1500
"""


@pytest.mark.parametrize("text", [LOG, PREAMBLE + LOG, LOG.replace("\t", "    ").replace("Busy%", "%Busy")])
def test_a_log_gives_each_cpu_and_the_watts(saved, text):
    trace, summary = read_trace(saved(text)), TurbostatLog(text.encode()).summary
    assert (trace.values.tolist(), trace.times.tolist()) == ([[10, 20], [30, 40]], [0, 5])
    assert "5 s a row is assumed" in trace.notes[0]
    columns = dict(zip(summary.names, summary.values.T.tolist(), strict=True))
    assert (columns["Busy%"], columns["PkgWatt"]) == ([15, 35], [5.63, 7.25])


def test_times_come_from_a_collectors_prefix(saved):
    lines = (f"{1700000000500 + 3000 * (i // 4)}: {line}\n" for i, line in enumerate(LOG.splitlines()))
    assert read_trace(saved("".join(lines))).times.tolist() == [1700000000.5, 1700000003.5]


def test_a_summary_log_is_one_series_with_its_own_times(saved):
    text = "Time_Of_Day_Seconds\tBusy%\tPkgWatt\n1700000000.25\t1.50\t5.0\n1700000001.25\t2.50\t6.0\n"
    trace = read_trace(saved(text))
    assert (trace.values.tolist(), trace.cpus) == ([[1.5], [2.5]], None)
    assert trace.times.tolist() == [1700000000.25, 1700000001.25]


def test_a_summary_that_lost_a_cell_is_not_read_from_the_wrong_column(saved):
    trace = read_trace(saved("Avg_MHz\tBusy%\tPkgWatt\n50\t1.50\t5.0\n2.50\t6.0\n70\t3.50\t7.0\n"))
    assert (trace.values.tolist(), "line 3" in trace.notes[0]) == ([[1.5], [3.5]], True)


def test_cpus_without_a_number_are_not_taken_for_summaries(saved):
    text = "Busy%\tPkgWatt\n15.00\t5.0\n10.00\t5.0\n20.00\nBusy%\tPkgWatt\n35.00\t6.0\n30.00\t6.0\n40.00\n"
    assert read_trace(saved(text)).values.tolist() == [[15], [35]]


def test_a_log_cut_in_mid_line_loses_only_its_last_sample(saved):
    assert read_trace(saved(LOG[: LOG.index("30.00") + 1])).values.tolist() == [[10, 20]]


def test_a_message_among_the_rows_does_not_begin_a_sample(saved):
    text = LOG.replace("0\t0\t10.00", "turbostat: cpu0 jitter 1024\n1.004 sec\n0\t0\t10.00")
    assert read_trace(saved(text)).values.tolist() == [[10, 20], [30, 40]]


@pytest.mark.parametrize("clock", [False, True], ids=["without times", "with times"])
@pytest.mark.parametrize(
    ("above", "last", "every"),
    [("# turbostat --Summary --show Busy%\n", "Bzy_MHz", 60), ("", "GFXWattRAMWatt", 60), ("", "Pkg_J", 20)],
)
def test_every_row_of_a_summary_log_is_a_sample(saved, above, last, every, clock):
    busy = np.random.default_rng(0).uniform(40, 60, 60).round(2).tolist()
    heading = "Time_Of_Day_Seconds\t" * clock + f"Busy%\t{last}\n"
    rows = (
        heading * (at % every == 0) + f"{1700000000 + 5 * at}\t" * clock + f"{percent}\t1.00\t2.00\n"
        for at, percent in enumerate(busy)
    )
    assert read_trace(saved(above + "".join(rows))).values.ravel().tolist() == busy


@pytest.mark.parametrize("row", ["0\t0\t7\t30.00\t1500", "0\t0\t55"], ids=["gained", "lost"])
def test_a_cpus_row_that_gained_or_lost_a_cell_costs_its_sample(saved, row):
    trace = read_trace(saved(LOG.replace("0\t0\t30.00\t1500", row) + LOG))
    assert (trace.values.tolist(), "line 8" in trace.notes[0]) == ([[10, 20], [10, 20], [30, 40]], True)
