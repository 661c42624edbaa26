"""The demo's load: `python -m tools.demo.load FILE COUNTS PID` keeps each CPU as busy as FILE says.

It prints its workers' process ids, and ends when FILE or process PID is gone. COUNTS is a file of a 64-bit
number for each CPU, to which a worker adds one whenever it wakes there.
"""

import ctypes
import mmap
import os
import random
import sys
import time
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

PERIOD_SECONDS = 0.01


def work(share_file: Path, counts: memoryview, demo: int) -> None:
    """Long-lived and childless, like a server's worker: the kind of process that gets re-pinned."""
    current_cpu = ctypes.CDLL(None).sched_getcpu
    with suppress(FileNotFoundError, ProcessLookupError, KeyboardInterrupt):
        while True:
            # Nothing spins on after a demo that was killed.
            os.kill(demo, 0)
            share = float(share_file.read_text())
            end = time.process_time() + share * PERIOD_SECONDS
            while time.process_time() < end:
                pass
            if share < 1:
                time.sleep((1 - share) * PERIOD_SECONDS * random.uniform(0.5, 1.5))
                counts[current_cpu()] += 1


def main(share_file: Path, counts_file: Path, demo: int) -> None:
    with counts_file.open("r+b") as file:
        counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    workers = [
        get_context("fork").Process(target=work, args=(share_file, counts, demo))
        for _ in os.sched_getaffinity(0)
    ]
    for worker in workers:
        worker.start()
    print(*(worker.pid for worker in workers), flush=True)
    with suppress(KeyboardInterrupt):
        for worker in workers:
            worker.join()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
