"""/proc as it would be if a command were our child, and we adopted its orphans."""

import os
from contextlib import suppress

from gpenergyd.host.kernel.netlink import subscribe_to_processes
from gpenergyd.host.kernel.procfs import Procfs, Stat
from gpenergyd.host.threads.forks import ForkWatch

_BATCH_SECONDS = 0.02
"""Nothing here is urgent, but the socket holds only some hundreds of events without CAP_NET_ADMIN."""


class CommandTree(Procfs):
    """The kernel forgets where an orphan came from. We know one by its fork, or by its environment."""

    def __init__(self, command: int, variable: str) -> None:
        """The command has not started anything yet, and will have our id in this environment variable."""
        super().__init__()
        self._command, self._variable, self._own_pid = command, variable, os.getpid()
        self._started = super().stat(command).start
        self._members = {command}
        self.forks: ForkWatch | None = None
        with suppress(OSError):
            self.forks = ForkWatch(subscribe_to_processes())

    def hear(self) -> float:
        """Call it when `forks` is readable. Returns the seconds for which that may then wait."""
        for parent, _, child in self.forks.read() if self.forks else ():
            if child:
                (self._members.add if parent in self._members else self._members.discard)(child)
        return _BATCH_SECONDS

    def pids(self) -> set[int]:
        pids = super().pids()
        ended = self._members - pids
        self.hear()  # In this order, all that those processes forked has been heard of.
        self._members -= ended
        return pids

    def stat(self, pid: int, tid: int | None = None) -> Stat:
        stat = super().stat(pid, tid)
        if pid == self._own_pid:
            # We are an orphan, so a command that is a container's init has adopted us.
            return stat._replace(parent=0)
        # Whoever adopted us adopts the command's orphans too.
        adopted = stat.parent == os.getppid() != self._command and stat.start >= self._started
        if (pid, stat.start) == (self._command, self._started) or (adopted and self._is_member(pid)):
            return stat._replace(parent=self._own_pid)
        return stat

    def _is_member(self, pid: int) -> bool:
        self.hear()
        if pid not in self._members and self.environment(pid).get(self._variable) == str(self._own_pid):
            self._members.add(pid)
        return pid in self._members
