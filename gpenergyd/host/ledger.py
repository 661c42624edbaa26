"""The record of everything that the daemon changed, written before each change.

The file is a log of lines, `CRC32 JSON`. Each line stands twice, so that one torn or damaged line loses
nothing, and the header says how long the file should be. It need not survive a power cut, because a reboot
undoes every change.
"""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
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
    saved: dict[int, frozenset[CpuSet]] = {}
    """For those of `others` that were ours before, the masks of ours that each may yet put back."""
    unisolated: CpuSet | None = None
    """Its default mask, if that lacked its cpuset's isolated CPUs, or else empty. None if not known."""


class Foreign(Struct, frozen=True, tag="foreign"):
    """A process that someone else pinned, lest a restore take its mask for an inherited one of ours."""

    key: tuple[int, int]


class Offlined(Struct, frozen=True, tag="offline"):
    """A CPU that we took offline."""

    key: int


class Steered(Struct, frozen=True, tag="steered"):
    """The CPUs of an interrupt, a kernel thread or the workqueues, or irqbalance's banned ones."""

    key: str
    original: CpuSet
    applied: tuple[CpuSet, ...]
    """What it may hold now on our account. Any other value is someone else's choice."""
    effective: CpuSet = frozenset()
    """The CPU that an interrupt used at first, if known."""
    last_online: int | None = None
    """The highest number in `read_online_order` then. A CPU with a higher one has been offline since."""
    inode: int | None = None
    """Tells an interrupt from a later one with its number."""


class Limited(Struct, frozen=True, tag="latency"):
    """A CPU whose pm_qos_resume_latency_us we lowered. The values are as that file spells them."""

    key: int
    original: str
    applied: str


Entry = Mask | Repinned | Foreign | Offlined | Steered | Limited
E = TypeVar("E", Mask, Repinned, Foreign, Offlined, Steered, Limited)


class _Header(Struct, tag="ledger"):
    version: int
    boot_id: str
    lost: bool = False
    """The file was written from a damaged one."""
    size: str = "0"
    """A file with fewer bytes lacks entries. Padded with zeros, so that it can be rewritten in place."""


class _Undone(Struct, tag="undone"):
    entry: Entry


_Record = Entry | _Header | _Undone
_decoder: msgspec.json.Decoder[_Record] = msgspec.json.Decoder(_Record)


class LedgerError(UserError):
    """An entry could not be written, so its change must not be made."""


def _encode(records: Iterable[_Record]) -> bytes:
    # The leading newline keeps a line apart from whatever a failed write left before it.
    bodies = map(msgspec.json.encode, records)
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
        self._boot_id = boot_id
        self._entries: dict[type, dict[object, Entry]] = {kind: {} for kind in get_args(Entry)}
        self._appended = 0
        """Records since the file was written whole."""
        self._size: int | None = None
        """Its bytes, unless it must be written whole."""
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
        # The next entry rewrites the file. Until then, undoing a change twice does no harm.
        with suppress(OSError):
            if len(self) or self.damage:
                self._append([_Undone(entry) for entry in gone])
            elif gone:
                self.discard()

    def discard(self) -> None:
        """Remove the file, once nothing in it is in force."""
        self._size = None
        self.path.unlink(missing_ok=True)

    def accept_damage(self) -> None:
        """For a new daemon, which has reported it. Until then, each restore reports it again."""
        self.damage = ""
        if not len(self):
            self.discard()

    def _append(self, records: list[Entry] | list[_Undone]) -> None:
        if not records:
            return
        size, self._size = self._size, None
        if size is None or self._appended > len(self) + _SLACK_LINES or not self._has_size(size):
            in_force = [entry for table in self._entries.values() for entry in table.values()]
            body = _encode(in_force)
            size, self._appended = len(self._header(0) + body), 0
            write_atomically(self.path, self._header(size) + body, durable=False)
        with self.path.open("r+b") as file:
            file.seek(size)
            size += file.write(lines := _encode(records))
            file.seek(0)
            # The last line only repeats the one before.
            file.write(self._header(size - len(lines) + lines.rindex(b"\n")))
        self._size, self._appended = size, self._appended + len(records)

    def _has_size(self, size: int) -> bool:
        """Someone may have cut or removed the file."""
        with suppress(FileNotFoundError):
            return self.path.stat().st_size == size
        return False

    def _header(self, size: int) -> bytes:
        return _encode([_Header(VERSION, self._boot_id, bool(self.damage), f"{size:012}")])

    def _load(self) -> None:
        if not self.path.exists():
            return
        if self.path.lstat().st_uid != os.geteuid():
            raise NotPermittedError(
                f"{self.path} belongs to another user: run gpenergyd --restore as that user"
            )
        content = self.path.read_bytes()
        records = [_decode(line) for line in content.split(b"\n") if line]
        header = next((record for record in records if isinstance(record, _Header)), None)
        if header and header.boot_id != self._boot_id:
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
        lost = any(
            record is None and all(padded[i + step] in (None, padded[i + 2 * step]) for step in (-1, 1))
            for i, record in enumerate(records[:-1], start=2)
        )
        if lost or not header or header.lost or len(content) < int(header.size):
            self.damage = f"{self.path} is damaged, and some of its entries are lost"


class DryRunLedger(Ledger):
    """Refuses every entry, and so every change. It neither reads nor removes a real daemon's file."""

    def record(self, *entries: Entry) -> None:
        if entries:
            raise LedgerError("a dry run changes nothing")

    def discard(self) -> None:
        pass

    def _load(self) -> None:
        pass
