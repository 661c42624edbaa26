"""What passes over the control socket: one line of JSON each way, then the connection closes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, get_args

from msgspec import Meta, Raw, Struct

SOCKET_NAME = "control.sock"
MAX_PAUSE_SECONDS = 10 * 365 * 86400

_Question = Literal["status", "top", "history", "why", "config", "savings"]
"""What anyone may ask. "top" is the status with its latest ticks."""


class Request(Struct):
    command: Literal[_Question, "pause", "resume", "hold", "reload", "trial"]
    seconds: Annotated[float, Meta(gt=0, le=MAX_PAUSE_SECONDS)] | None = None
    """How long a pause lasts."""
    parks: bool | None = None
    """Whether the trial's next block parks. None ends the trial."""

    @property
    def changes_anything(self) -> bool:
        return self.command not in get_args(_Question)


class Reply(Struct):
    result: Raw = Raw(b"null")
    error: str = ""
    exit_status: int = 0


@contextmanager
def socket_address(runtime_dir: Path) -> Iterator[str]:
    """A name for the control socket that fits in an address's 108 bytes, however deep the folder lies."""
    folder = os.open(runtime_dir, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)
