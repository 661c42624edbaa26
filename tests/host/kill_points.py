"""Kills a host at seeded points of its changes, and checks that a restore gives everything back.

python -m tests.host.kill_points FOLDER COUNT prints how many were killed, and how many of those left changes.
"""

import os
import random
import signal
import sys
import traceback
from pathlib import Path

from gpenergyd.host.irq import interrupts
from gpenergyd.host.kernel.sysfs import parse_mask
from tests.host import tripwire
from tests.host.rig import ALL, OFFLINE, PARKED, REST, WHOLE, Rig, mask
from tests.host.sysroot import WORKQUEUES


def live_and_die(rig, step):
    """In a child, go through every kind of change. Returns the steps taken, or None if it was killed."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            rig.host._hotplug._done = os.eventfd(0)  # Not shared with the children before.
            steps = tripwire.arm(step)
            for plan in (PARKED, PARKED, OFFLINE, PARKED, WHOLE, OFFLINE):
                rig.follow(plan)
                rig.tick()
            rig.host.release()
            os.write(writer, b"%d" % next(steps))
        except BaseException:  # noqa: BLE001
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        taken = pipe.read()
    return None if os.waitpid(pid, 0)[1] == signal.SIGKILL else int(taken)


def state(rig, tids):
    return [
        *map(mask, tids),
        rig.online(),
        rig.machine.irq_cpus(24),
        parse_mask(rig.machine.read(WORKQUEUES)),
    ]


def main(folder, count):
    interrupts._FIRST_RATE_SECONDS = 0
    rig = Rig(folder)
    try:
        workers = [rig.worker() for _ in range(4)]
        pinned = workers[0].do("start_thread()")
        os.sched_setaffinity(pinned, REST)
        tids = [pinned, workers[1].do("start_thread()"), *(worker.pid for worker in workers)]
        rig.start()
        rig.await_movable(*workers)
        before, steps, seeded = state(rig, tids), live_and_die(rig, -1), random.Random(0)
        killed = changed = 0
        while killed < count:
            step = seeded.randrange(steps)
            killed += live_and_die(rig, step) is None
            changed += state(rig, tids) != before
            heir = seeded.choice(workers[1:]).do(seeded.choice(["spawn(1)", "spawn(2)"]))
            assert rig.restore() == [], step
            assert (state(rig, tids), mask(heir)) == (before, ALL), (step, state(rig, [*tids, heir]))
            assert not rig.ledger_path.exists(), step
            rig.end(heir)
        print(killed, changed)
    finally:
        rig.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
