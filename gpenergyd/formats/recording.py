"""A trace that grows a row at a time, and is a whole CSV file whenever it ends."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from gpenergyd.formats.arrays import Floats
from gpenergyd.formats.files import MAX_VALUES
from gpenergyd.formats.layout import MAX_LINES
from gpenergyd.formats.table import format_header, format_rows
from gpenergyd.model.errors import InputError


class Recording(AbstractContextManager["Recording"]):
    def __init__(self, path: Path, cpus: Sequence[int]) -> None:
        try:
            self._file = path.open("xb", buffering=0)
        except FileExistsError:
            raise InputError(f"{path} exists, and record never replaces a file; name another") from None
        self._header = format_header(["time", *(f"cpu{cpu}" for cpu in cpus)])
        self._path, self._whole_bytes, self.rows = path, 0, 0
        self.max_rows = min(MAX_LINES - 1, MAX_VALUES // (1 + len(cpus)))  # that the reader takes

    def append(self, wall_time: float, utilization: Floats) -> None:
        cells = np.append(round(wall_time, 3), (100 * utilization).round(2))
        line = (("" if self.rows else self._header) + format_rows(cells[:, None])).encode()
        try:
            written = self._file.write(line)
            # A disk that fills takes part of a row, and only the next write says why.
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError as error:
            cause = f"{error.strerror}; it keeps its first {self.rows:,} rows"
            raise InputError(f"{self._path}: {cause}") from None
        self._whole_bytes, self.rows = self._whole_bytes + written, self.rows + 1

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._file.truncate(self._whole_bytes)
        if not self.rows:
            self._path.unlink(missing_ok=True)
