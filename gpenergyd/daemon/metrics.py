"""Publishing the status to Prometheus. A tick only hands over a reference; threads do the rest.

An outlet that fails never stops the daemon: it says why, and is tried again.
"""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from socketserver import BaseServer

from gpenergyd.config import MetricsConfig
from gpenergyd.model.history import Counters
from gpenergyd.model.status import Status
from gpenergyd.store import write_atomically

TEXTFILE_NAME = "gpenergyd.prom"
TEXTFILE_SECONDS = 15.0
"""Between writes: Prometheus's usual scrape interval."""
_CLOSE_SECONDS = 2.0
"""How long a stalled disk may hold up a reload or a stop."""
_EDIT_UNIT = "run `systemctl edit gpenergyd`, add [Service] and {}, then restart"

log = logging.getLogger(__name__)


class Metrics:
    """The outlets that the settings switch on, which by default is none. They open at the first `publish`."""

    def __init__(self, config: MetricsConfig) -> None:
        self._config = config
        self._latest: tuple[Status, Counters, float]
        self._outlets: list[_Textfile | _Port] = []

    @property
    def on(self) -> bool:
        return bool(self._config.textfile_dir or self._config.port)

    @property
    def troubles(self) -> tuple[str, ...] | None:
        """Why outlets are down, as clauses. None until each has been tried."""
        if self.on and not (self._outlets and all(outlet.tried for outlet in self._outlets)):
            return None
        return tuple(outlet.trouble for outlet in self._outlets if outlet.trouble)

    def publish(self, status: Status, counters: Counters) -> None:
        self._latest = status, counters, time.time()
        if not self._outlets:
            self._open()
        for outlet in self._outlets:
            outlet.tick()

    def reconfigure(self, config: MetricsConfig) -> None:
        """What is down is tried afresh, since a reload often follows its repair."""
        if config != self._config or self.troubles:
            self.close()
            self._config = config

    def close(self) -> None:
        while self._outlets:
            self._outlets.pop().close()

    def _open(self) -> None:
        # This import costs megabytes, which a daemon without metrics should not pay.
        from gpenergyd.daemon.exposition import exposition

        def render() -> bytes:
            return exposition(*self._latest)

        if self._config.textfile_dir:
            self._outlets.append(_Textfile(Path(self._config.textfile_dir), render))
        if self._config.port:
            self._outlets.append(_Port(self._config.address, self._config.port, render))


class _Outlet:
    def __init__(self, place: str) -> None:
        self._place = place
        self.trouble, self.tried = "", False

    def _report(self, cause: str, remedy: str = "") -> None:
        """Take note of why it is down, or with no cause that it is up. Only a change is logged."""
        trouble = cause and f"metrics cannot be published {self._place}: {cause}{remedy and '. '}{remedy}"
        if trouble and trouble != self.trouble:
            log.warning("%s", trouble)
        elif self.trouble and not trouble:
            log.info("metrics are now published %s", self._place)
        self.trouble, self.tried = trouble, True


class _Port(_Outlet):
    """Until it listens, it tries at every tick: the port may be taken, or the address not yet assigned."""

    def __init__(self, address: str, port: int, render: Callable[[], bytes]) -> None:
        super().__init__(f"on {address} port {port}")
        # Looking a name up could hold the loop for as long as the resolver likes.
        self._address = ip_address("127.0.0.1" if address == "localhost" else address)
        self._port, self._render = port, render
        self._server: BaseServer | None = None

    def tick(self) -> None:
        if self._server:
            return
        from gpenergyd.daemon.metrics_port import MetricsPort

        try:
            self._server = MetricsPort(self._address, self._port, self._render)
        except OSError as error:
            cause = str(error.strerror or error).partition(" (while")[0]
            self._report(cause, "If that lasts, change metrics.port or metrics.address")
            return
        self._report("")
        if not self._address.is_loopback:
            # The unit's filter drops their packets, and a process cannot tell that it does.
            remedy = _EDIT_UNIT.format("IPAddressAllow= with its address")
            log.info("to let another machine scrape the service %s, %s", self._place, remedy)

    def close(self) -> None:
        if self._server:
            self._server.server_close()


class _Textfile(_Outlet):
    """A file for node_exporter, written on a thread because its disk may stall."""

    def __init__(self, folder: Path, render: Callable[[], bytes]) -> None:
        super().__init__(f"in {folder}")
        self._path = folder / TEXTFILE_NAME
        self._render = render
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_fresh, name="metrics file", daemon=True)
        self._thread.start()

    def tick(self) -> None:
        """Its thread keeps its own time."""

    def close(self) -> None:
        """Remove the file, or node_exporter would report a stopped daemon's last state for ever."""
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)

    def _write(self) -> None:
        write_atomically(self._path, self._render(), durable=False)
        # node_exporter runs as another user, whatever our umask. That user may own the folder, so the
        # name may by now be a link to some other file.
        descriptor = os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.fchmod(descriptor, 0o644)
        finally:
            os.close(descriptor)

    def _keep_fresh(self) -> None:
        unit = f"Under systemd, {_EDIT_UNIT}"
        remedies: dict[int | None, str] = {
            errno.EROFS: unit.format(f"ReadWritePaths={self._path.parent}"),
            errno.EACCES: unit.format("CapabilityBoundingSet=CAP_DAC_OVERRIDE"),
            errno.ENOENT: "Set metrics.textfile_dir to node_exporter's --collector.textfile.directory",
        }
        while not self._closing.is_set():
            try:
                self._write()
                self._report("")
            except OSError as error:
                self._report(str(error.strerror or error), remedies.get(error.errno, ""))
            except ValueError as error:  # No path may hold a NUL.
                self._report(str(error))
            self._closing.wait(TEXTFILE_SECONDS)
        with suppress(OSError, ValueError):
            self._path.unlink()
