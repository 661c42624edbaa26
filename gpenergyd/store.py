"""The one writer of state: versioned JSON files, replaced atomically."""

import logging
import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Generic, TypeVar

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


class _Envelope(msgspec.Struct):
    version: int
    data: msgspec.Raw


@dataclass(frozen=True)
class StateFile(Generic[T]):
    """A file that holds one value of type `kind`."""

    path: Path
    kind: type[T]
    version: int

    def save(self, value: T) -> None:
        write_atomically(self.path, msgspec.json.encode({"version": self.version, "data": value}))

    def read(self) -> T | None:
        """The value, or None if there is no file. Raises InputError if it is damaged or too new."""
        try:
            envelope = msgspec.json.decode(self.path.read_bytes(), type=_Envelope)
            if envelope.version != self.version:
                raise InputError(f"{self.path}: format {envelope.version} is not known to this release")
            return msgspec.json.decode(envelope.data, type=self.kind)
        except FileNotFoundError:
            return None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{self.path} is damaged: {error}") from None

    def load(self) -> T | None:
        """As `read`, for the file's owner: one that cannot be used is set aside, never overwritten."""
        try:
            return self.read()
        except InputError as error:
            names = (self.path.with_name(f"{self.path.name}.set-aside-{n}") for n in count(1))
            aside = self.path.rename(next(name for name in names if not name.exists()))
            log.warning("%s; kept as %s, starting afresh", error, aside)
            return None
