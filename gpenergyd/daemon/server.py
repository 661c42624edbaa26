"""The control socket. Nothing here waits for a client, however silent, slow or rude."""

import os
import select
import socket
import struct
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec

from gpenergyd.daemon.events import Events
from gpenergyd.daemon.protocol import SOCKET_NAME, Reply, Request, socket_address
from gpenergyd.model.errors import InputError, NotPermittedError, UserError

MAX_REQUEST_BYTES = 1024
MAX_CLIENTS = 64


class Client:
    """One connection: a request comes in, and `answer` or `refuse` ends it."""

    def __init__(
        self, connection: socket.socket, events: Events, serve: "Callable[[Client, Request], None]"
    ) -> None:
        connection.setblocking(False)
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        self.pid, self.uid, _ = struct.unpack("iII", credentials)
        self.closed = False
        self._connection, self._events, self._serve = connection, events, serve
        self._buffer = b""
        events.watch(connection.fileno(), self._read)

    def answer(self, result: object) -> None:
        self._send(Reply(msgspec.Raw(msgspec.json.encode(result))))

    def refuse(self, error: UserError) -> None:
        # A path from the command line or the disk need not be valid UTF-8.
        message = str(error).encode(errors="backslashreplace").decode()
        self._send(Reply(error=message, exit_status=error.exit_status))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._events.unwatch(self._connection.fileno())
            self._connection.close()

    def _read(self) -> None:
        try:
            chunk = self._connection.recv(MAX_REQUEST_BYTES + 1)
        except OSError:
            chunk = b""
        self._buffer += chunk
        if not chunk:
            self.close()
        elif b"\n" in chunk or len(self._buffer) > MAX_REQUEST_BYTES:
            self._events.unwatch(self._connection.fileno())
            try:
                self._serve(self, self._request())
            except UserError as error:
                self.refuse(error)

    def _request(self) -> Request:
        if len(self._buffer) > MAX_REQUEST_BYTES:
            raise InputError(f"a request may have {MAX_REQUEST_BYTES} bytes at most")
        try:
            request = msgspec.json.decode(self._buffer, type=Request)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"not a request: {error}") from None
        if request.changes_anything and self.uid not in (0, os.geteuid()):
            raise NotPermittedError(
                f"only root or the daemon's own user may do that. Try: sudo gpenergyctl {request.command}"
            )
        return request

    def _send(self, reply: Reply) -> None:
        if not self.closed:
            self._buffer = msgspec.json.encode(reply) + b"\n"
            self._events.watch(self._connection.fileno(), self._write, select.EPOLLOUT)
            self._write()

    def _write(self) -> None:
        try:
            self._buffer = self._buffer[self._connection.send(self._buffer, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            return
        except OSError:
            self._buffer = b""
        if not self._buffer:
            self.close()


class Server:
    def __init__(self, runtime_dir: Path, events: Events, serve: Callable[[Client, Request], None]) -> None:
        """`serve` answers the client, now or later, or raises UserError."""
        self._path, self._events, self._serve = runtime_dir / SOCKET_NAME, events, serve
        self._clients: list[Client] = []
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._path.unlink(missing_ok=True)
        # Anyone may connect. The mode is set at birth: a later chmod could be led along a planted link.
        umask = os.umask(0o111)
        try:
            with socket_address(runtime_dir) as address:
                self._listener.bind(address)
        finally:
            os.umask(umask)
        self._listener.listen(socket.SOMAXCONN)
        events.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._events.unwatch(self._listener.fileno())
        self._listener.close()
        for client in self._clients:
            client.close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        self._clients = [client for client in self._clients if not client.closed]
        if len(self._clients) >= MAX_CLIENTS:
            # The oldest connection of the greediest user makes room, so that nobody can lock others out.
            [(greediest, _)] = Counter(client.uid for client in self._clients).most_common(1)
            next(client for client in self._clients if client.uid == greediest).close()
        self._clients.append(Client(connection, self._events, self._serve))
