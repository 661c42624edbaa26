"""What an operator may do to a machine while the daemon runs, as a seeded series of shell scripts."""

import random

LOADS = ("load-a", "load-b", "load-c", "load-d")
"""Units, each with a program of the same name."""
CPU = "/sys/devices/system/cpu"
SUSPEND = "# suspend"
PARTITION = "/sys/fs/cgroup/apart.slice/cpuset.cpus.partition"


class Operator:
    def __init__(self, seed, cpus):
        self.random, self.cpus = random.Random(seed), cpus
        self.disturbed = set()
        """The CPUs that it has ever taken offline."""
        self._offline, self._smt, self._partitions = set(), True, 0
        self._pinned = self.random.sample(LOADS[1:3], 2)
        """One of them may be in a cpuset."""
        self._kinds = self.random.sample(["isolated", "root"], 2)

    def actions(self, pins_last):
        """Every kind twice, in a random order, so that each switch is thrown both ways."""
        kinds = [self.cpuset, self.cpuset, self.partition, self.smt, self.hotplug, self.taskset] * 2
        kinds += [self.partition, self.suspend]
        self.random.shuffle(kinds)
        # A pin keeps its whole cpuset online, which would leave nothing to take offline.
        return sorted(kinds, key=lambda kind: pins_last and kind == self.taskset)

    def cpuset(self, usable):
        first = self.random.randrange(0, len(self.cpus) - 2, 2)
        cpus = f"{first}-{self.random.randrange(first + 3, len(self.cpus), 2)}"
        unit, cpus = self.random.choice(LOADS[:2]), self.random.choice([cpus, cpus, ""])
        return f"systemctl set-property --runtime {unit} AllowedCPUs={cpus}"

    def partition(self, usable):
        """Make one, then change it, then remove it."""
        self._partitions += 1
        if self._partitions == 3:
            return f"echo member >{PARTITION}; systemctl stop apart.slice"
        first, kind = self.random.choice(usable[2::2]), self._kinds.pop()
        script = "systemd-run -qG --slice apart /var/tmp/load-apart\n" if self._partitions == 1 else ""
        script += f"systemctl set-property --runtime apart.slice AllowedCPUs={first}-{first + 1}\n"
        return f"{script}echo {kind} >{PARTITION}"

    def smt(self, usable=None):
        self._smt = not self._smt
        self.disturbed |= set(self.cpus[1::2])
        return f"echo {'on' if self._smt else 'off'} >{CPU}/smt/control"

    def hotplug(self, usable):
        """The first thread of a core, which SMT does not switch."""
        cpu = min(self._offline, default=None) or self.random.choice(usable[2::2])
        self._offline ^= {cpu}
        self.disturbed.add(cpu)
        return f"echo {cpu not in self._offline:d} >{CPU}/cpu{cpu}/online"

    def taskset(self, usable):
        """To threads of two cores, which no plan would choose."""
        first, second = self.random.sample(usable[::2], 2)
        unit = self._pinned.pop()
        return f"taskset -apc {first},{second + 1} $(systemctl show -P MainPID {unit}) >/dev/null"

    def suspend(self, usable):
        self.disturbed |= set(self.cpus)  # Drivers make their interrupts anew, too.
        return SUSPEND
