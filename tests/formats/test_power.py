import pytest

from gpenergyd.formats.power import read_power
from gpenergyd.model.errors import InputError

SAVINGS = """{"version":1,"data":{"meter":"rapl","by_meter":{"rapl":{"cpus":4,"readings":[[1,2,30]]}}}}"""


def test_a_damaged_sample_is_left_out_with_a_note(tmp_path):
    (tmp_path / "power").write_text("Busy%,PkgWatt\n5,10\n500,10\n25,30\n")
    samples = read_power(tmp_path / "power", 8, (notes := []).append)
    assert samples.demand == pytest.approx([0.4, float("nan"), 2], nan_ok=True)
    assert "line 3 (Busy% of 500 is above 101)" in notes[0]


def test_the_daemons_samples_are_those_of_the_present_conditions(tmp_path):
    held = '"conditions":"C1","by_meter":{"rapl, C1":{"cpus":4,"readings":[[1,2,45]]},'
    assert read(tmp_path, SAVINGS.replace('"by_meter":{', held)).watts == [45]


def read(tmp_path, text):
    (tmp_path / "power").write_text(text)
    return read_power(tmp_path / "power", cpus=8)


@pytest.mark.parametrize(
    ("text", "residency"),
    [
        ("CPU\tBusy%\tCPU%c1\tPkgWatt\n-\t25\t25\t30\n0\t50\t50\t30\n1\t0\t0\n", True),
        ("time_s,Busy%,CPU%c1,C1%,PkgWatt\n0,25,25,9,30\n", True),
        ("time_s,Busy%,C1%,C1E%,C10%,PkgWatt,WallWatt\n0,25,20,5,50,11,30\n", True),
        ("Demand;Awake;Watts\r\n2,0;4;30\r\n", False),
        (SAVINGS, False),
    ],
)
def test_each_source_gives_the_same_sample(tmp_path, text, residency):
    samples = read(tmp_path, text)
    assert (samples.demand, samples.awake, samples.watts, samples.residency) == ([2], [4], [30], residency)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time_s,Busy%\n0,1\n", "run turbostat as root"),
        ("a,b\n0,1\n", "expected turbostat's columns"),
        ("Busy%,PkgWatt\n500,10\n", "line 2: Busy% of 500 is above"),
        ("system,cores,watts\namd,1,300\narm,1,90\n", "2 machines"),
        ('{"version":1,"data":{}}', "no meter samples"),
    ],
)
def test_unusable_files_name_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)
