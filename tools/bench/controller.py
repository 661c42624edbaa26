"""What a tick of deciding costs: the Predictor and Sizer, and the rest of the Controller."""

import time
from unittest.mock import patch

import numpy as np

from gpenergyd.config import Config, MigratorConfig
from gpenergyd.control.controller import Controller
from gpenergyd.control.predictor import Predictor
from gpenergyd.control.sizing import Sizer
from gpenergyd.model.sample import Sample
from gpenergyd.model.topology import Topology

TICKS = 1500


def record(topology: Topology, config: Config, spread: float) -> tuple[list[Sample], list, list, float]:
    """A closed loop: its samples, the Predictor's and Sizer's answers, and how often the plan changed."""
    controller, cpus = Controller(topology, config), len(topology.cpus)
    samples, forecasts, sizings, changes = [], [], [], 0
    sizer_update = Sizer.update
    with patch.object(Sizer, "update", lambda *args: sizings.append(sizer_update(*args)) or sizings[-1]):
        for tick in range(TICKS):
            plan, utilization = controller.plan, np.zeros(cpus)
            demand = cpus * (0.3 + spread * np.sin(tick / 4))
            utilization[list(plan.active)] = min(1, demand / len(plan.active))
            utilization[list(plan.offline)] = np.nan
            samples.append(Sample(tick, tick, 1.0, utilization, waiting=0.0))
            changes += controller.step(samples[-1]).active != plan.active
            forecasts.append(controller.plan.forecast)
    return samples, forecasts, sizings, changes / TICKS


def microseconds(topology: Topology, config: Config, samples: list[Sample]) -> float:
    step = Controller(topology, config).step
    start = time.process_time()
    for sample in samples:
        step(sample)
    return (time.process_time() - start) / len(samples) * 1e6


def own_share(
    topology: Topology, config: Config, samples: list[Sample], forecasts: list, sizings: list
) -> float:
    forecast, sizing = iter(forecasts).__next__, iter(sizings).__next__
    with (
        patch.object(Predictor, "update", lambda *_: forecast()),
        patch.multiple(Sizer, update=lambda *_: sizing(), blocking=lambda *_: 0.0),
    ):
        return microseconds(topology, config, samples)


def main() -> None:
    print("| CPUs | load | offline | ticks with a change | whole step, µs | without Predictor and Sizer |")
    print("|---|---|---|---|---|---|")
    for cpus in (32, 512):
        for load, spread, offline in (
            ("steady", 0, "auto"),
            ("steady", 0, "always"),
            ("swinging", 0.2, "auto"),
        ):
            topology, config = Topology.uniform(cpus), Config(migrator=MigratorConfig(offline=offline))
            samples, forecasts, sizings, changes = record(topology, config, spread)
            whole = microseconds(topology, config, samples)
            own = min(own_share(topology, config, samples, forecasts, sizings) for _ in range(3))
            print(f"| {cpus} | {load} | {offline} | {changes:.0%} | {whole:.0f} | {own:.0f} |", flush=True)


if __name__ == "__main__":
    main()
