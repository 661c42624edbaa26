"""The daemon's rule and other programs', side by side on one trace."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpenergyd.config import Config
from gpenergyd.model.errors import InputError
from gpenergyd.replay.machine import Progress, run_controller
from gpenergyd.replay.peers import PEERS, Rule
from gpenergyd.replay.result import OURS, Outcome, Replay
from gpenergyd.replay.scores import Scorer

_CELLS_AT_ONCE = 1 << 20  # bounds memory: a single series is broadcast to every CPU, and summing copies it


def total_demand(utilization: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each row's sum, in CPUs. A CPU without a value was offline; a row without any is NaN."""
    parts = np.array_split(utilization, 1 + utilization.size // _CELLS_AT_ONCE)
    return np.concatenate(
        [np.where(np.isnan(rows).all(axis=1), np.nan, np.nansum(rows.clip(0, 1), axis=1)) for rows in parts]
    )


def replay(
    utilization: NDArray[np.float64],
    times: NDArray[np.float64],
    config: Config,
    progress: Progress | None = None,
    threads: int = 1,
) -> Replay:
    """Run and score the daemon's Controller, each peer rule and the oracle on one trace.

    `utilization` has a row for each of `times` and a column for each CPU, from 0 to 1 or NaN. `threads` is
    the number of CPUs in a core, which only the Controller takes into account.
    """
    return replay_demand(total_demand(utilization), utilization.shape[1], times, config, progress, threads)


def replay_demand(
    demand: NDArray[np.float64],
    cpus: int,
    times: NDArray[np.float64],
    config: Config,
    progress: Progress | None = None,
    threads: int = 1,
    peers: Sequence[type[Rule]] = PEERS,
) -> Replay:
    """As `replay`, for each row's demand in CPUs."""
    if np.isnan(demand).all():
        raise InputError("the trace has no row with a value")
    steps = run_controller(demand, cpus, times, config, progress, threads)
    scorer = Scorer(demand, cpus, config.migrator.max_blocking)
    choices = [
        (OURS, "The daemon's own Controller.", steps.active),
        *((peer.name, peer.description, peer(cpus).run(demand)) for peer in peers),
        ("oracle", "Knows each row's demand, and keeps the fewest CPUs within max_blocking.", scorer.oracle),
    ]
    return Replay(
        cpus=cpus,
        max_blocking=config.migrator.max_blocking,
        times=times,
        demand=demand,
        forecast=steps.forecast,
        forecast_sd=steps.forecast_sd,
        outcomes=tuple(Outcome(name, text, active, scorer.score(active)) for name, text, active in choices),
        accuracy=scorer.accuracy(steps.forecast, steps.forecast_sd),
        warm_up=scorer.warm_up,
    )
