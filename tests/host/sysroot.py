"""Builds the /sys and /proc of a made-up machine in a folder."""

import re
import shutil
import sys
import tarfile
from pathlib import Path

from gpenergyd.host.kernel.sysfs import format_mask
from gpenergyd.model.cpus import format_cpus, parse_cpus

CPU = "sys/devices/system/cpu"
WORKQUEUES = "sys/devices/virtual/workqueue/cpumask"
_BULK = re.compile(
    r"/(cpuidle/state\d+/(?!name|disable|latency)|stats|power$|power/|hotplug|thermal_throttle|index\d/(?!shared)|scaling_(?!gov))"
)


class Sysroot:
    """Pass `.root` to the code under test."""

    def __init__(self, root):
        self.root = Path(root)
        self._fired = {}

    def write(self, name, value):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")
        return self

    def write_all(self, folder, **values):
        for name, value in values.items():
            self.write(f"{folder}/{name}", value)
        return self

    def read(self, name):
        return (self.root / name).read_text().strip()

    def add_cores(self, cores, *, package=0, node=0, cache=None, files=None):
        """Add a package of `cores`, each a list of siblings. `files` go in each CPU's folder."""
        cpus = [cpu for core in cores for cpu in core]
        for core in cores:
            for cpu in core:
                self.write_all(
                    f"{CPU}/cpu{cpu}/topology",
                    thread_siblings_list=format_cpus(core),
                    core_siblings_list=format_cpus(cpus),
                    physical_package_id=package,
                )
                self.write(f"{CPU}/cpu{cpu}/cache/index3/shared_cpu_list", format_cpus(cache or cpus))
                # As on x86, CPU 0 cannot go offline.
                self.write_all(f"{CPU}/cpu{cpu}", **({"online": 1} if cpu else {}), **(files or {}))
        for name in (f"{CPU}/online", f"{CPU}/possible", f"sys/devices/system/node/node{node}/cpulist"):
            self.write(name, format_cpus(self._cpus(name) | set(cpus)))
        return self

    def add_idle_states(self, cpus):
        for cpu in cpus:
            self.write(f"{CPU}/cpu{cpu}/power/pm_qos_resume_latency_us", 0)
            for number, (name, latency) in enumerate([("C1", 2), ("C1E", 10), ("C6", 133)]):
                self.write_all(f"{CPU}/cpu{cpu}/cpuidle/state{number}", name=name, latency=latency, disable=0)
        return self

    def limit_every_cpu(self, microseconds):
        self.write("dev/cpu_dma_latency", "")
        (self.root / "dev/cpu_dma_latency").write_bytes(microseconds.to_bytes(4, sys.byteorder))
        return self

    def take_offline(self, cpu):
        self.write(f"{CPU}/online", format_cpus(self._cpus(f"{CPU}/online") - {cpu}))
        self.write(f"{CPU}/cpu{cpu}/online", 0)
        for name in ("topology", "cache"):
            shutil.rmtree(self.root / CPU / f"cpu{cpu}" / name)
        return self

    def add_irq(self, irq, cpus, *, name="device", node=-1, hint=()):
        """Add an interrupt that may use `cpus`, given as a list such as "0-7"."""
        self.write_all(f"proc/irq/{irq}", smp_affinity_list=cpus, node=node, affinity_hint=format_mask(hint))
        return self.write(f"sys/kernel/irq/{irq}/actions", name)

    def irq_cpus(self, irq):
        return self.read(f"proc/irq/{irq}/smp_affinity_list")

    def fire(self, irq, times):
        """Count interrupts, in a /proc/stat that holds nothing else of use."""
        self._fired[irq] = self._fired.get(irq, 0) + times
        counts = [self._fired.get(number, 0) for number in range(max(self._fired) + 1)]
        return self.write(
            "proc/stat", f"cpu  0 0 0 0\nintr {sum(counts)} {' '.join(map(str, counts))}\nctxt 0"
        )

    def _cpus(self, name):
        return parse_cpus(self.read(name)) if (self.root / name).exists() else frozenset()


def build_machine(root, *, cores=4, threads=2, packages=1):
    """`cores` in each package, one NUMA node a package, and siblings numbered next to each other."""
    machine = Sysroot(root)
    for package in range(packages):
        firsts = range(package * cores * threads, (package + 1) * cores * threads, threads)
        machine.add_cores([range(first, first + threads) for first in firsts], package=package, node=package)
    everything = format_mask(range(packages * cores * threads))
    return machine.write("proc/irq/default_smp_affinity", everything).write(WORKQUEUES, everything)


def unpack_machine(data_dir, name, root):
    """Unpack a recording of a real machine, without the bulk that nothing reads."""
    with tarfile.open(data_dir / "machines" / f"{name}.tar.gz") as archive:
        archive.extractall(root, [item for item in archive if not _BULK.search(item.name)], filter="tar")
    return Path(root)
