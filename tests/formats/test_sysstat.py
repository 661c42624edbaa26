import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpenergyd.formats.trace import read_trace
from gpenergyd.model.errors import InputError

NEW_YEAR = 1798761600
BUSY = [[25, 60], [80, 4], [10, 100], [33, 0]]
HEADING = "CPU  %user  %iowait  %idle"
needs_sadf = pytest.mark.skipif(not shutil.which("sadf"), reason="sysstat is not installed")


def report(*lines, date="2027-01-01", host="host"):
    return "\n".join([f"Linux 6.1.0 ({host}) \t{date} \t_x86_64_\t(2 CPU)", "", *lines, ""])


def series(*clocks, **banner):
    return report(
        f"{clocks[0]}  {HEADING}", *(f"{clock}  all  10.00  0.00  90.00" for clock in clocks[1:]), **banner
    )


@pytest.mark.parametrize("locale", ["C", "de_DE", "en_IN", "en_US", "fi_FI", "fr_FR", "ko_KR"])
def test_sar_reads_alike_in_every_locale_across_midnight_and_a_restart(samples, locale):
    trace = read_trace(samples / f"sar-{locale}.txt")
    assert (trace.times - NEW_YEAR).tolist() == [-1, 0, 3, 4]
    assert (trace.names, trace.values.tolist(), trace.notes) == (("cpu0", "cpu1"), BUSY, ())


@pytest.mark.parametrize("name", ["sadf-de_DE.csv", "sadf.json", pytest.param("sa01", marks=needs_sadf)])
def test_sadf_output_and_the_binary_file_agree_with_sar(samples, name):
    trace = read_trace(samples / name)
    assert (trace.times - NEW_YEAR).tolist() == [15623, 15624, 15627, 15628]
    assert trace.values.tolist() == BUSY


def test_the_json_of_older_sadf_names_its_version(saved, samples):
    text = (samples / "sadf.json").read_text().replace('"hosts"', '"sysdata-version": 2.15, "hosts"')
    assert read_trace(saved(text)).values.tolist() == BUSY


def test_sar_without_each_cpu_is_one_series_of_a_known_machine(samples):
    trace = read_trace(samples / "sar-human-all.txt")
    assert (trace.values.tolist(), trace.cpus) == ([[42.5], [42], [55], [16.5]], 2)


@pytest.mark.parametrize(
    ("name", "time", "busy"),
    [("mpstat-ja_JP.txt", 15651, [44.2, 55.7]), ("mpstat-en_US.json", -2349, [44.21, 55.7])],
)
def test_mpstat_gives_cpus_and_not_nodes(samples, name, time, busy):
    trace = read_trace(samples / name)
    assert (trace.times.tolist(), trace.values.round(2).tolist()) == ([NEW_YEAR + time], [busy])


@pytest.mark.parametrize(
    ("clocks", "seconds"),
    [
        (["23:59:59", "00:00:00", "00:00:01"], [86400, 86401]),
        (["11:59:58 AM", "11:59:59 AM", "12:00:00 PM", "01:00:00 PM"], [43199, 43200, 46800]),
        (["12:59:58 م", "12:59:59 م", "01:00:00 م"], [46799, 46800]),
        (["02:40:00", "02:50:00", "02:00:00", "02:10:00"], [10200, 10800, 11400]),
        (["00:00:00", "00:00:01", "00:00:01", "00:00:02"], [1, 2]),
    ],
    ids=["midnight before the first row", "noon", "unknown PM", "summer time ends", "a repeated time"],
)
def test_time_runs_on(saved, clocks, seconds):
    assert (read_trace(saved(series(*clocks))).times - NEW_YEAR).tolist() == seconds


def test_of_two_readings_at_one_time_the_first_counts(saved):
    trace = read_trace(saved(series("00:00:00", "00:00:01") + "00:00:01  all  50.00  0.00  50.00\n"))
    assert (trace.values.tolist(), "repeat an earlier time" in trace.notes[0]) == ([[10]], True)


def test_daily_reports_may_be_joined_in_any_order(saved):
    days = [series("00:00:00", "00:10:00", date=date) for date in ("01/02/27", "01/01/27")]
    assert (read_trace(saved("".join(days))).times - NEW_YEAR).tolist() == [600, 87000]


def test_a_cpu_of_zeros_was_offline_and_not_busy(saved):
    rows = ["00:00:01  0  100.00  0.00  0.00", "00:00:01  1  0.00  0.00  0.00"]
    rows += ["00:00:02  0  5.00  0.00  95.00", "00:00:02  1  6.00  0.00  94.00"]
    expected = [[100, np.nan], [5, 6]]
    assert_array_equal(read_trace(saved(report(f"00:00:00  {HEADING}", *rows))).values, expected)
    table = ["# hostname;interval;timestamp;CPU;%user;%iowait;%idle"]
    table += ["host;1;179876160" + row.removeprefix("00:00:0").replace("  ", ";") for row in rows]
    assert_array_equal(read_trace(saved("\n".join(table))).values, expected)


def test_a_jobs_remark_does_not_end_a_section(saved, samples):
    text = (samples / "sar-de_DE.txt").read_text()
    text = text.replace("23:59:59          1", "23:59:59 job 7 starts\nits output\n23:59:59          1")
    assert read_trace(saved(text)).values.tolist() == BUSY


def test_a_short_row_of_an_idle_cpu_is_read(saved):
    heading = "00:00:00  CPU  %usr  %nice  %sys  %iowait  %steal  %idle"
    trace = read_trace(saved(report(heading, "00:00:01  all  0.00  0.00  0.00  0.00  100.00")))
    assert (trace.values.tolist(), trace.notes) == ([[0]], ())


def test_idle_time_far_over_100_percent_costs_its_sample(saved):
    trace = read_trace(saved(series("00:00:00", "00:00:01") + "00:00:02  all  0.00  0.40  118.30\n"))
    assert (trace.values.tolist(), trace.notes) == (
        [[10]],
        ("left out as damaged: line 5 (not a CPU and its percentages)",),
    )


def test_times_may_be_unix_seconds(saved):
    assert read_trace(saved(series(NEW_YEAR, NEW_YEAR + 1))).times.tolist() == [NEW_YEAR + 1]


def test_sadf_in_local_time_runs_on_when_summer_time_ends(saved):
    clocks = ["02:40:00 CEST", "02:50:00 CEST", "02:00:00 CET", "02:10:00 CET"]
    rows = "".join(f"host;600;2024-10-27 {clock};-1;90.00\n" for clock in clocks)
    trace = read_trace(saved("# hostname;interval;timestamp;CPU;%idle\n" + rows))
    assert np.diff(trace.times).tolist() == [600] * 3


def test_sadf_survives_a_spreadsheet(saved, samples):
    text = (samples / "sadf-de_DE.csv").read_text().replace(",", ".")
    quoted = "\r\n".join(",".join(f'"{cell}"' for cell in line.split(";")) for line in text.splitlines())
    assert read_trace(saved(quoted)).values.tolist() == BUSY


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("sar-de_DE.txt", "%idle", "%other", "no samples of CPU utilization; make them with: sar -u"),
        ("sadf-de_DE.csv", "%idle", "%idle[...]", "sadf -h"),
        ("sadf-de_DE.csv", "host;1;2027-01-01 04:20:28", "db;1;2027-01-01 04:20:28", "a file for each host"),
        ("sadf.json", '"idle": 70.00', '"idle": 70,00', "line 17: JSON is malformed"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(saved, samples, name, old, new, message):
    with pytest.raises(InputError, match=message):
        read_trace(saved((samples / name).read_text().replace(old, new)))


@pytest.mark.parametrize("separator", [";", ","], ids=["as printed", "saved by a spreadsheet"])
def test_sadf_keeps_times_apart_when_cpus_are_missing(saved, separator):
    rows = ["# hostname;interval;timestamp;CPU;%user;%iowait;%idle", "host;1;1798761601;0;10.00;1.00;89.00"]
    rows += ["host;1;1798761602;1;20.00;0.00;80.00", "host;1;1798761602;2;100.00;0.00;0.00"]
    rows += [
        f"host;1;1798761603;{cpu};{user};0.00;{idle}"
        for cpu, user, idle in [(0, 5, 95), (1, 0, 0), (2, 7, 93)]
    ]
    trace = read_trace(saved("\n".join(rows).replace(";", separator)))
    assert_array_equal(trace.values, [[10, np.nan, np.nan], [np.nan, 20, 100], [5, np.nan, 7]])


def test_reports_of_two_hosts_are_not_mixed(saved):
    with pytest.raises(InputError, match="holds both 'host' and 'db'"):
        read_trace(saved(series("00:00:00", "00:00:01") + series("00:00:00", "00:00:01", host="db")))


def test_a_binary_file_without_sadf_says_what_to_install(samples, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="install the sysstat package"):
        read_trace(samples / "sa01")


def test_a_binary_file_that_sadf_passes_over_may_be_of_a_newer_sysstat(samples, monkeypatch, tmp_path):
    (tmp_path / "sadf").symlink_to(shutil.which("true"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"newer sysstat .* Where it was written, run: sadf -d"):
        read_trace(samples / "sa01")


@needs_sadf
def test_a_damaged_binary_file_gets_sadfs_complaint(saved, samples):
    with pytest.raises(InputError, match="sadf cannot read it"):
        read_trace(saved((samples / "sa01").read_bytes()[:200]))


# The count and sum of the per-CPU readings were worked out with awk.
@pytest.mark.parametrize(
    ("name", "shape", "readings", "total", "seconds"),
    [
        ("mpstat-12h-with-job-markers.txt", (9, 32), 288, 733.33, 8),
        ("mpstat-A-centos7.txt", (5, 1), 5, 2.0, 8),
        ("mpstat-A.json", (1, 8), 8, 135.69, 0),
        ("mpstat-T.json", (1, 9), 9, 387.4, 0),
        ("sadf-d-all-sections.csv", (5, 10), 42, 911.96, 2056),
        ("sadf-d-epoch.csv", (15, 4), 60, 4946.16, 840),
        ("sar-12h-24cpu-1s.txt", (60, 24), 1440, 15988.69, 59),
        ("sar-A-48cpu-el7.txt", (36, 48), 1728, 39.93, 21000),
        ("sar-A-el5.txt", (58, 4), 232, 131.11, 34800),
        ("sar-A-fedora23.txt", (27, 1), 27, 1514.67, 1560),
        ("sar-A-fedora39.txt", (5, 24), 120, 145.96, 2400),
        ("sar-u-sysstat-test.txt", (5, 10), 42, 911.96, 2056),
        ("turbostat-8cpu.txt", (41, 8), 328, 5754.36, 200),
    ],
)
def test_public_recordings_read_right(data_dir, name, shape, readings, total, seconds):
    trace = read_trace(data_dir / "formats" / name)
    assert (trace.values.shape, np.count_nonzero(~np.isnan(trace.values))) == (shape, readings)
    assert (np.nansum(trace.values), np.ptp(trace.times)) == (pytest.approx(total, abs=0.005), seconds)


def test_sar_text_equals_its_published_conversion(data_dir):
    converted = np.loadtxt(
        data_dir / "traces/short-percore/linkedin-app-24cpu-1s.csv", delimiter=",", skiprows=1
    )
    assert_allclose(read_trace(data_dir / "formats/sar-12h-24cpu-1s.txt").values, converted[:, 1:], atol=1e-9)
