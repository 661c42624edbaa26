"""The descriptions of a replay's figures that the terminal and the page share."""

import numpy as np

from gpenergyd.gp.model import median_step
from gpenergyd.model.text import roughly
from gpenergyd.replay.advice import Verdict, counted
from gpenergyd.replay.result import CAVEAT, Replay

MEANINGS = {
    "parked": "CPU time not active",
    "waste": "CPU time active beyond the oracle's",
    "blocking": "work that the rule made wait",
}
VERDICTS = {
    Verdict.BURSTY: "blocking is well over its limit",
    Verdict.LITTLE: "the host is too busy, too spiky or too small",
    Verdict.SHORT: "there are too few rows to judge by",
}


def describe_trace(replay: Replay) -> str:
    apart = f", {roughly(median_step(replay.times))} apart," if len(replay.times) > 1 else ""
    return (
        f"{counted(len(replay.times), 'row')}{apart} on {counted(replay.cpus, 'CPU')}; "
        f"demand averages {np.nanmean(replay.demand):.3g} CPUs and peaks at {np.nanmax(replay.demand):.3g}"
    )


def describe_forecast(replay: Replay) -> str:
    accuracy = replay.accuracy
    if np.isnan(accuracy.rmse + accuracy.last_value_rmse):
        return "There are too few rows to judge the forecast."
    ours, last_value = round(accuracy.rmse, 6), round(accuracy.last_value_rmse, 6)
    return (
        f"The forecast of demand is off by {ours:.3g} CPUs (RMSE), and repeating the last value by "
        f"{last_value:.3g}. Its 95% band holds {accuracy.coverage:.1%} of the rows."
    )


def describe_scoring(replay: Replay) -> str:
    return f"Scores leave out the first {counted(replay.warm_up, 'row')}. {CAVEAT}"
