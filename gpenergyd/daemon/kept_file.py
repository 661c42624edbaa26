"""A state file that the daemon can live without: trouble with the disk is a warning."""

import logging
from typing import Generic, TypeVar

from gpenergyd.store import StateFile

T = TypeVar("T")

log = logging.getLogger(__name__)


class KeptFile(Generic[T]):
    """One that could not be read is never written, because that would lose what it holds."""

    def __init__(self, file: StateFile[T]) -> None:
        self._file = file
        self._may_save = True

    def load(self) -> T | None:
        try:
            return self._file.load()
        except OSError as error:
            self._may_save = False
            log.warning(
                "cannot read %s (%s); what is learned lasts until exit", self._file.path, error.strerror
            )
            return None

    def save(self, value: T) -> None:
        if not self._may_save:
            return
        try:
            self._file.path.parent.mkdir(parents=True, exist_ok=True)
            self._file.save(value)
        except OSError as error:
            log.warning("cannot save %s: %s", self._file.path, error.strerror)
