import os
import signal
import subprocess

import pytest

from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.host.threads.command_tree import CommandTree
from gpenergyd.host.threads.processes import ProcessTable
from tests.host.rig import wait_for


class Shell:
    def __init__(self, mark):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(["sh"], stdin=pipe, stdout=pipe, env=os.environ | {"MARK": str(mark)})
        self.pid, self.orphans = self.process.pid, []

    def orphan(self, prefix):
        """One whose parent has ended, in a session of its own."""
        self.process.stdin.write(f"echo $({prefix} setsid sleep 600 >&- & echo $!)\n".encode())
        self.process.stdin.flush()
        self.orphans.append(pid := int(self.process.stdout.readline()))
        wait_for(lambda: Procfs().command_line(pid) == "sleep 600")
        return pid

    def close(self):
        for pid in self.orphans:
            os.kill(pid, signal.SIGKILL)
        self.process.communicate()


@pytest.mark.parametrize("connector", [True, False])
def test_orphans_are_known_by_their_forks_or_else_by_their_environment(request, monkeypatch, connector):
    command, stranger = Shell(mark=os.getpid()), Shell(mark=1)
    request.addfinalizer(command.close)
    request.addfinalizer(stranger.close)
    tree = CommandTree(command.pid, "MARK")
    if tree.forks:
        request.addfinalizer(tree.forks.close)
    if not connector:
        tree.forks = None
    elif not tree.forks:
        pytest.skip("the proc connector is closed to this user")
    ours, theirs = command.orphan("env -i" if connector else ""), stranger.orphan("")
    # The daemon is an orphan itself, which this process is not.
    monkeypatch.setattr(os, "getppid", lambda: Procfs().stat(theirs).parent)
    table = ProcessTable(tree, os.getpid(), tree_only=True)
    assert [process.pid for pid in (ours, theirs) for process in table.add(pid)] == [ours]
