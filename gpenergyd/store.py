"""The one writer of state: versioned JSON files, replaced atomically."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from gpenergyd.model.errors import InputError

T = TypeVar("T")
RUNTIME_DIR = Path("/run/gpenergyd")
STATE_DIR = Path("/var/lib/gpenergyd")
_DAMAGE = msgspec.DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError
"""A migration meets data that nothing has checked yet."""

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
            envelope = msgspec.json.decode(self.path.read_bytes(), type=_Envelope)
            if envelope.version > self.version:
                raise NewerFormatError(f"{self.path} has format {envelope.version}, from a later release")
            data = bytes(envelope.data)
            for version in range(envelope.version, self.version):
                data = msgspec.json.encode(self.migrations[version](msgspec.json.decode(data)))
            return msgspec.json.decode(data, type=self.kind)
        except FileNotFoundError:
            return None
        except _DAMAGE as error:
            raise InputError(f"{self.path} is damaged: {error}") from None

    def load(self) -> T | None:
        """As `read`, for the file's owner: a damaged one is set aside, never overwritten."""
        try:
            return self.read()
        except NewerFormatError:
            raise
        except InputError as error:
            names = (self.path.with_name(f"{self.path.name}.set-aside-{n}") for n in count(1))
            aside = self.path.rename(next(name for name in names if not name.exists()))
            log.warning("%s; kept as %s, starting afresh", error, aside)
            return None
