"""Operators' requests for the whole machine: a pause, and commands that hold it. Both outlive a restart."""

import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from gpenergyd.daemon.events import Events
from gpenergyd.daemon.kept_file import KeptFile, write_soon
from gpenergyd.host.kernel.procfs import GONE, Procfs
from gpenergyd.model.errors import InputError, UserError, as_user_error
from gpenergyd.model.text import printable
from gpenergyd.store import StateFile

_YEAR_9999 = 253_370_764_800


@dataclass(frozen=True)
class Pause:
    until: Annotated[float, Meta(le=_YEAR_9999)] | None
    """Unix seconds."""


class Pauses:
    def __init__(self, state_dir: Path) -> None:
        self._file = StateFile(state_dir / "pause.json", Pause, version=1)
        self._unreadable = ""
        try:
            self._pause = self._file.read()
        except (InputError, OSError) as error:
            # Someone asked for a pause, and only they can say that it is over.
            self._pause, self._unreadable = Pause(None), f", since {printable(str(as_user_error(error)))}"

    @property
    def reason(self) -> str:
        """A sentence while paused, else empty."""
        if self._pause is None:
            return ""
        if self._pause.until is None:
            return f"Every CPU is active: paused until `gpenergyctl resume`{self._unreadable}."
        if time.time() < self._pause.until:
            until = time.strftime("%F %T", time.localtime(self._pause.until))
            return f"Every CPU is active: paused until {until}."
        self._pause = None
        return ""

    def pause(self, seconds: float | None) -> Future[None]:
        """It is in force at once, and on disk when the future is done. So is its end."""
        self._pause, self._unreadable = Pause(None if seconds is None else time.time() + seconds), ""
        return write_soon(self._file.path, self._file.encode(self._pause))

    def resume(self) -> Future[None]:
        self._pause = None
        return write_soon(self._file.path, None)


class Holds:
    """A hold is a process, watched by pidfd: it ends with that process, however that ends."""

    def __init__(self, runtime_dir: Path, procfs: Procfs, events: Events) -> None:
        self._file = KeptFile(StateFile(runtime_dir / "holds.json", list[tuple[int, int]], version=1))
        self._procfs, self._events = procfs, events
        self._holders: dict[int, int] = {}
        """Each one's start time, by its id."""
        for pid, start in self._file.load() or ():
            with suppress(UserError, *GONE):
                if procfs.stat(pid).start == start:
                    self._watch(pid)

    @property
    def reason(self) -> str:
        """A sentence while held, else empty."""
        for pid in self._holders:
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
        start = self._procfs.stat(pid).start
        if pid not in self._holders:
            self._events.when_ended(pid, partial(self._end, pid))
        self._holders[pid] = start

    def _end(self, pid: int) -> None:
        del self._holders[pid]
        self._save()

    def _save(self) -> None:
        self._file.save_soon(list(self._holders.items()) or None)
