"""An operator does the same to two guests, of which one has the daemon. At every pause they are alike.

GPENERGYD_WALK_SEEDS=2,3 takes other walks. With an even seed the guests have isolated CPUs and no interrupt
remapping; with an odd one, cores go offline too.
"""

import os
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext

import pytest

from gpenergyd.model.cpus import format_cpus, parse_cpus
from tests.vm.conftest import LIVE, OFFLINING, PARKING, run_with
from tests.vm.operators import LOADS, PARTITION, SUSPEND, Operator
from tools.guest.qemu import Hardware, booted, wait_for
from tools.guest.service import Service
from tools.guest.state import KERNEL_THREADS, WORKQUEUE_MASK

SEEDS = [int(seed) for seed in os.environ.get("GPENERGYD_WALK_SEEDS", "0,1").split(",")]
CPUS, ISOLATED = range(12), "10-11"
OFFLINING_TICKS = 8
WITNESS = LOADS[-1]
"""The operator leaves it alone, so it shows whether cores are parked."""


@pytest.fixture
def twins(kernel, seed):
    """Two packages, each a NUMA node of three cores."""
    if LIVE:
        pytest.skip("it boots guests of its own")
    arguments = "" if seed % 2 else f"isolcpus={ISOLATED} nohz_full={ISOLATED} intremap=off"
    hardware = Hardware(kernel, cores=len(CPUS) // 2, packages=2, arguments=arguments)
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        managed = Service(stack.enter_context(booted(hardware)))
        installed = pool.submit(managed.guest.install)
        alone = Service(stack.enter_context(booted(hardware)))
        installed.result()
        managed.stop()
        managed.override("WatchdogSec=600")  # An emulated suspend can outlast the usual limit.
        yield Twins(managed, alone, pool)


class Twins:
    def __init__(self, managed, alone, pool):
        self.managed, self.alone, self._pool, self.history = managed, alone, pool, []
        self._kernel_threads_cut = False
        self.do(f"for name in load-apart {' '.join(LOADS)}; do cp /usr/bin/workload /var/tmp/$name; done")
        self.do(f"for name in {' '.join(LOADS)}; do systemd-run -qu $name /var/tmp/$name 2; done")
        self._witnesses = [int(each.run(f"pgrep -x {WITNESS}")) for each in (managed, alone)]
        self._first = managed.state()

    def _both(self, call):
        return list(self._pool.map(call, (self.managed, self.alone)))

    def do(self, script):
        self.history.append(script)
        if PARTITION in script and self.managed.guest.hardware.kernel == "6.1":
            # It cuts their masks to the CPUs online just now, on either guest, until the next such change.
            self._kernel_threads_cut = self.managed.online() != set(CPUS)
        if script == SUSPEND:
            self._both(lambda service: service.guest.suspend())
        results = self._both(lambda service: service.guest.attempt(script))
        assert results[0].status == results[1].status, (self.history, results)

    def whole(self):
        """The witness's mask without the daemon."""
        [mask] = self.alone.masks(self._witnesses[1])
        return mask

    def wait_parked(self, offlining):
        """Returns the witness's mask."""
        whole, enough = self.whole(), self.managed.status()["ticks"] + OFFLINING_TICKS

        def is_parked():
            status = self.managed.status()
            active = {cpu["cpu"] for cpu in status["cpus"] if cpu["state"] == "active"}
            masks = self.managed.masks(self._witnesses[0])
            # Pins and cpusets may leave nothing to take offline.
            settled = bool(self.offlined()) == offlining or (offlining and status["ticks"] > enough)
            return settled and len(masks) == 1 and min(masks) <= active and min(masks) < whole and min(masks)

        return wait_for(is_parked)

    def offlined(self):
        """The CPUs that the daemon holds offline."""
        return self.alone.online() - self.managed.online()

    @contextmanager
    def keeping_online(self, cpus, settings):
        """Nobody can name an offline CPU. Others stay offline, unless one of these has gone too."""
        run_with(self.managed, settings | {"migrator.offline_after": 1e6})
        wait_for(lambda: self.managed.status()["decisions"][-1]["offline"] == len(self.offlined()))
        if self.offlined().intersection(cpus):
            self.managed.give_back_briefly()
        yield
        run_with(self.managed, settings)

    def differences(self, disturbed):
        """`disturbed` are the CPUs that the operator has ever taken offline."""
        states = self._both(Service.state)
        online = parse_cpus(states[1]["/sys/devices/system/cpu/online"])
        ours, theirs, first = (by_name(state, online) for state in (*states, self._first))

        def is_right(key):
            if "effective" in key:  # A matter of chance at boot, and again when its CPU goes offline.
                return ours[key] == first[key] or disturbed & parse_cpus(",".join(first[key]))
            if self._kernel_threads_cut and re.fullmatch(rf"\(({KERNEL_THREADS})\)", key):
                return True
            # The kernel sets these up anew: an interrupt on resume, kcompactd whenever a CPU comes online.
            if "smp_affinity" in key or "kcompactd" in key:
                return ours[key] in (theirs[key], first[key])
            if key.endswith("requested"):  # The kernel lets only one of the two masks be right meanwhile.
                return ours[key] == theirs[key] or int(states[1][f"{WORKQUEUE_MASK}_isolated"], 16)
            return ours[key] == theirs[key]

        return {key: (ours[key], theirs[key]) for key in ours.keys() & theirs if not is_right(key)}


def by_name(state, online):
    """Threads and interrupts get other numbers at each boot."""
    named = defaultdict(set)
    for key, value in state.items():
        if thread := re.fullmatch(r"thread \d+ (.*)", key):
            # Linux 6.1 cannot be given a thread's offline CPUs, so those are compared once they are back.
            named[thread[1]].add(format_cpus(parse_cpus(value) & online))
        elif irq := re.fullmatch(r"/proc/irq/(\d+)/(.*)", key):
            named[f"{state.get(f'/sys/kernel/irq/{irq[1]}/actions')} {irq[2]}"].add(value)
        elif not key.endswith("/actions"):
            named[key].add(value)
    return named


@pytest.mark.stage(2)
@pytest.mark.parametrize("seed", SEEDS)
def test_at_every_pause_and_at_the_end_the_machine_is_as_without_the_daemon(twins, kernel, seed):
    operator, managed = Operator(seed, CPUS), twins.managed
    isolated = parse_cpus("" if seed % 2 else ISOLATED)

    def assert_alike():
        try:
            wait_for(lambda: twins.differences(operator.disturbed), lambda found: not found, timeout=30)
        except TimeoutError as error:
            journal = managed.run("journalctl -u gpenergyd -n 30 -o cat")
            raise AssertionError("\n".join([*twins.history, str(error), journal])) from None

    def container(usable):
        """From now on every service is in a cpuset, and that has the isolated CPUs too."""
        return "systemd-run -q -p AllowedCPUs=0-11 sleep infinity"

    actions, while_offline = operator.actions(pins_last=not isolated), 0
    for some in [[], [container], *zip(actions[::2], actions[1::2], strict=True)]:
        # On Linux 6.1, the return of a CPU wipes any pin that was made in its cpuset meanwhile.
        offlining = not isolated and operator.random.random() < 0.7 and operator.taskset not in some
        twins.history.append(f"# offlining: {offlining}")
        # Linux 6.12 remembers a release made just before a cpuset first hands out the isolated CPUs, which is
        # among the manual's limits. Until then, spare cores keep our own commands from causing one.
        steady = kernel == "6.12" and isolated and isolated.isdisjoint(twins.whole())
        settings = (OFFLINING if offlining else PARKING) | {"migrator.min_active": 3 if steady else 1}
        run_with(managed, settings)
        managed.ask("resume")
        # The scripts depend on the seed alone, and not on what the daemon does.
        usable = range(4 if offlining else 10)
        for action in some:
            twins.wait_parked(offlining)
            names_cpus = offlining and action in (operator.partition, operator.hotplug)
            with twins.keeping_online(usable, settings) if names_cpus else nullcontext():
                while_offline += bool(twins.offlined())
                twins.do(action(usable))
            managed.wait_ticks(2)
        assert twins.wait_parked(offlining).isdisjoint(isolated), twins.history
        managed.ask("pause")
        assert_alike()

    managed.ask("resume")
    twins.wait_parked(offlining)
    managed.stop()
    assert_alike()
    assert managed.show("NRestarts") == "0"
    assert isolated or while_offline
