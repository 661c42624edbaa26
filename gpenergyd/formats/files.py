"""Users' files as text, within a size limit, and errors that point into them."""

from pathlib import Path

from gpenergyd.model.errors import InputError

# A file is read whole, so these limits bound the memory that it can take.
MAX_BYTES = 512 << 20
MAX_VALUES = 50_000_000


class FormatError(Exception):
    """A fault in a text. Whoever knows the text's file turns it into an InputError."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause if line is None else f"line {line}: {cause}")
        self.cause = cause
        self.line = line

    def in_file(self, path: Path) -> InputError:
        return InputError(f"{path}{':' if self.line is None else ','} {self}")


class NoTableError(FormatError):
    """The text is not a table at all."""


def quoted(text: str) -> str:
    """A short quotation for an error message."""
    text = text.strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def head_of(text: str) -> str:
    """The start of a text: enough to tell its format by, even after turbostat's long preamble."""
    return "\n".join(line[:2000] for line in text[:400_000].split("\n", 2000)[:2000])


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def check_size(rows: int, columns: int) -> None:
    if rows * columns > MAX_VALUES:
        raise FormatError(
            f"{rows:,} rows of {columns:,} values are more than the limit of {MAX_VALUES:,} values"
        )


def read_text(path: Path) -> str:
    """The whole of a file or pipe. Numbers are ASCII, so bytes that are not UTF-8 can only spoil a name."""
    too_large = f"larger than the limit of {MAX_BYTES >> 20} MiB; cut out the part that you need"
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FormatError(too_large)
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FormatError(error.strerror or str(error)) from None
    if "\0" in text[:4096]:
        raise FormatError("not UTF-8 text; unpack it if it is compressed, or save it as CSV in UTF-8")
    if len(text) > MAX_BYTES:
        raise FormatError(too_large)
    if not text or text.isspace():
        raise FormatError("the file is empty")
    return text
