"""Where a command does its fitting: in this process, in a pool of processes, or on a Dask cluster."""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.conventions import require_extra
from gpenergyd.model.errors import InputError, UserError

if TYPE_CHECKING:
    from distributed import Client

    from gpenergyd.gp.workers import AnyExecutor

CONNECT_SECONDS = 5  # a scheduler that is running answers at once

scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Fit on the Dask cluster whose scheduler is at ADDRESS, such as tcp://head-node:8786.",
)


def executor(scheduler: str | None, processes: int) -> AbstractContextManager[AnyExecutor]:
    """A client of the scheduler if there is one, else a pool of processes, or None for fewer than two."""
    if scheduler is not None:
        return _connect(scheduler)
    return _pool(processes) if processes > 1 else nullcontext()


def _start_worker() -> None:
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    # Ctrl-C reaches the whole process group, and each worker would print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The worker of a command that was killed would wait for work for ever.
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _pool(processes: int) -> Iterator[AnyExecutor]:
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

    pool = ProcessPoolExecutor(processes, initializer=_start_worker)
    try:
        pool.submit(int).result()  # Fork the workers before a progress bar starts its thread.
        yield pool
    except BrokenExecutor:
        raise UserError("a worker process was killed; is the machine out of memory?") from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _connect(address: str) -> Iterator[Client]:
    require_extra("cluster", "distributed", "--scheduler")
    from distributed import Client, KilledWorker
    from distributed.client import FutureCancelledError
    from distributed.comm.addressing import get_address_host_port

    # Dask logs a traceback for a lost connection, which is reported below in one line.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    # Checked first, because a Client that fails on its address blocks for seconds when it is collected.
    try:
        _, port = get_address_host_port(address, strict=False)
    except (ValueError, NotImplementedError):
        port = 0
    if not 0 < port < 65536:
        raise InputError(f"--scheduler {address}: not an address such as tcp://head-node:8786")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except OSError:
        raise UserError(f"no Dask scheduler answers at {address}; start one with: dask scheduler") from None
    with client:
        if not client.nthreads():  # type: ignore[no-untyped-call]
            click.echo(f"Waiting for a worker. Start one with: dask worker {address}", err=True)
        try:
            yield client
        except (KilledWorker, FutureCancelledError) as error:
            cause = (
                "the work kills its workers" if isinstance(error, KilledWorker) else "the connection was lost"
            )
            raise UserError(f"the cluster at {address} could not finish: {cause}") from None
