"""Kills this process, as `kill -9` would, at a chosen step of its changes to the machine."""

import itertools
import os
import signal
import sys
import threading

_CHANGES = {"sched_setaffinity", "write", "replace", "unlink", "sendall", "__exit__"}


def arm(step):
    """Each system call that changes something is two steps: just before it, and just after it.

    Returns a counter whose next value is the number of steps taken.
    """
    steps = itertools.count()

    def trip(frame, event, function):
        ours = "gpenergyd/" in frame.f_code.co_filename or "pathlib" in frame.f_code.co_filename
        # Opening a kernel's file leaves it as it is, but opening a built one empties it.
        events = ("c_return",) if frame.f_code.co_name == "write_value" else ("c_call", "c_return")
        if ours and event in events and _is_change(function) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    threading.setprofile(trip)
    sys.setprofile(trip)
    return steps


def _is_change(function):
    return function.__name__ in _CHANGES and not isinstance(function.__self__, str | bytes)
