"""One trial of the paper's experiments, under whatever daemon is or is not running. Prints JSON.

python -m tools.bench.paper_trial none|parked|offline SECONDS BATCHES
"""

import json
import os
import random
import resource
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile

from gpenergyd.host.sensors.meters import find_meter

GZIPS_A_BATCH = 10
FILE_BYTES = 256 * 1024
COMPRESSORS = 2
COMPRESSOR_SHARE = min(0.01 * len(os.sched_getaffinity(0)), 0.2)
"""Of a CPU, each: light enough for cores to be parked even on two CPUs."""
PATIENCE_SECONDS = 60.0


def sample_text() -> bytes:
    chance = random.Random(1)
    words = [chance.randbytes(4).hex() for _ in range(2000)]
    return " ".join(chance.choices(words, k=FILE_BYTES // 8)).encode()[:FILE_BYTES]


def compress_forever(text: bytes, asker: Connection) -> None:
    """A long-lived compressor. When asked, it sends how long its jobs took since it was last asked."""
    took: list[float] = []
    while True:
        start = time.perf_counter()
        zlib.compress(text)
        took.append(time.perf_counter() - start)
        pause = median(took) * (1 / COMPRESSOR_SHARE - 1) * random.uniform(0.5, 1.5)
        if asker.poll(pause):
            asker.recv()
            asker.send(took)
            took = []


class Trial:
    def __init__(self, arm: str, text: bytes) -> None:
        self._arm = arm
        self._cpus, self._online = len(os.sched_getaffinity(0)), os.cpu_count()
        self._meter = find_meter(Path("/"))
        self._compressors: dict[int, Connection] = {}
        self.ready: list[bool] = []
        """For each measurement, whether it began in the state that the arm is named for."""
        context = get_context("fork")
        for _ in range(COMPRESSORS):
            ours, theirs = context.Pipe()
            process = context.Process(target=compress_forever, args=(text, theirs), daemon=True)
            process.start()
            self._compressors[process.pid] = ours

    def _in_state(self) -> bool:
        parked = all(len(os.sched_getaffinity(pid)) < self._cpus for pid in self._compressors)
        return {"none": True, "parked": parked, "offline": os.cpu_count() != self._online}[self._arm]

    def _settle(self) -> None:
        time.sleep(0.3)
        deadline = time.monotonic() + (PATIENCE_SECONDS if all(self.ready) else 0)
        while not self._in_state() and time.monotonic() < deadline:
            time.sleep(0.2)
        self.ready.append(self._in_state())

    def _joules(self, action: Callable[[], object]) -> float | None:
        start = time.monotonic()
        if self._meter:
            self._meter.watts(start)
        action()
        end = time.monotonic()
        watts = self._meter and self._meter.watts(end)
        return watts * (end - start) if watts else None

    def _collect(self) -> list[float]:
        for asker in self._compressors.values():
            asker.send(None)
        return [seconds for asker in self._compressors.values() for seconds in asker.recv()]

    def compressors(self, seconds: int) -> dict[str, float | None]:
        self._settle()
        self._collect()
        joules = self._joules(lambda: time.sleep(seconds))
        took = self._collect()
        return {
            "compressor_ms": 1e3 * sum(took) / len(took),
            "compressor_joules": joules and joules / len(took),
        }

    def gzip_batches(self, file: str, batches: int) -> dict[str, float | None]:
        took = []
        for _ in range(batches):
            self._settle()
            start = time.perf_counter()
            gzips = [
                subprocess.Popen(["gzip", "-c", file], stdout=subprocess.DEVNULL)
                for _ in range(GZIPS_A_BATCH)
            ]
            if {gzip.wait() for gzip in gzips} != {0}:
                sys.exit("gzip failed")
            took.append(time.perf_counter() - start)
        return {"gzip_ms": 1e3 * sum(took) / len(took)}

    def stress(self, seconds: int) -> dict[str, float | None]:
        """stress counts no work, so the CPU time that it got stands in."""
        self._settle()
        command = ["stress", "--quiet", "--cpu", str(max(1, self._cpus // 4)), "--timeout", str(seconds)]
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        joules = self._joules(lambda: subprocess.run(command, check=True))
        work = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        return {"stress_cpus": work / seconds, "stress_joules": joules and joules / work}


def main(arm: str, seconds: int, batches: int) -> None:
    text = sample_text()
    with NamedTemporaryFile() as file:
        file.write(text)
        file.flush()
        trial = Trial(arm, text)
        figures = trial.compressors(seconds) | trial.gzip_batches(file.name, batches) | trial.stress(seconds)
    print(json.dumps({"figures": figures, "ready": trial.ready}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
