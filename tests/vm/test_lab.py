"""The main job, on real services and with default settings. It comes late, since its modules stay loaded."""

import pytest

from tools.guest.lab import runner
from tools.guest.lab.lab import Lab
from tools.guest.lab.mix import Mix
from tools.guest.lab.scenario import ALONE, Options
from tools.guest.lab.services import SERVER_MIX
from tools.guest.qemu import CPUS, wait_for

pytestmark = [pytest.mark.one_kernel("6.12"), pytest.mark.stage(8)]
# Debian's units, one of which has forked to save, and a program behind a start script.
NAMES = ("php", "nginx", "redis", "memcached", "node")
UNITS = ("php8.2-fpm", "nginx", "redis-server", "memcached", "mix-node")


def test_services_are_repinned_and_spare_cores_fall_quiet(stopped):
    lab, mix = Lab(stopped.guest), Mix("mix", tuple(each for each in SERVER_MIX if each.name in NAMES))
    stopped.start()
    assert "no meter" in stopped.run("gpenergyctl savings")
    lab.equip()
    wait_for(lambda: stopped.run("gpenergyctl savings"), lambda text: "meter: RAPL" in text)
    stopped.stop()
    try:
        runner.start(lab, [mix])
        lab.freeze(mix.name, False)
        options = Options(seconds=5, settle=1)
        alone = mix.baselines(lab, options)[ALONE]
        lab.wait_until_mature(mix.name)
        mix.set_load(lab)
        with lab.daemon(mix.name):
            # Another guest shares the host, so the daemon may rightly give cores back now and then.
            beside = wait_for(
                lambda: mix.measure(lab, options.settle, options.seconds),
                lambda seen: seen.time_parked == 1 and quietest(seen) < quietest(alone) / 4,
            )
            mix.set_load(lab)
            wait_for(lambda: wide_units(lab), lambda units: not units)
    finally:
        lab.freeze(mix.name, False)
        lab.run("systemctl stop mix.slice")
    assert not any(latency.failures for latency in beside.latencies.values())


def quietest(measurement):
    return min(core.wakeups for core in measurement.cores)


def wide_units(lab):
    """Those in which no process is re-pinned. A master that never wakes may stay wide beside its workers."""
    members = {unit: lab.run(f"cat /sys/fs/cgroup/mix.slice/{unit}.service/cgroup.procs") for unit in UNITS}
    return [unit for unit, pids in members.items() if lab.service.masks(*pids.split()) == {CPUS}]
