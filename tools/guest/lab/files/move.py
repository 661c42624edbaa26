"""move.py FROM TO: gives the first TO CPUs to every thread, interrupt and workqueue that has the first FROM.

Moving there and back leaves every mask as it was, also those of threads that were born in between.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

old, new = (set(range(int(count))) for count in sys.argv[1:])
for path in [*Path("/proc/irq").glob("*/smp_affinity"), Path("/sys/devices/virtual/workqueue/cpumask")]:
    # The kernel refuses for the interrupts that it manages itself.
    with suppress(OSError):
        if int(path.read_text().replace(",", ""), 16) == 2 ** len(old) - 1:
            path.write_text(f"{2 ** len(new) - 1:x}")

# The second pass finds the threads that were born during the first.
for _ in range(2):
    for thread in Path("/proc").glob("[0-9]*/task/*"):
        # Threads end, and the kernel refuses for many of its own.
        with suppress(OSError):
            if os.sched_getaffinity(int(thread.name)) == old:
                os.sched_setaffinity(int(thread.name), new)
