"""Talks to systemd, where it started us: readiness, the watchdog, the status line and the journal."""

import logging
import math
import os
import sys

from gpenergyd.model.text import printable


def wants_notification() -> bool:
    return "NOTIFY_SOCKET" in os.environ


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def start_logging(as_service: bool) -> None:
    """To the journal, where a record's `extra` becomes fields; or else to standard error."""
    handler: logging.Handler
    if as_service:
        from systemd.journal import JournalHandler

        handler = JournalHandler(SYSLOG_IDENTIFIER="gpenergyd")
        handler.setFormatter(_TextFormatter())
    else:
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_TextFormatter("gpenergyd: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


class Notifier:
    """Does nothing unless `enabled`."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._interval = int(os.environ.get("WATCHDOG_USEC", 0)) / 3e6 if enabled else 0
        self._status = ""
        self.due = 0.0 if self._interval else math.inf
        """When the watchdog must be fed."""

    def ready(self) -> None:
        self._send("READY=1")

    def stopping(self) -> None:
        self._send("STOPPING=1\nSTATUS=Stopping.")

    def feed_watchdog(self, now: float) -> None:
        """Call it at each wake-up: feeding it early spares a wake-up of its own."""
        if now >= self.due - self._interval / 2:
            self.due = now + self._interval
            self._send("WATCHDOG=1")

    def show(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._send(f"STATUS={printable(status)}")

    def _send(self, message: str) -> None:
        if self._enabled:
            from systemd.daemon import notify

            notify(message)
