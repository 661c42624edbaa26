"""State files that the daemon can live without, and the one thread that waits for the disk."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Generic, TypeVar

from gpenergyd.model.errors import as_user_error
from gpenergyd.store import NewerFormatError, StateFile, write_atomically

T = TypeVar("T")

log = logging.getLogger(__name__)
_writer = ThreadPoolExecutor(1, thread_name_prefix="disk")


def write_soon(path: Path, content: bytes | None) -> Future[None]:
    """Replace a file, or for None remove it, after all that was asked for before."""

    def write() -> None:
        if content is None:
            path.unlink(missing_ok=True)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)

    return _writer.submit(write)


def finish_writing() -> None:
    _writer.submit(lambda: None).result()


class KeptFile(Generic[T]):
    """Trouble is a warning. A file that could not be read is never written, lest that lose what it holds."""

    def __init__(self, file: StateFile[T]) -> None:
        self._file = file
        self._may_save = True

    def load(self) -> T | None:
        try:
            return self._file.load()
        except (OSError, NewerFormatError) as error:
            self._may_save = False
            log.warning("%s; it is left as it is, and what is learned lasts until exit", as_user_error(error))
            return None

    def save_soon(self, value: T | None) -> None:
        """Store the value as it is now, without waiting. None removes the file."""
        if self._may_save:
            content = None if value is None else self._file.encode(value)
            write_soon(self._file.path, content).add_done_callback(self._warn)

    def save(self, value: T) -> None:
        """Never call it on the loop."""
        self.save_soon(value)
        finish_writing()

    def _warn(self, write: Future[None]) -> None:
        if error := write.exception():
            log.warning("cannot save %s: %s", self._file.path, getattr(error, "strerror", error))
