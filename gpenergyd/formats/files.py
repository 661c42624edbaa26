"""Users' files as text, within a size limit, and errors that point into them."""

from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from gpenergyd.model.errors import InputError

# A file is read whole, so these limits bound the memory that it can take.
MAX_BYTES = 512 << 20
MAX_VALUES = 50_000_000
_HEAD_BYTES = 400_000
SA_MAGIC = (b"\x96\xd5", b"\xd5\x96")  # the first bytes of sysstat's binary files, in either byte order
Content = memoryview | bytes
T = TypeVar("T")


class FormatError(Exception):
    """A fault in a text. Whoever knows the text's file turns it into an InputError."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause if line is None else f"line {line}: {cause}")
        self.line = line

    def in_file(self, path: Path) -> InputError:
        return InputError(f"{path}{':' if self.line is None else ','} {self}")


class NoTableError(FormatError):
    """The text is in no known format."""


def quoted(text: str) -> str:
    """A short quotation for an error message."""
    text = text.strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_VALUES:
        raise FormatError(f"{rows:,} rows of {columns:,} are more than the limit of {MAX_VALUES:,} values")


def read_file(path: Path, parse: Callable[[memoryview], T], known_formats: str = "") -> T:
    """Parse the whole of a file or pipe, less a byte-order mark. Raises InputError with line and cause."""
    try:
        # NumPy asks for huge pages, which fill twice as fast. Those that stay untouched cost nothing.
        buffer, size = np.empty(MAX_BYTES + 1, np.uint8).data, path.stat().st_size
        with path.open("rb") as file:
            if size > MAX_BYTES or (size := file.readinto(buffer)) > MAX_BYTES:
                raise FormatError(f"over the limit of {MAX_BYTES >> 20} MiB; cut out the part that you need")
        if 0 in buffer[: min(size, 64)] and bytes(buffer[:2]) not in SA_MAGIC:
            raise NoTableError("not UTF-8 text; unpack it if it is compressed, or save it as CSV in UTF-8")
        return parse(buffer[3 if size > 2 and bytes(buffer[:3]) == BOM_UTF8 else 0 : size])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except FormatError as error:
        raise InputError(f"{error.in_file(path)}{known_formats * isinstance(error, NoTableError)}") from None


def decoded(content: Content) -> str:
    """Numbers are ASCII, so bytes that are not UTF-8 can only spoil a name."""
    text = str(content, "utf-8", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def head_of(content: Content) -> str:
    """The start of a text: enough to tell its format by, even after turbostat's long preamble."""
    return "\n".join(line[:2000] for line in decoded(content[:_HEAD_BYTES]).split("\n", 2000)[:2000])
