"""A Controller in closed loop with a machine that obeys it, and the topologies that tests share."""

import numpy as np

from gpenergyd.config import load_config
from gpenergyd.control.controller import Controller
from gpenergyd.model.sample import Sample
from gpenergyd.model.topology import Core, Topology


def smt(cores, packages=1, caches=1):
    """Numbered as Intel servers are: every core's first thread, then the second ones. A node a package."""
    return Topology(
        tuple(
            Core(
                (n, n + cores),
                package=n * packages // cores,
                node=n * packages // cores,
                cache_group=n * packages * caches // cores,
                removable=n > 0,
            )
            for n in range(cores)
        )
    )


def hybrid():
    """CPUs 0-7 are four fast cores, and 8-15 eight efficiency cores."""
    fast = [Core((2 * n, 2 * n + 1), removable=n > 0) for n in range(4)]
    return Topology((*fast, *(Core((cpu,), capacity=0.6, efficiency=True) for cpu in range(8, 16))))


class Rig:
    def __init__(self, topology, *settings, **parts):
        self.topology = Topology.uniform(topology) if isinstance(topology, int) else topology
        self.config = load_config(assignments=settings)
        self.controller = Controller(self.topology, self.config, **parts)
        self.time = 0.0

    @property
    def plan(self):
        return self.controller.plan

    @property
    def open_cpus(self):
        return self.plan.active if self.plan.enforce else frozenset(self.topology.cpus)

    @property
    def active_cores(self):
        return [core for core in self.topology.cores if core.cpus[0] in self.plan.active]

    def step(self, work, stuck=None, **fields):
        """`work` spreads over the active CPUs. `stuck` maps CPUs to load that stays where it is."""
        cpus, tick = self.open_cpus, self.config.predictor.tick
        offline = self.plan.offline if self.plan.enforce else ()
        loads = [work / len(cpus) * (cpu in cpus) + (stuck or {}).get(cpu, 0) for cpu in self.topology.cpus]
        utilization = np.where([cpu in offline for cpu in self.topology.cpus], np.nan, np.minimum(loads, 1.0))
        self.time += tick
        plan = self.controller.step(Sample(self.time, 1.7e9 + self.time, tick, utilization, **fields))
        assert sorted([*plan.active, *plan.parked, *plan.offline]) == list(self.topology.cpus)
        for part in (plan.active, plan.offline):
            assert all(
                part.issuperset(core.cpus) or part.isdisjoint(core.cpus) for core in self.topology.cores
            )
        return plan

    def run(self, ticks, work, stuck=None, **fields):
        return [self.step(work, stuck, **fields) for _ in range(ticks)]

    def settle(self, work, stuck=None, **fields):
        return self.run(40, work, stuck, **fields)[-1]
