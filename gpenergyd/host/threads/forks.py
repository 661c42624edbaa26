"""Hears at once, through the kernel's proc connector, when any process forks or executes a program."""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

_FORK, _EXEC = 1, 2
_SO_ATTACH_FILTER, _SO_RCVBUFFORCE = 26, 33
# Offsets in an event, past the netlink and connector headers.
_WHAT, _ACK_ERROR, _CHILD_PID, _CHILD_TGID = 36, 52, 60, 64
_EVENT = struct.Struct(f"={_WHAT}xI12xIII")
_LOAD, _COPY_TO_X, _IF_EQUAL, _IF_EQUAL_X, _RETURN = 0x20, 0x07, 0x15, 0x1D, 0x06
_FILTER = (
    (_LOAD, 0, 0, _WHAT),
    (_IF_EQUAL, 5, 0, socket.htonl(_EXEC)),
    (_IF_EQUAL, 0, 5, socket.htonl(_FORK)),
    (_LOAD, 0, 0, _CHILD_PID),
    (_COPY_TO_X, 0, 0, 0),
    (_LOAD, 0, 0, _CHILD_TGID),
    (_IF_EQUAL_X, 0, 1, 0),
    (_RETURN, 0, 0, 0xFFFF),
    (_RETURN, 0, 0, 0),
)
"""Classic BPF, which is big-endian. It passes execs and new processes, so threads and exits wake nobody."""
_BUFFER_BYTES = 1 << 22
"""Some thousands of events. Without CAP_NET_ADMIN, net.core.rmem_max limits it."""
_EVENTS_A_READ = 2048
"""A few milliseconds' worth, so that no storm can keep the loop from its other work."""


class ForkWatch:
    def __init__(self, connector: socket.socket) -> None:
        """Raises OSError where the connector is closed to us: in a container, or without root before 6.6."""
        self.gaps = 0
        """How often events were lost, or left unread."""
        self._socket = connector
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            with suppress(PermissionError):
                self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
            self._check_answer()
            self._attach_filter()
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def read(self) -> Iterator[tuple[int, int, int]]:
        """The process, its thread and the new child of each event so far. For an exec, the child is 0."""
        for _ in range(_EVENTS_A_READ):
            try:
                what, tid, pid, child = _EVENT.unpack_from(self._socket.recv(256))
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self.gaps += 1
            else:
                if what in (_FORK, _EXEC):  # Others may have come before the filter.
                    yield pid, tid, child if what == _FORK else 0
        self.gaps += 1

    def _check_answer(self) -> None:
        # The answer is queued by now. Another namespace gets none, and `recv` raises.
        while struct.unpack_from("=I", answer := self._socket.recv(256), _WHAT)[0]:
            pass
        if code := struct.unpack_from("=I", answer, _ACK_ERROR)[0]:
            raise OSError(code, os.strerror(code))

    def _attach_filter(self) -> None:
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in _FILTER))
        self._socket.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(_FILTER), ctypes.addressof(program))
        )
