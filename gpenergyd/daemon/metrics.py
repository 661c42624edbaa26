"""Publishing the status to Prometheus. A tick only hands over a reference; threads do the rest."""

import errno
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from gpenergyd.config import MetricsConfig
from gpenergyd.model.errors import InputError, UserError
from gpenergyd.model.status import Status
from gpenergyd.store import write_atomically

TEXTFILE_NAME = "gpenergyd.prom"
TEXTFILE_SECONDS = 15.0
"""Between writes: Prometheus's usual scrape interval."""
_CLOSE_SECONDS = 2.0

log = logging.getLogger(__name__)


class _Outlet(Protocol):
    def close(self) -> None: ...


class Metrics:
    """The outlets that the settings switch on, which by default is none."""

    def __init__(self, config: MetricsConfig) -> None:
        self._latest: tuple[Status, float] | None = None
        self._published = threading.Event()
        self._outlets: dict[Path | tuple[str, int], _Outlet] = {}
        self.reconfigure(config)

    @property
    def on(self) -> bool:
        return bool(self._outlets)

    def publish(self, status: Status) -> None:
        self._latest = status, time.time()
        self._published.set()

    def reconfigure(self, config: MetricsConfig) -> None:
        """Open and close outlets to match. Raises UserError, and then the old ones stay as they were."""
        wanted: list[Path | tuple[str, int]] = []
        if config.textfile_dir:
            wanted.append(Path(config.textfile_dir))
        if config.port:
            wanted.append((config.address, config.port))
        outlets = {place: self._outlets[place] for place in wanted if place in self._outlets}
        with ExitStack() as on_failure:
            for old in self._outlets.keys() - outlets.keys():
                # A port cannot be opened on 0.0.0.0 while it is still open on 127.0.0.1.
                if isinstance(old, tuple) and old[1] == config.port:
                    self._outlets.pop(old).close()
                    on_failure.callback(self._reopen, old)
            for place in (place for place in wanted if place not in outlets):
                outlets[place] = self._open(place)
                on_failure.callback(outlets[place].close)
            on_failure.pop_all()
        for place in self._outlets.keys() - outlets.keys():
            self._outlets[place].close()
        self._outlets = outlets

    def close(self) -> None:
        self.reconfigure(MetricsConfig())

    def _reopen(self, place: tuple[str, int]) -> None:
        self._outlets[place] = self._open(place)

    def _open(self, place: Path | tuple[str, int]) -> _Outlet:
        # These imports cost megabytes, which a daemon without metrics should not pay.
        from gpenergyd.daemon.exposition import exposition

        def render() -> bytes:
            return exposition(*self._latest) if self._latest else b""

        if isinstance(place, Path):
            return _Textfile(place, render, self._published)
        from gpenergyd.daemon.metrics_port import MetricsPort

        return MetricsPort(*place, render)


class _Textfile:
    """A file for node_exporter, written on a thread because its disk may stall."""

    def __init__(self, folder: Path, render: Callable[[], bytes], published: threading.Event) -> None:
        self._path = folder / TEXTFILE_NAME
        self._render = render
        self._published = published
        self._closing = threading.Event()
        try:
            self._write()
        except ValueError as error:
            raise InputError(f"metrics.textfile_dir: {error}") from None
        except OSError as error:
            # A full disk may pass, and systemd never restarts us after an InputError.
            kind = UserError if error.errno == errno.ENOSPC else InputError
            raise kind(self._complaint(error)) from None
        self._thread = threading.Thread(target=self._keep_fresh, name="metrics file", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Remove the file, or node_exporter would report a stopped daemon's last state for ever."""
        self._closing.set()
        self._published.set()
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
        failing = False
        while self._published.wait() and not self._closing.is_set():
            try:
                self._write()
                failing = False
            except OSError as error:
                if not failing:
                    log.warning("%s", self._complaint(error))
                failing = True
            self._closing.wait(TEXTFILE_SECONDS)
        with suppress(OSError):
            self._path.unlink()

    def _complaint(self, error: OSError) -> str:
        folder = self._path.parent
        unit = "Under systemd, run `systemctl edit gpenergyd`, add [Service] and {}, then restart"
        remedies: dict[int | None, str] = {
            errno.EROFS: unit.format(f"ReadWritePaths={folder}"),
            errno.EACCES: unit.format("CapabilityBoundingSet=CAP_DAC_OVERRIDE"),
            errno.ENOENT: "Name the folder of node_exporter's --collector.textfile.directory",
        }
        cause = f"metrics.textfile_dir: cannot write in {folder}: {error.strerror}"
        return f"{cause}. {remedies[error.errno]}" if error.errno in remedies else cause
