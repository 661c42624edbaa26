"""In every format, a cut or damaged row costs that row and gets a note."""

import json

import numpy as np
import pytest

from gpenergyd.formats import log
from gpenergyd.formats.damage import strays
from gpenergyd.formats.trace import read_trace
from gpenergyd.model.errors import InputError

BUSY = [[10 + second, 40 + second] for second in range(8)]


def rows(line, head=lambda second: ""):
    return "".join(
        head(second) + "".join(line(second, cpu, busy) + "\n" for cpu, busy in enumerate(row))
        for second, row in enumerate(BUSY)
    )


def sample(second):
    loads = [{"cpu": str(cpu), "idle": 100.0 - busy} for cpu, busy in enumerate(BUSY[second])]
    return {"timestamp": f"10:00:0{second}", "cpu-load": loads}


FILES = {
    "csv": "time,cpu0,cpu1\n" + "".join(f"{at},{a}.00,{b}.00\n" for at, (a, b) in enumerate(BUSY)),
    "sar": "09:59:59  CPU  %user  %idle\n"
    + rows(lambda at, cpu, busy: f"10:00:0{at}  {cpu}  {busy}.00  {100 - busy}.00"),
    "sadf": "# hostname;interval;timestamp;CPU;%user;%idle\n"
    + rows(lambda at, cpu, busy: f"h;1;2024-01-31 10:00:0{at} UTC;{cpu};{busy}.00;{100 - busy}.00"),
    "turbostat": rows(lambda _, cpu, busy: f"{cpu}\t{busy}.00", lambda _: "CPU\tBusy%\n-\t1.00\n"),
    "nmon": "AAA,progname,nmon\nCPU001,CPU 1 h,User%,Idle%\n"
    + rows(
        lambda at, cpu, busy: f"CPU00{cpu + 1},T000{at},{busy}.00,{100 - busy}.00",
        lambda at: f"ZZZZ,T000{at},10:00:0{at},31-JAN-2024\n",
    ),
    "json": json.dumps({"sysstat": {"hosts": [{"statistics": list(map(sample, range(8)))}]}}) + "\n",
}


@pytest.fixture(params=[100, 100_000], ids=["in pieces", "at once"], autouse=True)
def pieces(request, monkeypatch):
    monkeypatch.setattr(log, "_PIECE_BYTES", request.param)


def damage(trace):
    return [note for note in trace.notes if "damaged" in note or "incomplete" in note]


@pytest.mark.parametrize("kind", FILES)
def test_a_whole_file_loses_nothing_even_without_its_last_line_end(saved, kind):
    for text in (FILES[kind], FILES[kind][:-1]):
        trace = read_trace(saved(text))
        assert (trace.values.tolist(), damage(trace)) == (BUSY, [])


@pytest.mark.parametrize("kind", FILES)
def test_a_file_cut_anywhere_in_its_last_row_loses_only_that_row(saved, kind):
    for lost in range(2, 9):
        trace = read_trace(saved(FILES[kind][:-lost]))
        assert trace.values.tolist() == BUSY[:-1]
        assert damage(trace)


@pytest.mark.parametrize("cell", ["4x.0", "4 4", "1e999", "?"])
@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_cell_costs_its_row(saved, kind, cell):
    text = FILES[kind].replace("44.00", cell).replace("56.00", cell).replace("56.0", json.dumps(cell))
    text = text.replace("\t4 4", "\t")
    trace = read_trace(saved(text))
    assert trace.values.tolist() == BUSY[:4] + BUSY[5:]
    assert damage(trace)


@pytest.mark.parametrize("kind", ["sar", "sadf", "turbostat", "nmon"])
def test_an_extra_cell_does_not_shift_a_reading(saved, monkeypatch, kind):
    monkeypatch.setattr(log, "_PIECE_BYTES", 100_000)
    separator = {"sar": " ", "sadf": ";", "turbostat": "\t", "nmon": ","}[kind]
    trace = read_trace(saved(FILES[kind].replace("44.00", f"7.00{separator}44.00")))
    assert (trace.values.tolist(), bool(damage(trace))) == (BUSY[:4] + BUSY[5:], True)


@pytest.mark.parametrize("kind", ["sar", "sadf", "nmon", "json"])
def test_a_damaged_time_costs_its_row(saved, kind):
    trace = read_trace(saved(FILES[kind].replace("10:00:04", "10:70:04")))
    assert trace.values.tolist() == BUSY[:4] + BUSY[5:]
    assert "is not a time" in trace.notes[0]


@pytest.mark.parametrize(("kind", "line"), [("csv", 6), ("sar", 11), ("sadf", 11), ("turbostat", 20)])
def test_the_note_names_the_line(saved, kind, line):
    trace = read_trace(saved(FILES[kind].replace("44.00", "4x.00").replace("56.00", "5x.00")))
    assert trace.notes[0].startswith(f"left out as damaged: line {line} (")


@pytest.mark.parametrize("kind", ["sar", "sadf", "turbostat", "nmon"])
def test_a_file_that_is_mostly_damaged_is_refused_with_its_first_fault(saved, kind):
    with pytest.raises(InputError, match=r"line \d: .* does not fit its heading"):
        read_trace(saved(FILES[kind].replace(".00\n", "x.00\n")))


@pytest.mark.parametrize("kind", ["sar", "sadf", "turbostat", "nmon"])
def test_a_row_that_other_output_overwrote_is_not_an_offline_cpu(saved, kind):
    lines = ("out of memory\n" if "44.00" in line else line for line in FILES[kind].splitlines(keepends=True))
    trace = read_trace(saved("".join(lines)))
    assert trace.values.tolist() == BUSY[:4] + BUSY[5:]
    assert trace.notes[0].startswith("lines of other output are left out: 1, from line")


@pytest.mark.parametrize("row", ["{0},{0}.25%", '"{0}","{0}.25"', "{0}.25,2024-01-31 10:00:1{0}"])
def test_a_last_cell_of_any_spelling_may_be_cut(saved, row):
    text = "\n".join(["cpu,time" if ":" in row else "time,cpu", *map(row.format, range(6))])
    assert len(read_trace(saved(text)).times) == 6
    for lost in (2, 3):
        trace = read_trace(saved(text[:-lost]))
        assert (len(trace.times), len(damage(trace))) == (5, 1)


@pytest.mark.parametrize("kind", ["csv", "sar", "sadf", "turbostat", "nmon"])
def test_the_zero_bytes_that_a_crash_leaves_cost_their_row(saved, kind):
    trace = read_trace(saved(FILES[kind].replace("46.00", "\0" * 50 + "46").replace("54.00", "\0" * 50)))
    assert (trace.values.tolist(), bool(trace.notes)) == (BUSY[:6] + BUSY[7:], True)


@pytest.mark.parametrize(("kind", "wrong"), [("sar", "03:00:04"), ("sadf", "23:00:04")])
def test_one_wrong_hour_does_not_move_the_times_after_it(saved, kind, wrong):
    trace = read_trace(saved(FILES[kind].replace("10:00:04", wrong)))
    assert (np.ptp(trace.times), len(trace.times), len(damage(trace))) == (7, 7, 1)


@pytest.mark.parametrize(
    "heading", ["CPU\tBusy%", "r b swpd us sy id", "00:00:00 CPU %idle", "AAA,progname,"]
)
def test_a_log_that_has_only_begun_says_how_to_make_one(saved, heading):
    with pytest.raises(InputError, match="no samples of CPU utilization; make them with"):
        read_trace(saved(heading + "\n"))


def test_stray_quotes_do_not_swallow_the_rows_between_them(saved):
    assert read_trace(saved('time,cpu,note\n1,5,"a\n2,6,b\n3,7,"c\n')).values.tolist() == [[5], [6], [7]]


def test_a_date_that_is_cut_to_its_year_is_no_number(saved):
    assert read_trace(saved("time,cpu\n2024-01-01,5\n2024-02-01,6\n2024")).values.tolist() == [[5], [6]]


def test_a_whole_number_that_may_be_cut_is_never_taken_in_silence(saved):
    trace = read_trace(saved("time,cpu\n1,100\n2,100\n3,100\n4,1"))
    assert (trace.values.ravel().tolist(), len(damage(trace))) == ([100] * 3, 1)
    trace = read_trace(saved("time,cpu\n1,100\n2,5\n3,100\n4,1"))
    assert trace.values[-1] == 1
    assert "line 5 has no line end" in trace.notes[0]


@pytest.mark.parametrize("time", ["", "soon", "17", "17067063150"])
def test_a_row_without_a_likely_time_is_left_out(saved, time):
    text = "time,cpu\n" + "".join(f"{1706706300 + at},5\n" for at in range(30))
    trace = read_trace(saved(text.replace("1706706315", time)))
    assert (len(trace.times), np.ptp(trace.times)) == (29, 29)
    assert "line 17" in trace.notes[0]


def test_a_mistake_is_a_stray_and_a_burst_is_not():
    values = np.random.default_rng(0).uniform(5, 15, 10_000)
    values[[7, 5000]] = -9999, 1e6
    assert np.flatnonzero(strays(values)).tolist() == [7, 5000]
    values[100:120] = 1e6
    assert not strays(values).any()
