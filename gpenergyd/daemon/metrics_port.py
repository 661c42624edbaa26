"""Serving /metrics over HTTP.

prometheus_client's own server wakes twice a second, and keeps a thread for every silent client for ever.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import IPv4Address, IPv6Address
from socketserver import BaseServer
from typing import Any

MAX_CLIENTS = 8
"""One more than this ends the oldest, so that silent clients cannot keep a scraper out."""
_SILENCE_SECONDS = 10.0
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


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


def _interrupt(connection: socket.socket) -> None:
    """Wake the thread that waits on a socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class MetricsPort(BaseServer):
    """Its threads sleep until a client comes. Raises OSError if it cannot listen."""

    def __init__(self, address: IPv4Address | IPv6Address, port: int, render: Callable[[], bytes]) -> None:
        super().__init__((str(address), port), _Scrape)
        self.render = render
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        self._listener = socket.create_server((str(address), port), family=family)
        self._clients: list[socket.socket] = []
        self._closing = False
        self._thread = threading.Thread(target=self._accept, name="metrics port", daemon=True)
        self._thread.start()

    def server_close(self) -> None:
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
