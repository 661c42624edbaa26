"""Runs inside the guest: takes the host layer through every kind of change, and kills it at seeded steps.

    python -m tests.vm.kill_points COUNT SEED PID...

The processes must be light and childless. It prints how many kills found the machine changed.
"""

import os
import random
import select
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

from gpenergyd.config import Config, MigratorConfig
from gpenergyd.daemon.runtime import ROOT, open_ledger
from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.host.machine import Host
from gpenergyd.host.restore import restore
from gpenergyd.model.cpus import NO_CPUS
from gpenergyd.model.plan import Plan
from gpenergyd.store import RUNTIME_DIR
from tests.host import tripwire
from tools.guest.state import LOOK, changes, parse_state

ALL = frozenset(range(8))
PLANS = (
    Plan(frozenset({0, 1, 2, 3}), frozenset({4, 5, 6, 7}), NO_CPUS, ""),
    Plan(frozenset({0, 1}), frozenset({2, 3, 4, 5}), frozenset({6, 7}), ""),
    Plan(ALL, NO_CPUS, NO_CPUS, ""),
    Plan(frozenset({0, 1}), frozenset({2, 3, 4, 5, 6}), frozenset({7}), ""),
)


def state():
    return parse_state(subprocess.check_output(["sh", "-ec", LOOK], text=True))


def work_until(host, condition):
    """The daemon's loop, without a Controller."""
    handlers, next_tick = host.handlers(), 0.0
    while not condition():
        if time.monotonic() >= next_tick:
            host.sample()
            host.review()
            next_tick = time.monotonic() + 0.3
        pause = max(0.0, min(host.due, next_tick) - time.monotonic())
        for descriptor in select.select(list(handlers), [], [], pause)[0]:
            handlers[descriptor]()
        if host.due <= time.monotonic():
            host.work()


def follow(host, plan, pids):
    def in_force():
        keyboard = Path("/proc/irq/1/smp_affinity_list").read_text().strip()
        return (
            host.offline == plan.offline
            and all(os.sched_getaffinity(pid) == plan.active for pid in pids)
            and keyboard == f"0-{max(plan.active)}"
        )

    host.reconcile(plan)
    work_until(host, in_force)


def live_and_die(host, pids, step):
    """In a child, follow the plans and then give everything back. Returns its steps, or None if killed."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            steps = tripwire.arm(step)
            for plan in PLANS:
                follow(host, plan, pids)
            assert host.release() == []
            os.write(writer, b"%d" % next(steps))
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        taken = pipe.read()
    return None if os.waitpid(child, 0)[1] == signal.SIGKILL else int(taken)


def main(count, seed, *pids):
    ledger = open_ledger(RUNTIME_DIR)
    host = Host(ROOT, Procfs(), ledger, Config(migrator=MigratorConfig(settle=0)), tree_only=False)
    # Each child starts from a host that already knows the processes, and has changed nothing.
    follow(host, PLANS[0], pids)
    follow(host, PLANS[2], pids)
    work_until(host, lambda: host.is_whole and not ledger)
    before, steps, seeded = state(), live_and_die(host, pids, -1), random.Random(seed)
    killed = changed = 0
    while killed < count:
        step = seeded.randrange(steps)
        killed += live_and_die(host, pids, step) is None
        changed += bool(changes(before, state()))
        assert restore(ROOT, Procfs(), open_ledger(RUNTIME_DIR)) == [], step
        assert not (left := changes(before, state())), (step, left)
    print(changed)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
