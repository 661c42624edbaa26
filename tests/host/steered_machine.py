"""A built machine of eight CPUs whose interrupts are steered tick by tick."""

import errno
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

from gpenergyd.config import ProtectConfig
from gpenergyd.host.irq import interrupts, targets
from gpenergyd.host.irq.interrupts import Interrupts
from gpenergyd.host.kernel.sysfs import format_mask, parse_mask
from gpenergyd.host.ledger import Ledger
from gpenergyd.model.cpus import format_cpus, parse_cpus
from tests.host.sysroot import CPU, WORKQUEUES, Sysroot, build_machine

NOTHING = ProtectConfig()
ALL = parse_cpus("0-7")


class SteeredMachine(Sysroot):
    def __init__(self, root, **shape):
        super().__init__(build_machine(root, **shape).root)
        (self.root / "state").mkdir()
        self.now = 0
        self.restart()

    def restart(self):
        """Forget all but the ledger's file, as a new process does."""
        self.ledger = Ledger(self.root / "state/ledger", "boot")
        self.interrupts = Interrupts(self.root, self.ledger)

    def steer(self, active, protect=NOTHING, ticks=2):
        for _ in range(ticks):
            self.now += 1
            self.interrupts.steer(parse_cpus(active), ALL, protect, self.now)

    def withdraw(self):
        self.now += 1
        return self.interrupts.withdraw(self.now)

    def restore(self):
        self.restart()
        return self.interrupts.release()


class Kernel:
    """Answers writes as Linux does on x86, and has one housekeeping thread. tests/vm checks the real one."""

    PID = 15

    def __init__(self, machine, monkeypatch):
        self.writes, self.refusals, self.dies_after = [], {}, None
        self.effective, self.remembers_masks = {}, True
        self._machine, self._remapped, self._in_force, self._pending = machine, True, {}, {}
        self._online, self._isolated, self._thread_asked = ALL, frozenset(), ALL
        # Folders whose inode numbers rise, as sysfs makes them.
        folders = [machine.root / f"spare/{number}" for number in range(160)]
        for folder in folders:
            folder.mkdir(parents=True)
        self._folders = iter(sorted(folders, key=lambda folder: folder.stat().st_ino))
        for cpu in ALL:
            self.online(cpu)
        machine.write(f"{CPU}/present", "0-7").write("proc/2/task/2/children", self.PID)
        machine.write(f"proc/{self.PID}/comm", "rcu_preempt").write(f"{WORKQUEUES}_requested", "ff")
        self.partition("")
        monkeypatch.setattr(targets, "write_value", self._write)
        monkeypatch.setattr(os, "sched_setaffinity", self.set_affinity)
        # While a release waits, the interrupts fire.
        clock = SimpleNamespace(monotonic=lambda: machine.now, sleep=self._sleep)
        monkeypatch.setattr(interrupts, "time", clock)

    @property
    def workqueues(self):
        """Their requested mask and their effective one."""
        return self._machine.read(f"{WORKQUEUES}_requested"), self._machine.read(WORKQUEUES)

    def place(self, cpus, remapped=True):
        """Give interrupts an effective CPU. Unless they are `remapped`, they move only when they fire."""
        self._remapped = remapped
        for irq, cpu in cpus.items():
            self.effective[irq] = cpu
            self._move(irq, parse_cpus(self._machine.irq_cpus(irq)))

    def fire(self):
        while self._pending:
            self._move(*self._pending.popitem())

    def offline(self, cpu):
        self._set_online(self._online - {cpu})
        for irq, effective in self.effective.items():
            if irq in self._pending and self._pending[irq].isdisjoint(self._online):
                del self._pending[irq]
                self._machine.write(f"proc/irq/{irq}/smp_affinity_list", format_cpus(self._in_force[irq]))
            if effective == cpu:
                mask = self._pending.pop(irq, self._in_force[irq])
                self._move(irq, mask if mask & self._online else self._online)

    def online(self, cpu):
        shutil.rmtree(topology := self._machine.root / CPU / f"cpu{cpu}/topology")
        next(self._folders).rename(topology)
        self._set_online(self._online | {cpu})

    def cycle(self, cpus):
        """Take CPUs offline and bring them back. Any deep sleep does so with all but the first."""
        for switch in (self.offline, self.online):
            for cpu in cpus:
                switch(cpu)

    def partition(self, cpus):
        """Have an isolated partition on these CPUs."""
        self._isolated = parse_cpus(cpus)
        self._set_online(self._online)
        requested = parse_mask(self._machine.read(f"{WORKQUEUES}_requested"))
        self._machine.write(WORKQUEUES, format_mask(requested - self._isolated or requested))
        self._machine.write(f"{WORKQUEUES}_isolated", format_mask(self._isolated))
        self._machine.write("sys/fs/cgroup/cpuset.cpus.isolated", cpus)
        self._set_thread(self._thread_asked if self.remembers_masks else ALL)

    def set_affinity(self, _, mask):
        self._thread_asked = frozenset(mask)
        self._set_thread(self._thread_asked)

    def _set_thread(self, mask):
        allowed = (ALL if self.remembers_masks else self._online) - self._isolated
        self.thread = format_cpus(mask & allowed or allowed)
        self._machine.write(
            f"proc/{self.PID}/status", f"Name:\trcu_preempt\nCpus_allowed_list:\t{self.thread}"
        )

    def _set_online(self, cpus):
        self._online = cpus
        self._machine.write(f"{CPU}/online", format_cpus(cpus))
        self._machine.write("sys/fs/cgroup/cpuset.cpus.effective", format_cpus(cpus - self._isolated))

    def _sleep(self, seconds):
        self._machine.now += seconds
        self.fire()

    def _write(self, path, text):
        name = Path(path).parent.name
        if len(self.writes) == self.dies_after:
            raise SystemExit
        self.writes.append(name)
        offline = name.isdecimal() and parse_cpus(text).isdisjoint(self._online)
        if code := self.refusals.get(name, offline and errno.EINVAL):
            raise OSError(code, os.strerror(code))
        self._machine.write(path, text)
        if not name.isdecimal():
            self._machine.write(f"{WORKQUEUES}_requested", text)
        elif int(name) in self.effective:
            self._pending[int(name)] = parse_cpus(text)
            if self._remapped:
                self.fire()

    def _move(self, irq, mask):
        self._in_force[irq] = mask
        if self.effective[irq] not in mask & self._online:
            self.effective[irq] = min(mask & self._online)
        files = {"smp_affinity_list": format_cpus(mask), "effective_affinity_list": self.effective[irq]}
        self._machine.write_all(f"proc/irq/{irq}", **files)
