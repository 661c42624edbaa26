import os
import subprocess

import pytest

from gpenergyd.host.threads.forks import ForkWatch


@pytest.fixture
def forks():
    try:
        watch = ForkWatch()
    except OSError:
        pytest.skip("the proc connector is closed to this user")
    yield watch
    watch.close()


def fork():
    with subprocess.Popen(["true"]) as child:
        return os.getpid(), child.pid


# The last is more than any filter holds.
@pytest.mark.parametrize("others", [0, 600, 9000])
def test_fork_of_a_watched_process_is_heard(forks, others):
    forks.watch({os.getpid(), *range(2**22 + 1, 2**22 + 1 + others)})
    expected = fork()
    assert forks.read()[0] == [expected]


def test_forks_of_others_do_not_even_reach_the_socket(forks):
    forks.watch({2**22 + 1})
    forks.read()
    fork()
    with pytest.raises(BlockingIOError):
        os.read(forks.fileno(), 256)
