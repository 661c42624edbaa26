"""The record of everything that the daemon changed, written before each change.

The file is a log of lines, `CRC32 JSON`. Each line stands twice, so that one torn or damaged line loses
nothing. It need not survive a power cut, because a reboot undoes every change.
"""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar, get_args

import msgspec
from msgspec import Struct

from gpenergyd.model.cpus import CpuSet
from gpenergyd.model.errors import NotPermittedError, UserError
from gpenergyd.store import write_atomically

VERSION = 1
_SLACK_LINES = 512


class Mask(Struct, frozen=True, tag="mask"):
    """An affinity that we applied, and that some thread may still have."""

    key: CpuSet


class Repinned(Struct, frozen=True, tag="process"):
    """A process whose threads may have one of our masks."""

    key: tuple[int, int]
    """Its id and start time, since ids are reused."""
    since: int
    """Clock ticks after boot. A descendant that started before then inherited nothing from us."""
    session: int
    cgroup: str | None
    """With the session, how an orphaned descendant is recognised. None if strangers may share it."""
    others: frozenset[int] = frozenset()
    """Threads whose mask someone else chose."""
    excluded: CpuSet | None = None
    """For a command's tree, the CPUs that the command was not given."""


class Foreign(Struct, frozen=True, tag="foreign"):
    """A process that someone else pinned, lest a restore take its mask for an inherited one of ours."""

    key: tuple[int, int]


class Offlined(Struct, frozen=True, tag="offline"):
    """A CPU that we took offline."""

    key: int


class Steered(Struct, frozen=True, tag="steered"):
    """An interrupt's or a workqueue's CPUs, or irqbalance's banned ones."""

    key: str
    original: CpuSet
    applied: tuple[CpuSet, ...]
    """What it may hold now on our account. Any other value is someone else's choice."""


Entry = Mask | Repinned | Foreign | Offlined | Steered
E = TypeVar("E", Mask, Repinned, Foreign, Offlined, Steered)


class _Header(Struct, tag="ledger"):
    version: int
    boot_id: str


class _Undone(Struct, tag="undone"):
    entry: Entry


_Record = Entry | _Header | _Undone
_decoder: msgspec.json.Decoder[_Record] = msgspec.json.Decoder(_Record)


class LedgerError(UserError):
    """An entry could not be written, so its change must not be made."""


def _encode(records: Iterable[_Record]) -> bytes:
    # The leading newline keeps a line apart from whatever a failed write left before it.
    bodies = (msgspec.json.encode(record, order="deterministic") for record in records)
    return b"".join(b"\n%08x %s" % (zlib.crc32(body), body) * 2 for body in bodies)


def _decode(line: bytes) -> _Record | None:
    checksum, _, body = line.partition(b" ")
    if checksum != b"%08x" % zlib.crc32(body):
        return None
    try:
        return _decoder.decode(body)
    except msgspec.DecodeError:
        return None


class Ledger:
    """The entries in force, as read from `path` and added since. Only one thread may use it."""

    def __init__(self, path: Path, boot_id: str) -> None:
        self.path = path
        self.damage = ""
        """Says so if entries may have been lost."""
        self._header = _Header(VERSION, boot_id)
        self._entries: dict[type, dict[object, Entry]] = {kind: {} for kind in get_args(Entry)}
        self._appended: int | None = None
        self._load()

    def __len__(self) -> int:
        return sum(map(len, self._entries.values()))

    def entries(self, kind: type[E]) -> list[E]:
        return [entry for entry in self._entries[kind].values() if isinstance(entry, kind)]

    def get(self, kind: type[E], key: object) -> E | None:
        entry = self._entries[kind].get(key)
        return entry if isinstance(entry, kind) else None

    def record(self, *entries: Entry) -> None:
        """Add or replace entries, before making their changes. Raises LedgerError."""
        fresh = [entry for entry in entries if self._entries[type(entry)].get(entry.key) != entry]
        try:
            self._append(fresh)
        except OSError as error:
            raise LedgerError(f"cannot write the ledger {self.path}: {error.strerror}") from error
        for entry in fresh:
            self._entries[type(entry)][entry.key] = entry

    def forget(self, *entries: Entry) -> None:
        """Drop entries, after undoing their changes. A full disk never stands in the way of undoing."""
        gone = [entry for entry in entries if self._entries[type(entry)].pop(entry.key, None) is not None]
        try:
            if len(self):
                self._append([_Undone(entry) for entry in gone])
            elif gone:
                self.discard()
        except OSError:
            # The next entry rewrites the file. Until then, undoing a change twice does no harm.
            self._appended = None

    def discard(self) -> None:
        """Remove the file, once nothing in it is in force."""
        self._appended = None
        self.path.unlink(missing_ok=True)

    def _append(self, records: list[Entry] | list[_Undone]) -> None:
        if not records:
            return
        if self._appended is None or self._appended > len(self) + _SLACK_LINES:
            in_force = [entry for table in self._entries.values() for entry in table.values()]
            write_atomically(self.path, _encode([self._header, *in_force]), durable=False)
            self._appended = 0
        appended, self._appended = self._appended, None
        # Without O_CREAT: if someone removed the file, the next attempt writes it whole.
        with open(os.open(self.path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(_encode(records))
        self._appended = appended + len(records)

    def _load(self) -> None:
        if not self.path.exists():
            return
        if self.path.lstat().st_uid != os.geteuid():
            raise NotPermittedError(
                f"{self.path} belongs to another user: run gpenergyd --restore as that user"
            )
        records = [_decode(line) for line in self.path.read_bytes().split(b"\n") if line]
        header = next((record for record in records if isinstance(record, _Header)), None)
        if header and header.boot_id != self._header.boot_id:
            return
        if header and header.version != VERSION:
            raise UserError(
                f"{self.path} has format {header.version}: undo it with the release that wrote it"
            )
        for record in records:
            if isinstance(record, _Undone):
                self._entries[type(record.entry)].pop(record.entry.key, None)
            elif isinstance(record, Entry):
                self._entries[type(record)][record.key] = record
        # A bad line is harmless beside its intact twin, or at the end, where its change was never made.
        padded = [None, None, *records, None, None]
        lost = sum(
            record is None and all(padded[i + step] in (None, padded[i + 2 * step]) for step in (-1, 1))
            for i, record in enumerate(records[:-1], start=2)
        )
        if lost or not header:
            self.damage = f"{self.path} is damaged: {max(lost, 1)} of its lines could not be read"


class DryRunLedger(Ledger):
    """Refuses every entry, and so every change. It neither reads nor removes a real daemon's file."""

    def record(self, *entries: Entry) -> None:
        if entries:
            raise LedgerError("a dry run changes nothing")

    def discard(self) -> None:
        pass

    def _load(self) -> None:
        pass
