"""JSON documents of a known shape."""

import re
from typing import TypeVar

import msgspec

from gpenergyd.formats.files import FormatError

T = TypeVar("T")


def decode(content: memoryview | bytes, kind: type[T]) -> T:
    """Decode and validate. Numbers may be written as strings, as Prometheus does. Raises FormatError."""
    try:
        return msgspec.json.decode(content, type=kind, strict=False)
    except (msgspec.ValidationError, UnicodeDecodeError) as error:
        raise FormatError(f"unexpected JSON: {error}") from None
    except RecursionError:
        raise FormatError("unexpected JSON: it is nested too deeply") from None
    except msgspec.DecodeError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        before = bytes(content[: int(byte[1])]) if byte else bytes(content).rstrip()
        raise FormatError(str(error) if byte else "the JSON is cut short", before.count(b"\n") + 1) from None
