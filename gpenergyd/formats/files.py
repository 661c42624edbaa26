"""Users' files as text, within a size limit, and errors that point into them."""

from codecs import BOM_UTF8
from pathlib import Path

import numpy as np

from gpenergyd.model.errors import InputError

# A file is read whole, so these limits bound the memory that it can take.
MAX_BYTES = 512 << 20
MAX_VALUES = 50_000_000
HEAD_BYTES = 400_000


class FormatError(Exception):
    """A fault in a text. Whoever knows the text's file turns it into an InputError."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause if line is None else f"line {line}: {cause}")
        self.cause = cause
        self.line = line

    def in_file(self, path: Path) -> InputError:
        return InputError(f"{path}{':' if self.line is None else ','} {self}")


class NoTableError(FormatError):
    """The text is in no known format."""


def quoted(text: str) -> str:
    """A short quotation for an error message."""
    text = text.strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def head_of(text: str) -> str:
    """The start of a text: enough to tell its format by, even after turbostat's long preamble."""
    return "\n".join(line[:2000] for line in text[:HEAD_BYTES].split("\n", 2000)[:2000])


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_VALUES:
        raise FormatError(
            f"{rows:,} rows of {columns:,} values are more than the limit of {MAX_VALUES:,} values"
        )


def read_content(path: Path) -> memoryview:
    """The whole of a file or pipe, less a byte-order mark."""
    too_large = f"larger than the limit of {MAX_BYTES >> 20} MiB; cut out the part that you need"
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FormatError(too_large)
        with path.open("rb") as file:
            # NumPy asks for huge pages, which fill twice as fast. Those that stay untouched cost nothing.
            buffer = np.empty(MAX_BYTES + 1, np.uint8).data
            content = buffer[: file.readinto(buffer)]
    except OSError as error:
        raise FormatError(error.strerror or str(error)) from None
    if 0 in content[:4096]:
        raise NoTableError("not UTF-8 text; unpack it if it is compressed, or save it as CSV in UTF-8")
    if len(content) > MAX_BYTES:
        raise FormatError(too_large)
    return content[len(BOM_UTF8) :] if bytes(content[: len(BOM_UTF8)]) == BOM_UTF8 else content


def as_text(content: memoryview) -> str:
    """Numbers are ASCII, so bytes that are not UTF-8 can only spoil a name."""
    text = str(content, "utf-8", "replace")
    if not text or text.isspace():
        raise FormatError("the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_text(path: Path) -> str:
    return as_text(read_content(path))
