"""Real processes of the test's own, on a built /sys whose CPUs are the ones that the test may really use."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpenergyd.config import load_config
from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.host.ledger import Ledger
from gpenergyd.host.machine import Host
from gpenergyd.host.restore import restore
from gpenergyd.model.cpus import NO_CPUS, format_cpus
from gpenergyd.model.plan import Plan
from tests.host.sysroot import CPU, WORKQUEUES, Sysroot, format_mask

ALL = frozenset(os.sched_getaffinity(0))
LAST = frozenset({max(ALL)})
REST = ALL - LAST
WHOLE = Plan(ALL, NO_CPUS, NO_CPUS, "")
PARKED = Plan(REST, LAST, NO_CPUS, "")
OFFLINE = Plan(REST, NO_CPUS, LAST, "")


def configured(*settings):
    """Nothing waits a minute to settle, unless the settings say so."""
    return load_config(assignments=["settle=0", *settings])


def mask(tid):
    return frozenset(os.sched_getaffinity(tid))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def close_sockets(host):
    """Left to the garbage collector, they would warn in some later test that takes warnings for errors."""
    for each in filter(None, (host.tasks.inheritance.forks, host._uevents)):
        each.close()


class Worker:
    def __init__(self, family, *arguments, under=("sh", "-c", '"$@"; true', "sh")):
        # Under a shell, because a daemon leaves its own children alone.
        script = [sys.executable, "-IS", str(Path(__file__).with_name("worker.py")), *arguments]
        pipe = subprocess.PIPE
        self._family = family
        # A host keeps its own thread, which is the test's, off parked CPUs. A worker must not inherit that.
        ours = mask(0)
        os.sched_setaffinity(0, ALL)
        self.shell = subprocess.Popen([*under, *script], stdin=pipe, stdout=pipe, start_new_session=True)
        os.sched_setaffinity(0, ours)
        self.pid = int(self.shell.stdout.readline())
        family.members |= {self.pid, self.shell.pid}

    def do(self, order):
        self.shell.stdin.write(f"{order}\n".encode())
        self.shell.stdin.flush()
        answer = int(self.shell.stdout.readline())
        if order.startswith(("spawn", "launch")):
            self._family.members.add(answer)
        return answer


class Family(Procfs):
    """A /proc that lists only the test's own processes, so that no other can be touched."""

    def __init__(self):
        super().__init__()
        self.members = set()

    def pids(self):
        return super().pids() & self.members

    def stat(self, pid, tid=None):
        if pid not in self.members:
            raise ProcessLookupError(pid)
        return super().stat(pid, tid)


class Rig:
    def __init__(self, folder):
        self.machine = Sysroot(folder / "root").add_cores([[cpu] for cpu in sorted(ALL)])
        self.machine.write(f"{CPU}/present", format_cpus(ALL)).write(WORKQUEUES, format_mask(ALL))
        self.machine.write("proc/irq/default_smp_affinity", format_mask(ALL)).add_irq(24, format_cpus(ALL))
        self.machine.write("proc/loadavg", "0.00 0.00 0.00 1/99 99")
        self.root, self.ledger_path, self.family = self.machine.root, folder / "ledger", Family()
        self._workers, self._hosts = [], []
        self.host = None
        self.sync()

    def worker(self, *arguments, **options):
        self._workers.append(Worker(self.family, *arguments, **options))
        return self._workers[-1]

    def ledger(self):
        return Ledger(self.ledger_path, "this boot")

    def start(self, *settings, tree_only=False):
        self.host = Host(self.root, self.family, self.ledger(), configured(*settings), tree_only)
        self._hosts.append(self.host)
        self.settle()
        return self.host

    def online(self):
        return frozenset(cpu for cpu in ALL if not cpu or self.machine.read(f"{CPU}/cpu{cpu}/online") != "0")

    def sync(self):
        """Do as the kernel would after a CPU's `online` file is written."""
        rows = "".join(
            f"cpu{cpu} 0 0 0 {time.monotonic_ns() // 10**7} 0 0 0 0\n" for cpu in sorted(self.online())
        )
        self.machine.write("proc/stat", f"cpu  0\n{rows}intr 0\nctxt 0\nprocesses {time.monotonic_ns()}")
        self.machine.write(f"{CPU}/online", format_cpus(self.online()))

    def settle(self):
        """Let the host finish what it has to do."""
        handlers = self.host.handlers()
        while True:
            switching = bool(self.host._hotplug.switching)
            ready = select.select(list(handlers), [], [], 1 if switching else 0)[0]
            for descriptor in ready:
                if switching:
                    self.sync()
                handlers[descriptor]()
            if self.host.due <= time.monotonic():
                self.host.work()
            elif not ready and not switching:
                return

    def follow(self, plan):
        self.host.reconcile(plan)
        self.settle()

    def tick(self):
        self.sync()
        sample = self.host.sample()
        self.host.review()
        self.settle()
        return sample

    def scan(self, thorough=False):
        self.host._start_scan(thorough)
        self.settle()

    def await_movable(self, *workers):
        table = self.host.tasks.table.in_scope
        wait_for(lambda: self.scan() or all(table[worker.pid].movable for worker in workers))

    def needs_connector(self):
        if not self.host.tasks.inheritance.forks:
            pytest.skip("the proc connector is closed to this user")

    def verdict(self, pid):
        return self.host.tasks.table.in_scope[pid].verdict

    def restore(self):
        """As `gpenergyd --restore` does after the daemon was killed."""
        problems = restore(self.root, self.family, self.ledger())
        self.sync()
        return problems

    def end(self, pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        self.family.members.discard(pid)

    def close(self):
        for host in self._hosts:
            close_sockets(host)
        os.sched_setaffinity(0, ALL)
        for pid in list(self.family.members):
            self.end(pid)
        for worker in self._workers:
            worker.shell.communicate()
