"""Hears of a new program without the proc connector: nearly every `exec` opens the dynamic loader."""

import ctypes
import os
import re
from contextlib import suppress

from gpenergyd.host.kernel.procfs import read_file

_IN_OPEN = 0x20
_NEWEST = 4
"""So many of the latest ids hold the program that is starting, unless the machine is in a fork storm."""


class LoaderWatch:
    def __init__(self) -> None:
        """Raises OSError, as when the user has no inotify instance left."""
        libc = ctypes.CDLL(None, use_errno=True)
        loader = re.search(rb"/\S*/ld-\S+", read_file("/proc/self/maps"))
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if libc.inotify_add_watch(self._descriptor, loader and loader[0], _IN_OPEN) < 0:
            self.close()
            raise OSError(ctypes.get_errno(), "cannot watch the dynamic loader")

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        os.close(self._descriptor)

    def read(self) -> range:
        """The newest process and thread ids, newest first, if any program has started since the last call."""
        with suppress(BlockingIOError):
            os.read(self._descriptor, 4096)
            last = int(read_file("/proc/loadavg").split()[4])
            return range(last, max(last - _NEWEST, 0), -1)
        return range(0)
