"""Prints how many CPUs it sees, five times a second, until just before it is a minute old."""

import os
import time

end = time.monotonic() + 57
while time.monotonic() < end:
    print(len(os.sched_getaffinity(0)), flush=True)
    time.sleep(0.2)
