"""Replay with and without the daily rhythm, on a machine that takes cores offline."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gpenergyd.config import Config
from gpenergyd.model.errors import InputError
from gpenergyd.replay.machine import Progress, run_controller
from gpenergyd.replay.scores import Scorer

_MIN_DAYS = 2  # one to learn the rhythm from, and one to use it on


@dataclass(frozen=True)
class OfflineScores:
    """The costs and gains of offlining, as shares of the whole trace, its first days included."""

    met_offline: float
    """The share of demand that arrived when `max_blocking` called for more CPUs than were online."""
    beyond_online: float
    """The share of demand that the online CPUs could not have served even at full load."""
    offline: float
    """The share of the machine's CPU time that was spent offline."""


@dataclass(frozen=True)
class RhythmEffect:
    with_rhythm: OfflineScores
    without_rhythm: OfflineScores
    fixed_reserve: OfflineScores
    """Without the rhythm, but with as many CPUs always online as cost the same offline time."""


def compare_rhythm(
    demand: NDArray[np.float64],
    cpus: int,
    times: NDArray[np.float64],
    config: Config,
    progress: Progress | None = None,
) -> RhythmEffect:
    """Run the Controller twice with `offline = "always"`. `progress` counts to twice the rows."""
    if (days := (times[-1] - times[0]) / 86400) < _MIN_DAYS:
        raise InputError(f"the rhythm needs a trace of at least {_MIN_DAYS} days, and this has {days:.2g}")
    seen = ~np.isnan(demand)
    offered, needed = demand[seen], Scorer(demand, cpus, config.migrator.max_blocking).oracle[seen]

    def online(rhythm: bool, rows_before: int) -> NDArray[np.int64]:
        settings = replace(
            config,
            predictor=replace(config.predictor, rhythm=rhythm),
            migrator=replace(config.migrator, offline="always"),
        )
        show = (lambda rows: progress(rows_before + rows)) if progress else None
        return run_controller(demand, cpus, times, settings, show).online[seen]

    def scores(online: NDArray[np.int64]) -> list[float]:
        total = offered.sum() or 1.0
        met, beyond = offered[online < needed].sum(), np.maximum(offered - online, 0).sum()
        return [float(met / total), float(beyond / total), float(1 - online.mean() / cpus)]

    without, ours = online(False, 0), scores(online(True, len(demand)))
    reserves = np.array([scores(np.maximum(without, floor)) for floor in range(cpus, without.min() - 1, -1)])
    equal_cost = [float(np.interp(ours[-1], reserves[:, -1], column)) for column in reserves.T]
    return RhythmEffect(OfflineScores(*ours), OfflineScores(*scores(without)), OfflineScores(*equal_cost))


def describe_rhythm(effect: RhythmEffect) -> list[str]:
    """The comparison in sentences, for a terminal or a page."""
    ours, without = effect.with_rhythm, effect.without_rhythm
    return [
        f'With offline = "always", {ours.met_offline:.2%} of the demand met offline cores with the rhythm, '
        f"and {without.met_offline:.2%} without it.",
        f"CPUs were offline {ours.offline:.1%} of the time with it, and {without.offline:.1%} without.",
        "A fixed reserve of online CPUs that cost the same offline time would have left "
        f"{effect.fixed_reserve.met_offline:.2%}.",
    ]
