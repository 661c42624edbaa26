import os
import subprocess
import threading

import pytest

from gpenergyd.host.kernel.netlink import subscribe_to_processes
from gpenergyd.host.threads.forks import ForkWatch


@pytest.fixture
def forks():
    try:
        watch = ForkWatch(subscribe_to_processes())
    except OSError:
        pytest.skip("the proc connector is closed to this user")
    yield watch
    watch.close()


def test_fork_and_exec_are_heard_in_order_and_a_new_thread_is_not(forks):
    thread = threading.Thread()
    thread.start()
    with subprocess.Popen(["true"]) as child:
        pass
    us, events = os.getpid(), list(forks.read())
    ours = [(pid, new) for pid, _, new in events if pid in (us, child.pid)]
    assert ours == [(us, child.pid), (child.pid, 0)]
    assert thread.native_id not in [new for _, _, new in events]
