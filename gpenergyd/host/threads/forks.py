"""Hears at once, through the kernel's proc connector, when one of a set of processes forks or execs."""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Set

_NETLINK_CONNECTOR = 11
_CN_PROC = 1  # The connector's index, its value and its multicast group.
_NLMSG_DONE = 3
_LISTEN = 1
_FORK, _EXEC = 1, 2
_SO_ATTACH_FILTER = 26
# Offsets in an event, past the netlink and connector headers.
_WHAT, _ACK_ERROR, _PARENT_TGID, _CHILD_PID, _CHILD_TGID = 36, 52, 56, 60, 64
_LOAD, _COPY_TO_X, _JUMP, _IF_EQUAL, _IF_EQUAL_X, _RETURN = 0x20, 0x07, 0x05, 0x15, 0x1D, 0x06
_MAX_JUMP = 250


def _filter(parents: Set[int] | None) -> bytes:
    """Classic BPF that passes execs and forks (not threads) of `parents`, or of all. It is big-endian."""
    drop, keep = (_RETURN, 0, 0, 0), (_RETURN, 0, 0, 0xFFFF)
    program = [(_LOAD, 0, 0, _WHAT), (_IF_EQUAL, 7, 0, socket.htonl(_EXEC))]
    program += [(_IF_EQUAL, 1, 0, socket.htonl(_FORK)), drop]
    program += [(_LOAD, 0, 0, _CHILD_PID), (_COPY_TO_X, 0, 0, 0), (_LOAD, 0, 0, _CHILD_TGID)]
    program += [(_IF_EQUAL_X, 1, 0, 0), drop, (_LOAD, 0, 0, _PARENT_TGID)]
    pids = sorted(parents or ())
    for start in range(0, len(pids), _MAX_JUMP):
        block = pids[start : start + _MAX_JUMP]
        program += [(_IF_EQUAL, len(block) - i, 0, socket.htonl(pid)) for i, pid in enumerate(block)]
        program += [(_JUMP, 0, 0, 1), keep]
    program.append(keep if parents is None else drop)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


class ForkWatch:
    """The kernel does the filtering, so a storm of forks from launchers does not even wake us."""

    def __init__(self) -> None:
        """Raises OSError where the connector is closed to us: in a container, or without root before 6.6."""
        self._parents: Set[int] | None = None
        self._socket = socket.socket(
            socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_CONNECTOR
        )
        try:
            self._subscribe()
            self.watch(frozenset())
        except OSError:
            self._socket.close()
            raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def watch(self, parents: Set[int]) -> None:
        if parents != self._parents:
            try:
                self._attach(_filter(parents))
            except OSError as error:
                # The filter is larger than net.core.optmem_max or BPF allows.
                if error.errno not in (errno.ENOMEM, errno.EINVAL):
                    raise
                self._attach(_filter(None))
            self._parents = parents

    def read(self) -> tuple[list[tuple[int, int]], bool]:
        """The (parent, child) pairs since the last call, with 0 for an exec, and whether some were lost."""
        forks: list[tuple[int, int]] = []
        lost = False
        while True:
            try:
                event = self._socket.recv(256)
            except BlockingIOError:
                return forks, lost
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                lost = True
            else:
                what, parent, child = struct.unpack_from("=I16xII", event, _WHAT)
                if self._parents and parent in self._parents:
                    forks.append((parent, child if what == _FORK else 0))

    def _subscribe(self) -> None:
        self._socket.bind((0, _CN_PROC))
        body = struct.pack("=IIIIHHI", _CN_PROC, _CN_PROC, 0, 0, 4, 0, _LISTEN)
        self._socket.send(struct.pack("=IHHII", 16 + len(body), _NLMSG_DONE, 0, 0, 0) + body)
        # The answer is queued before `send` returns. Another namespace gets none, and `recv` raises.
        while struct.unpack_from("=I", answer := self._socket.recv(256), _WHAT)[0]:
            pass
        if code := struct.unpack_from("=I", answer, _ACK_ERROR)[0]:
            raise OSError(code, os.strerror(code))

    def _attach(self, program: bytes) -> None:
        buffer = ctypes.create_string_buffer(program, len(program))
        length = min(len(program) // 8, 0xFFFF)
        self._socket.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", length, ctypes.addressof(buffer))
        )
