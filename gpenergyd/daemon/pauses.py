"""Operators' requests for the whole machine: a pause, and commands that hold it. Both outlive a restart."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta

from gpenergyd.daemon.events import Events
from gpenergyd.daemon.kept_file import KeptFile, write_soon
from gpenergyd.daemon.protocol import Request
from gpenergyd.daemon.server import Client
from gpenergyd.host.kernel.procfs import GONE, Procfs
from gpenergyd.model.errors import InputError, UserError, as_user_error
from gpenergyd.model.text import printable
from gpenergyd.store import StateFile

_YEAR_9999 = 253_370_764_800


@dataclass(frozen=True)
class Pause:
    until: Annotated[float, Meta(le=_YEAR_9999)] | None
    """Unix seconds."""

    @classmethod
    def lasting(cls, seconds: float | None) -> Self:
        return cls(None if seconds is None else time.time() + seconds)


class Pauses:
    def __init__(self, state_dir: Path) -> None:
        self._file = StateFile(state_dir / "pause.json", Pause, version=1)
        self._file.take_back()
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

    def pause(self, seconds: float | None) -> None:
        self._pause, self._unreadable = Pause.lasting(seconds), ""

    def resume(self) -> None:
        self._pause = None

    def store_and_serve(
        self, events: Events, serve: Callable[[Client, Request], None], client: Client, request: Request
    ) -> None:
        """Pass a request on: a pause or its end once that is on disk, for which the loop does not wait."""
        if request.command not in ("pause", "resume"):
            return serve(client, request)
        pausing = request.command == "pause"
        content = self._file.encode(Pause.lasting(request.seconds)) if pausing else None
        write, done = write_soon(self._file.path, content), os.eventfd(0)

        def finish() -> None:
            events.unwatch(done)
            os.close(done)
            try:
                write.result()
            except OSError as error:
                outcome = f"{request.command}d, but only until a restart"
                client.refuse(UserError(f"{outcome}: {self._file.path}: {error.strerror}"))
            serve(client, request)  # In force either way. A refused client hears no more.

        write.add_done_callback(lambda _: os.eventfd_write(done, 1))
        return events.watch(done, finish)


class Holds:
    """A hold is a process, watched by pidfd: it ends with that process, however that ends."""

    def __init__(self, runtime_dir: Path, procfs: Procfs, events: Events) -> None:
        self._file = KeptFile(StateFile(runtime_dir / "holds.json", list[tuple[int, int]], version=1))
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
        self._file.save_soon(list(self._holders.values()) or None)
