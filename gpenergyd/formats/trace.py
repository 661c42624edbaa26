"""Any trace, told apart by its content."""

from pathlib import Path

from gpenergyd.formats.csv_trace import parse_csv_trace
from gpenergyd.formats.files import FormatError, read_text
from gpenergyd.model.trace import Trace


def read_trace(path: Path) -> Trace:
    """Read recorded load. Raises InputError with the file, line and cause."""
    try:
        return parse_csv_trace(read_text(path))
    except FormatError as error:
        raise error.in_file(path) from None
