"""Asks a running daemon. It imports little, so that `gpenergyctl status` answers at once."""

import select
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from gpenergyd.daemon.protocol import Reply, Request, socket_address
from gpenergyd.model.errors import InputError, NotPermittedError, NotRunningError, UserError
from gpenergyd.model.status import Status
from gpenergyd.store import RUNTIME_DIR

T = TypeVar("T")
_READ_SECONDS = 15
_CHANGE_SECONDS = 300
"""A pause answers once every CPU is online again, and a large machine may have hundreds to bring back."""
_SILENT_SECONDS = 3
"""After this, a user wonders what is going on."""
_ERRORS = {kind.exit_status: kind for kind in (InputError, NotPermittedError)}


def ask(runtime_dir: Path, request: Request, kind: type[T]) -> T:
    """The daemon's answer. Raises UserError."""
    try:
        with socket.socket(socket.AF_UNIX) as connection, socket_address(runtime_dir) as address:
            connection.settimeout(_CHANGE_SECONDS if request.changes_anything else _READ_SECONDS)
            connection.connect(address)
            # Checked first, or a stopped daemon would carry the request out long after we have given up.
            _check_not_stopped(connection)
            connection.sendall(msgspec.json.encode(request) + b"\n")
            if request.changes_anything and not select.select([connection], [], [], _SILENT_SECONDS)[0]:
                print("gpenergyctl: waiting for gpenergyd to answer", file=sys.stderr)
            reply = msgspec.json.decode(connection.makefile("rb").read(), type=Reply)
        if reply.error:
            raise _ERRORS.get(reply.exit_status, UserError)(reply.error)
        return msgspec.json.decode(reply.result, type=kind)
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        other = (
            "" if runtime_dir == RUNTIME_DIR else f", or: gpenergyd --runtime-dir {runtime_dir} -- COMMAND"
        )
        raise NotRunningError(
            f"gpenergyd is not running (no socket answers in {runtime_dir}). "
            f"Start it with: sudo systemctl start gpenergyd{other}"
        ) from None
    except PermissionError:
        raise NotPermittedError(f"{runtime_dir} is another user's: run this again with sudo") from None
    except (TimeoutError, BlockingIOError, ConnectionError, msgspec.DecodeError):
        raise UserError("gpenergyd gave no proper answer. See: systemctl status gpenergyd") from None


def _check_not_stopped(connection: socket.socket) -> None:
    (pid,) = struct.unpack("i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 4))
    with suppress(OSError):  # It may be hidden from us.
        if b"\nState:\tT" in Path(f"/proc/{pid}/status").read_bytes():
            raise UserError(f"gpenergyd is stopped by a signal. Continue it with: kill -CONT {pid}")


def fetch_status(runtime_dir: Path, history: bool = False) -> Status:
    return ask(runtime_dir, Request("top" if history else "status"), Status)
