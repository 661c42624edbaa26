"""Operators' requests for the whole machine: a pause, and commands that hold it. Both outlive a restart."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gpenergyd.daemon.events import Events
from gpenergyd.host.kernel.procfs import GONE, Procfs
from gpenergyd.model.errors import UserError
from gpenergyd.model.text import printable
from gpenergyd.store import StateFile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pause:
    until: float | None
    """Unix seconds."""


class Pauses:
    def __init__(self, state_dir: Path) -> None:
        self._file = StateFile(state_dir / "pause.json", Pause, version=1)
        self._pause = self._file.load()

    @property
    def reason(self) -> str:
        """A sentence while paused, else empty."""
        if self._pause is None:
            return ""
        if self._pause.until is None:
            return "Every CPU is active: paused until `gpenergyctl resume`."
        if time.time() < self._pause.until:
            until = time.strftime("%F %T", time.localtime(self._pause.until))
            return f"Every CPU is active: paused until {until}."
        self._pause = None
        return ""

    def pause(self, seconds: float | None) -> None:
        """Raises UserError if it cannot be saved, yet is in force."""
        self._pause = Pause(None if seconds is None else time.time() + seconds)
        try:
            self._file.path.parent.mkdir(parents=True, exist_ok=True)
            self._file.save(self._pause)
        except OSError as error:
            raise UserError(
                f"paused, but only until a restart: {self._file.path}: {error.strerror}"
            ) from None

    def resume(self) -> None:
        self._pause = None
        try:
            self._file.path.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(
                f"resumed, but only until a restart: {self._file.path}: {error.strerror}"
            ) from None


class Holds:
    """A hold is a process, watched by pidfd: it ends with that process, however that ends."""

    def __init__(self, runtime_dir: Path, procfs: Procfs, events: Events) -> None:
        self._file = StateFile(runtime_dir / "holds.json", list[tuple[int, int]], version=1)
        self._procfs, self._events = procfs, events
        self._holders: dict[int, tuple[int, int]] = {}
        for pid, start in self._file.load() or ():
            with suppress(*GONE):
                if procfs.stat(pid).start == start:
                    self._watch(pid)

    @property
    def reason(self) -> str:
        """A sentence while held, else empty."""
        for pid, _ in self._holders.values():
            with suppress(*GONE):
                return (
                    f"Every CPU is active: held by {printable(self._procfs.stat(pid).name)} (process {pid})."
                )
        return ""

    def add(self, pid: int) -> None:
        try:
            self._watch(pid)
        except OSError as error:
            raise UserError(f"cannot watch process {pid}: {error.strerror}") from None
        self._save()

    def _watch(self, pid: int) -> None:
        holder = pid, self._procfs.stat(pid).start
        descriptor = os.pidfd_open(pid)
        self._holders[descriptor] = holder
        self._events.watch(descriptor, partial(self._end, descriptor))

    def _end(self, descriptor: int) -> None:
        self._events.unwatch(descriptor)
        os.close(descriptor)
        del self._holders[descriptor]
        self._save()

    def _save(self) -> None:
        try:
            self._file.save(list(self._holders.values()))
        except OSError as error:
            log.warning(
                "cannot save %s, so a restart would end the holds: %s", self._file.path, error.strerror
            )
