import csv

import pytest

from gpenergyd.host.kernel import topology as discovery
from gpenergyd.host.kernel.sysfs import format_mask, parse_mask
from gpenergyd.host.kernel.topology import read_cpus, read_topology
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.errors import InputError
from tests.host.sysroot import CPU, Sysroot, build_machine, unpack_machine

HYBRIDS = {
    "intel-hybrid-i7-1370p": "12-19",
    "partial-intel-alderlake": "8-15",
    "arm-biglittle-a510-a710-a715-x3": "0-2",
    "arm-nvidia-gb10": "0-4,10-14",
}


def groups(topology, kind):
    return len({getattr(core, kind) for core in topology.cores})


def efficiency_cpus(topology):
    return format_cpus(cpu for core in topology.cores if core.efficiency for cpu in core.cpus)


def with_speeds(root, name, speeds):
    machine = build_machine(root, cores=len(speeds), threads=1)
    for cpu, speed in enumerate(speeds):
        machine.write(f"{CPU}/cpu{cpu}/{name}", speed)
    return machine


def test_recorded_machines_read_as_lscpu_reads_them(data_dir, tmp_path):
    with (data_dir / "machines/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    for row in rows:
        name = row["machine"]
        topology = read_topology(unpack_machine(data_dir, name, tmp_path / name))
        # This recording lacks the node of one package.
        nodes = 2 if name == "xeon-e5-2680v3-cpu0-offline" else int(row["numa_nodes"]) or 1
        assert format_cpus(topology.cpus) == row["online"], name
        assert len(topology.cores) == int(row["cores"]), name
        assert groups(topology, "package") == int(row["packages"]), name
        assert groups(topology, "node") == nodes, name
        assert groups(topology, "cache_group") == (int(row["llc_groups"]) or int(row["packages"])), name
        assert efficiency_cpus(topology) == HYBRIDS.get(name, ""), name


def test_siblings_packages_and_nodes(tmp_path):
    topology = read_topology(build_machine(tmp_path, cores=2, packages=2).root)
    assert [(core.cpus, core.package, core.node, core.removable) for core in topology.cores] == [
        ((0, 1), 0, 0, False),
        ((2, 3), 0, 0, True),
        ((4, 5), 1, 1, True),
        ((6, 7), 1, 1, True),
    ]
    assert groups(topology, "cache_group") == 2


def test_cpus_0_2_and_5_with_cpufreq_missing_or_unreadable(tmp_path):
    machine = Sysroot(tmp_path).add_cores([[0], [2], [5]])
    machine.write(f"{CPU}/cpu0/cpufreq/cpuinfo_max_freq", 3_000_000)
    (tmp_path / CPU / "cpu2/cpufreq/cpuinfo_max_freq").mkdir(parents=True)
    topology = read_topology(tmp_path)
    assert topology.cpus == (0, 2, 5)
    assert {(core.capacity, core.efficiency) for core in topology.cores} == {(1.0, False)}


def test_unnumbered_packages_are_told_apart_by_their_cpus(tmp_path):
    Sysroot(tmp_path).add_cores([[0], [1]], package=-1).add_cores([[2], [3]], package=-1)
    assert [core.package for core in read_topology(tmp_path).cores] == [0, 0, 2, 2]


def test_clusters_that_share_a_cache_are_one_package(tmp_path):
    machine = Sysroot(tmp_path).add_cores([[0], [1]], cache=range(4))
    machine.add_cores([[2], [3]], package=1, cache=range(4))
    assert groups(read_topology(tmp_path), "package") == 1


def test_cpuinfo_stands_in_for_missing_topology(tmp_path):
    places = [(0, 0), (1, 0), (0, 0), (1, 0)]
    blocks = (f"processor\t: {n}\nphysical id\t: {p}\ncore id\t\t: {c}\n" for n, (p, c) in enumerate(places))
    Sysroot(tmp_path).write(f"{CPU}/online", "0-3").write("proc/cpuinfo", "\n".join(blocks))
    assert [(core.cpus, core.package) for core in read_topology(tmp_path).cores] == [((0, 2), 0), ((1, 3), 1)]


@pytest.mark.parametrize(
    ("name", "speeds", "efficient"),
    [
        ("cpufreq/cpuinfo_max_freq", [5200, 5000, 5000, 5200], ""),
        ("cpufreq/cpuinfo_max_freq", [3500, 3500, 4000, 3500], ""),
        ("acpi_cppc/highest_perf", [236, 221, 206, 196, 181, 166], ""),
        ("cpufreq/cpuinfo_max_freq", [5200, 5000, 3900, 3900], "2-3"),
        ("acpi_cppc/highest_perf", [208, 125, 196, 125], "1,3"),
        ("cpu_capacity", [280, 280, 855, 1024], "0-1"),
    ],
)
def test_only_a_wide_gap_in_speed_makes_efficiency_cores(tmp_path, name, speeds, efficient):
    topology = read_topology(with_speeds(tmp_path, name, speeds).root)
    assert efficiency_cpus(topology) == efficient
    for core, speed in zip(topology.cores, speeds, strict=True):
        if core.efficiency:
            assert core.capacity == pytest.approx(speed / max(speeds))
        elif name != "cpu_capacity":
            assert core.capacity == 1


def test_intel_names_its_efficiency_cores_however_fast_they_are(tmp_path):
    machine = with_speeds(tmp_path, "cpufreq/cpuinfo_max_freq", [5400, 5400, 4600, 4600])
    machine.write("sys/devices/cpu_atom/cpus", "2-3")
    assert efficiency_cpus(read_topology(tmp_path)) == "2-3"


@pytest.mark.parametrize("after_reads", range(1, 17, 3))
def test_cpu_going_offline_during_discovery_is_left_out(tmp_path, monkeypatch, after_reads):
    machine, read_value, reads = build_machine(tmp_path), discovery.read_value, []

    def read_and_unplug(path):
        reads.append(path)
        if len(reads) == after_reads:
            machine.take_offline(4)
        return read_value(path)

    monkeypatch.setattr(discovery, "read_value", read_and_unplug)
    assert [core.cpus for core in read_topology(tmp_path).cores] == [(0, 1), (2, 3), (5,), (6, 7)]


@pytest.mark.parametrize("text", ["", "(null)", "\0"])
def test_kernels_spellings_of_no_cpus(tmp_path, text):
    Sysroot(tmp_path).write(f"{CPU}/nohz_full", text)
    assert read_cpus(tmp_path, "nohz_full") == read_cpus(tmp_path, "isolated") == frozenset()


def test_folder_that_is_no_machine_is_refused(tmp_path):
    with pytest.raises(InputError, match="no online CPU"):
        read_topology(tmp_path)
    Sysroot(tmp_path).write(f"{CPU}/online", "many")
    with pytest.raises(InputError, match=r"cpu/online: 'many'"):
        read_topology(tmp_path)


def test_masks_have_a_comma_every_32_cpus():
    assert format_mask({0, 33}) == "02,00000001"
    assert parse_mask("00000002,00000001") == {0, 33}
