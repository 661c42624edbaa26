"""The --scheduler option, which moves a command's fitting to a Dask cluster."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.conventions import require_extra
from gpenergyd.model.errors import InputError, UserError

if TYPE_CHECKING:
    from distributed import Client

CONNECT_SECONDS = 5

scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Fit on the Dask cluster whose scheduler is at ADDRESS, such as tcp://head-node:8786.",
)


@contextmanager
def connect(address: str | None) -> Iterator[Client | None]:
    """A client of that scheduler, or None without an address. Either serves as a model's `executor`."""
    if address is None:
        yield None
        return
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
