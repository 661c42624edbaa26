"""Serving /metrics over HTTP.

prometheus_client's own server wakes twice a second, and keeps a thread for every silent client for ever.
"""

import errno
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from socketserver import BaseServer
from typing import Any

from gpenergyd.model.errors import InputError, UserError

MAX_CLIENTS = 8
"""One more than this ends the oldest, so that silent clients cannot keep a scraper out."""
_SILENCE_SECONDS = 10.0
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UNIT_REMEDY = (
    "The unit has no network. Run `systemctl edit gpenergyd`, add [Service], "
    "RestrictAddressFamilies=AF_INET AF_INET6 and IPAddressAllow=localhost (for a remote scraper also its "
    "address), then restart"
)


class _Scrape(BaseHTTPRequestHandler):
    timeout = _SILENCE_SECONDS
    server: "MetricsPort"

    def do_GET(self) -> None:
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, explain="The metrics are at /metrics")
            return
        body = self.server.render()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The journal has a line a decision, and none a scrape."""


def _listen(address: str, port: int) -> socket.socket:
    try:
        # Looking a name up could hold the loop for as long as the resolver likes.
        host = ip_address("127.0.0.1" if address == "localhost" else address)
        family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
        return socket.create_server((str(host), port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        remedy = (
            _UNIT_REMEDY if error.errno == errno.EAFNOSUPPORT else "Change metrics.port or metrics.address"
        )
        # At boot the address may not be assigned yet, and systemd never restarts us after an InputError.
        kind = UserError if error.errno in (errno.EADDRNOTAVAIL, errno.EADDRINUSE) else InputError
        raise kind(f"metrics.port: cannot listen on {address} port {port}: {cause}. {remedy}") from None


def _interrupt(connection: socket.socket) -> None:
    """Wake the thread that waits on a socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class MetricsPort(BaseServer):
    """Its threads sleep until a client comes. Raises UserError if it cannot listen."""

    def __init__(self, address: str, port: int, render: Callable[[], bytes]) -> None:
        super().__init__((address, port), _Scrape)
        self.render = render
        self._listener = _listen(address, port)
        self._clients: list[socket.socket] = []
        self._closing = False
        self._thread = threading.Thread(target=self._accept, name="metrics port", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        _interrupt(self._listener)
        self._thread.join()
        self._listener.close()
        for client in self._clients:
            _interrupt(client)

    def _accept(self) -> None:
        while not self._closing:
            try:
                client, peer = self._listener.accept()
            except OSError:
                # Closing, or out of descriptors, which must not make this spin.
                time.sleep(0 if self._closing else 1)
                continue
            self._clients = [*(other for other in self._clients if other.fileno() >= 0), client]
            if len(self._clients) > MAX_CLIENTS:
                _interrupt(self._clients.pop(0))
            threading.Thread(target=self._serve, args=(client, peer), name="scrape", daemon=True).start()

    def _serve(self, client: socket.socket, peer: tuple[str, int]) -> None:
        with client, suppress(OSError):
            self.finish_request(client, peer)
