"""The kernel's broadcasts. pyroute2 subscribes, and we read: its reader blocks, and is slow in a storm."""

import socket
from contextlib import closing, suppress

from pyroute2.netlink import NLMSG_DONE
from pyroute2.netlink.connector import cn_proc
from pyroute2.netlink.uevent import MONITOR_GROUP_KERNEL, MarshalUevent, UeventSocket


def subscribe_to_processes() -> socket.socket:
    """The proc connector. Its first event of kind 0 acknowledges this. Raises OSError."""
    request = cn_proc.proc_event_control()
    request.update(
        idx=cn_proc.CN_IDX_PROC, val=cn_proc.CN_VAL_PROC, len=4, action=cn_proc.PROC_CN_MCAST_LISTEN
    )
    with closing(cn_proc.ProcEventSocket()) as connector:
        # Its `control` would wait for ever in a container, where nothing answers.
        request["header"]["type"] = NLMSG_DONE
        request.encode()
        channel = _detached(connector.fileno())
    try:
        # Its `bind` would turn a refusal into a KeyError.
        channel.bind((0, cn_proc.CN_IDX_PROC))
        channel.send(request.data)
    except OSError:
        channel.close()
        raise
    return channel


class Uevents:
    """Tells of devices that come and go. In a sandbox it may hear nothing."""

    def __init__(self) -> None:
        self._channel = None
        with suppress(OSError), closing(UeventSocket()) as uevents:
            uevents.bind(MONITOR_GROUP_KERNEL)
            self._channel = _detached(uevents.fileno())

    def changed(self, subsystems: frozenset[str]) -> frozenset[str]:
        """Those of the subsystems in which a device may have come, gone or changed since the last call."""
        changed: set[str] = set()
        while self._channel:
            try:
                message = self._channel.recv(8192).decode(errors="replace").encode()
            except BlockingIOError:
                break
            except OSError:  # Events were lost.
                changed |= subsystems
            else:
                changed |= {event.get("SUBSYSTEM") for event in MarshalUevent().parse(message)}
        return subsystems & changed

    def close(self) -> None:
        if self._channel:
            self._channel.close()


def _detached(descriptor: int) -> socket.socket:
    channel = socket.fromfd(descriptor, socket.AF_NETLINK, socket.SOCK_DGRAM)
    channel.setblocking(False)
    return channel
