"""Reading and replaying a fleet on every core, with only a few files in memory at a time."""

import multiprocessing
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

import psutil

from gpenergyd.cli.analysis.cluster import executor
from gpenergyd.cli.analysis.progress import progress
from gpenergyd.cli.analysis.replay_input import Loaded, Options, read_hosts
from gpenergyd.config import Config
from gpenergyd.formats.files import MAX_BYTES
from gpenergyd.gp.workers import one_blas_thread
from gpenergyd.model.errors import UserError
from gpenergyd.replay.fleet import Failure, Replayed, Source, replay_host

Job = Source | Loaded
"""A file to read, or a host to replay."""

_WORKER_BYTES = 100 << 20  # a worker before it reads anything
_READING = 16  # bytes of memory for each byte of a file, at the peak of reading a CSV table of short cells


def _work(job: Job, options: Options, config: Config) -> Sequence[Replayed | Failure | Loaded]:
    try:
        if isinstance(job, Source):
            return read_hosts(job, options, only_file=False)
        return [replay_host(job.source, job.load, config, options.threads)]
    except Exception as error:  # noqa: BLE001 - whatever one host's file causes must not cost the others
        source = job if isinstance(job, Source) else job.source
        return [Failure(source, str(error) if isinstance(error, UserError) else f"{source.file}: {error!r}")]


def _processes(jobs: Sequence[Job]) -> int:
    """One for each core, or as many as could read the largest file at once."""
    files = [job.file for job in jobs if isinstance(job, Source)]
    largest = min(MAX_BYTES, max(map(os.path.getsize, filter(os.path.isfile, files)), default=0))
    fit = psutil.virtual_memory().available // (_WORKER_BYTES + _READING * largest)
    return max(1, min(len(os.sched_getaffinity(0)), fit if files else len(jobs)))


def replay_all(jobs: Sequence[Job], options: Options, config: Config) -> Iterator[Replayed | Failure]:
    """Every host's outcome, as it is finished. A file's hosts go before the next file."""
    waiting, processes, finished = deque(jobs), _processes(jobs), 0
    running: set[Future[Sequence[Replayed | Failure | Loaded]]] = set()
    with one_blas_thread(), executor(None, max(2, processes)) as pool, progress("Replaying", "hosts") as show:
        assert isinstance(pool, Executor)
        try:
            while waiting or running:
                # Some jobs queue, so that a worker does not wait for its next.
                while waiting and len(running) < 2 * processes - 1:
                    running.add(pool.submit(_work, waiting.popleft(), options, config))
                show(finished, finished + len(running) + len(waiting))
                done, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
                for outcome in (each for future in done for each in future.result()):
                    if isinstance(outcome, Loaded):
                        waiting.appendleft(outcome)
                    else:
                        finished += 1
                        yield outcome
        except KeyboardInterrupt:
            # The pool would wait for the hosts under way, which can take minutes.
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise
