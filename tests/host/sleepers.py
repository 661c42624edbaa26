"""A made-up machine whose CPUs sleep, with a clock of its own."""

from collections import Counter

from gpenergyd.host.kernel.procfs import CLOCK_TICKS
from tests.host.sysroot import CPU, Sysroot

XEON = {"POLL": 0, "C1": 2, "C1E": 10, "C6": 133}
"""Exit latencies, in microseconds."""


def finish(steps):
    """What a generator returns."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


class Sleepers(Sysroot):
    """Every CPU does the same, and has used every state before."""

    def __init__(self, root, cpus=4, states=XEON):
        super().__init__(root)
        self.cpus, self._states = list(range(cpus)), states
        self.now = self._busy = 0.0
        self._usage, self._seconds = Counter(), Counter()
        self.run(100, **dict.fromkeys(states, (1, 1)))

    def clock(self):
        return self.now

    def run(self, seconds, busy=0, **ended):
        """Let time pass. `ended` gives, for each state, how many sleeps ended, and their seconds."""
        self.now += seconds
        self._busy += busy
        for name, (count, length) in ended.items():
            self._usage[name] += count
            self._seconds[name] += length
        for cpu in self.cpus:
            for number, (name, latency) in enumerate(self._states.items()):
                totals = {"usage": self._usage[name], "time": round(self._seconds[name] * 1e6)}
                self.write_all(f"{CPU}/cpu{cpu}/cpuidle/state{number}", **totals, latency=latency)
                self.write(f"{CPU}/cpu{cpu}/cpuidle/state{number}/name", name)
        times = (
            f"{round(self._busy * CLOCK_TICKS)} 0 0 {round((self.now - self._busy) * CLOCK_TICKS)} 0 0 0 0"
        )
        rows = [f"cpu  {times}", *(f"cpu{cpu} {times}" for cpu in self.cpus), "ctxt 0", "processes 0"]
        self.write("proc/stat", "\n".join(rows))

    def interrupts(self, **rows):
        """Set the counts of each row. A name such as `irq24` stands for a network card's interrupt."""
        lines = ["     " + "  ".join(f"CPU{cpu}" for cpu in self.cpus), " ERR:  7"]
        for name, counts in rows.items():
            text = "PCI-MSI  0-edge      eth0-rx" if name.startswith("irq") else "Local timer interrupts"
            lines.append(f" {name.removeprefix('irq')}: {' '.join(map(str, counts))}   {text}")
        self.write("proc/interrupts", "\n".join(lines))
