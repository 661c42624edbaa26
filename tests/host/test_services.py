"""Real threads that wait for a CPU, and that run at once."""

import time

from gpenergyd.model.cpus import NO_CPUS
from gpenergyd.model.plan import Plan
from tests.host.rig import LAST, REST, wait_for


def pool_of(rig):
    worker = rig.worker("idle")
    worker.do("rename(b'pool')")
    worker.do("fan_out(2)")
    rig.start()
    rig.await_movable(worker)
    return worker


def reported(rig, condition):
    def look():
        end = time.monotonic() + 0.4
        while time.monotonic() < end:
            time.sleep(0.005)
            rig.settle()
        rig.scan()
        sample = rig.tick()
        return sample and any(map(condition, sample.services.values()))

    return wait_for(look)


def test_pool_is_looked_at_before_any_core_is_parked(rig):
    pool_of(rig)
    # How many of its threads get to run at once depends on the machine's other load.
    assert reported(rig, lambda service: service.fan_out and service.fan_out.turn > 0.001)


def test_threads_that_share_a_cpu_are_seen_to_wait(rig):
    pool_of(rig)
    rig.follow(Plan(LAST, REST, NO_CPUS, ""))
    assert reported(rig, lambda service: service.packed and service.waiting > 0.3 * service.running > 0)
