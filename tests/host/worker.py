"""A light periodic load that takes orders on standard input, and answers each with a process or thread id."""

import hashlib
import os
import select
import signal
import sys
import threading
import time


def potter():
    while True:
        time.sleep(0.004)


def spawn(depth, setsid=False):
    """Start a sleeping descendant. Those in between exit, so that below depth 1 it is an orphan."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        if setsid:
            os.setsid()
        for _ in range(depth - 1):
            if os.fork():
                os._exit(0)
        os.write(writer, b"%d" % os.getpid())
        time.sleep(600)
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        return int(os.read(pipe.fileno(), 20))


def launch():
    """Start another program."""
    return os.posix_spawnp("sleep", ["sleep", "600"], os.environ)


def fan_out(threads):
    """Every so often, all these threads work at once."""

    def work():
        while True:
            time.sleep(0.3 - time.monotonic() % 0.3)
            hashlib.pbkdf2_hmac("sha256", b"", b"", 400_000)  # It releases the GIL.

    for _ in range(threads):
        threading.Thread(target=work, daemon=True).start()
    return threads


def start_thread():
    thread = threading.Thread(target=potter, daemon=True)
    thread.start()
    return thread.native_id


def become(*command):
    print(os.getpid(), flush=True)
    os.execvp(command[0], command)


def rename(name, tid=None):
    with open(f"/proc/self/task/{tid or os.getpid()}/comm", "wb") as comm:
        comm.write(name)
    return os.getpid()


signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print(os.getpid(), flush=True)
while True:
    if select.select([sys.stdin], [], [], None if "idle" in sys.argv else 0.004)[0]:
        print(eval(sys.stdin.readline() or "os._exit(0)"), flush=True)
