"""Every reader that is told the stolen time agrees with the daemon."""

import json

import pytest

from gpenergyd.formats.trace import read_trace
from gpenergyd.host.sensors.counters import Counters, utilization


def sar(modes):
    names, cells = "  ".join(f"%{mode}" for mode in modes), "  ".join(f"{n}.00" for n in modes.values())
    return f"00:00:00  CPU  {names}\n00:00:01  0  {cells}\n"


def sadf(modes):
    names, cells = ";".join(f"%{mode}" for mode in modes), ";".join(f"{n}.00" for n in modes.values())
    return (
        f"# hostname;interval;timestamp;CPU;{names}\n"
        + f"h;1;1798761601;-1;{cells}\nh;1;1798761601;0;{cells}\n"
    )


def mpstat_json(modes):
    statistics = [{"timestamp": "00:00:01", "cpu-load": [{"cpu": "0", **modes}]}]
    return json.dumps({"sysstat": {"hosts": [{"statistics": statistics}]}})


def prometheus(modes):
    return json.dumps([{"metric": {"mode": mode}, "values": [[0, n / 100]]} for mode, n in modes.items()])


def prometheus_without_work(modes):
    return prometheus({mode: modes[mode] for mode in ("idle", "iowait", "steal")})


def prometheus_without_idle(modes):
    return prometheus({mode: modes[mode] for mode in modes if mode != "idle"})


def measured_by_the_daemon(root, ticks):
    (root / "proc").mkdir()
    readings = []
    for row in ([0] * 8, ticks):
        (root / "proc/stat").write_text(f"cpu\ncpu0 {' '.join(map(str, row))}\nctxt 1\nprocesses 1\n")
        readings.append(Counters(root).read())
    return 100 * utilization(*readings, [0])[0]


@pytest.mark.parametrize(
    "write", [sar, sadf, mpstat_json, prometheus, prometheus_without_work, prometheus_without_idle]
)
@pytest.mark.parametrize(
    ("user", "system", "iowait", "steal", "idle", "busy"),
    [(15, 5, 10, 20, 50, 25), (50, 10, 0, 40, 0, 100), (0, 0, 0, 100, 0, 0)],
)
def test_steal_is_neither_work_nor_room(saved, tmp_path, write, user, system, iowait, steal, idle, busy):
    modes = {"user": user, "system": system, "iowait": iowait, "steal": steal, "idle": idle}
    assert read_trace(saved(write(modes))).values.item() == pytest.approx(busy)
    assert measured_by_the_daemon(tmp_path, [user, 0, system, idle, iowait, 0, 0, steal]) == busy
