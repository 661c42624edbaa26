"""What each part of the demand forecast earns: its errors on public traces with that part taken out.

GPENERGYD_DATA=DIR python -m tools.bench.experts
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from gpenergyd.control.predictor import experts, process
from gpenergyd.replay.run import total_demand
from tools.bench import replay_traces
from tools.bench.inputs import data_folder
from tools.markdown import print_head, print_row

_WARM_UP = 64
Array = NDArray[np.float64]


def forecasts(demand: Array) -> Array:
    """What was forecast for each tick, by experts that see all the demand."""
    model = experts.Experts()
    return np.array([0.0, *map(model.forecast, demand[:-1].tolist())])


def timer_job(period: int, jitter: float, seed: int = 0) -> tuple[Array, list[int]]:
    """Demand, and the first tick of each of 14 runs of a job that adds 8 CPUs to 1 for five seconds.

    Each run starts up to `jitter` ticks early or late, and the ticks drift by 0.1% against the timer.
    """
    random, ticks = np.random.default_rng(seed), np.arange(14 * period)
    starts = (np.arange(14) + 0.5) * period * 1.001 + random.uniform(-jitter, jitter, 14)
    running = (np.minimum(ticks + 1, starts[:, None] + 5) - np.maximum(ticks, starts[:, None])).clip(0)
    demand = 1 + 8 * running.sum(axis=0) + random.normal(0, 0.15, len(ticks))
    return demand, (running > 0.25).argmax(axis=1).tolist()


def foreseen(demand: Array, means: Array, firsts: list[int]) -> list[float]:
    """The share of each run's first tick that was forecast for it, or for one of the two ticks before."""
    return [min(1.0, (means[first - 2 : first + 1].max() - 1) / (demand[first] - 1)) for first in firsts]


def _without(expert: int) -> AbstractContextManager[object]:
    """The expert only repeats the last value, which adds nothing to the others."""
    original = experts.Experts._fuse

    def fuse(self: experts.Experts, demand: float) -> float:
        self._means[expert] = demand
        return original(self, demand)

    return patch.object(experts.Experts, "_fuse", fuse)


def _ablations() -> Iterator[tuple[str, AbstractContextManager[object]]]:
    yield "nothing", nullcontext()
    for expert, name in enumerate(("average", "momentum", "learned", "periodic"), start=1):
        yield f"the {name} expert", _without(expert)
    rough = process.ROUGH_AND_SMOOTH.terms[0]
    yield "the squared-exponential term", patch.object(experts, "ROUGH_AND_SMOOTH", rough)
    yield "the short-term loss", patch.object(experts, "_KEEP", experts._KEEP[[0, 0]])
    yield "the distance penalty", patch.object(experts, "_DISTANCE_PENALTY", 0.0)
    yield "the periodic floor", patch.object(experts, "_PROVEN", 0.0)


def _demands(loads: Iterable[replay_traces.Load]) -> list[Array]:
    return [demand[~np.isnan(demand)] for demand in (total_demand(load.utilization) for load in loads)]


def _errors(demands: list[Array], rows: int = replay_traces.ROWS) -> str:
    """The geometric mean and the worst of our RMSE over the last value's, in pieces of `rows` rows."""
    errors = []
    for demand in demands:
        misses = np.array([(demand - forecasts(demand))[_WARM_UP:], np.diff(demand[_WARM_UP - 1 :])])
        ours, last_value = np.add.reduceat(misses**2, range(0, misses.shape[1], rows), axis=1)
        errors += np.sqrt(ours[last_value > 0] / last_value[last_value > 0]).tolist()
    return f"{np.exp(np.log(errors).mean()):.3f}, {max(errors):.2f}"


def main() -> None:
    threadpool_limits(1)
    data = data_folder()
    makers = replay_traces.suite, replay_traces.outside_the_suite, replay_traces.bitbrains
    suite, outside, bitbrains = (_demands(make(data)) for make in makers)
    jobs = [timer_job(period, 1.0, seed) for period in (60, 240, 300) for seed in range(5)]
    print_head("without", "suite", "outside the suite", "Bitbrains", "in pieces", "job foreseen")
    for name, ablation in _ablations():
        with ablation:
            share = np.mean([foreseen(demand, forecasts(demand), firsts[4:]) for demand, firsts in jobs])
            errors = *map(_errors, (suite, outside, bitbrains)), _errors(bitbrains, rows=150)
            print_row(name, *errors, f"{share:.2f}")


if __name__ == "__main__":
    main()
