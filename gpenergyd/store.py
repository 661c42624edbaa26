"""The one writer of state: versioned JSON files, replaced atomically."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from gpenergyd.model.errors import InputError

T = TypeVar("T")
RUNTIME_DIR = Path("/run/gpenergyd")
STATE_DIR = Path("/var/lib/gpenergyd")

log = logging.getLogger(__name__)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new, never a part. `durable` makes that hold across a power cut."""
    draft = path.with_name(f".{path.name}.new")
    # Made anew, so that a link planted in a shared folder is never followed.
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class NewerFormatError(InputError):
    """A later release wrote the file."""


class _Envelope(msgspec.Struct):
    version: int
    data: msgspec.Raw = msgspec.Raw()


@dataclass(frozen=True)
class StateFile(Generic[T]):
    """A file that holds one value of type `kind`."""

    path: Path
    kind: type[T]
    version: int
    migrations: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)
    """For every earlier format, what turns its decoded JSON into that of the next."""

    def encode(self, value: T) -> bytes:
        return msgspec.json.encode({"version": self.version, "data": value})

    def read(self) -> T | None:
        """The value, or None if there is no file. Raises InputError if it is damaged or too new."""
        try:
            return self._decode(self.path)[1]
        except FileNotFoundError:
            return None

    def load(self) -> T | None:
        """As `read`, for the file's owner: a damaged one is set aside, never overwritten."""
        self.take_back()
        try:
            return self.read()
        except NewerFormatError:
            raise
        except InputError as error:
            log.warning("%s; kept as %s, starting afresh", error, self._keep_as("set-aside"))
            return None

    def take_back(self) -> None:
        """Undo a downgrade to the first release, which sets aside any format but 1 and starts afresh."""
        for aside in sorted(self.path.parent.glob(f"{self.path.name}.set-aside-*")):
            with suppress(InputError, OSError):
                if self._decode(aside)[0] > 1:
                    if self.path.exists():
                        log.warning(
                            "taking back %s; its stand-in is now %s", aside, self._keep_as("stand-in")
                        )
                    aside.rename(self.path)

    def _decode(self, path: Path) -> tuple[int, T]:
        """The file's format, and its value in today's."""
        try:
            envelope = msgspec.json.decode(path.read_bytes(), type=_Envelope)
            if envelope.version > self.version:
                raise NewerFormatError(f"{path} has format {envelope.version}, from a later release")
            data = bytes(envelope.data)
            for version in range(envelope.version, self.version):
                data = msgspec.json.encode(self.migrations[version](msgspec.json.decode(data)))
            return envelope.version, msgspec.json.decode(data, type=self.kind)
        # A migration meets data that nothing has checked yet.
        except (
            msgspec.DecodeError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
        ) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    def _keep_as(self, label: str) -> Path:
        names = (self.path.with_name(f"{self.path.name}.{label}-{n}") for n in count(1))
        return self.path.rename(next(name for name in names if not name.exists()))
