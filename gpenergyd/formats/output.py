"""Files that commands write for the user."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpenergyd.model.errors import InputError
from gpenergyd.store import write_atomically


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace another file in use."""
    in_use = [path for path in inputs if path]
    for path in filter(None, outputs):
        linked = path.exists() and any(other.exists() and path.samefile(other) for other in in_use)
        if linked or path.resolve() in map(Path.resolve, in_use):
            raise InputError(f"{path} is already an input or output of this command; choose another name")
        if path.is_dir():
            raise InputError(f"{path} is a directory; name a file")
        if path.is_file() or not path.exists():
            if not (folder := path.resolve().parent).is_dir():
                raise InputError(f"{path}: there is no directory {folder}")
            if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
                raise InputError(f"{path}: no permission to write it")
        in_use.append(path)


def write_output(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all. A link is followed; a pipe or device is written to."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
        else:
            write_atomically(path.resolve(), content, durable=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
