"""Score the daemon's rule beside its peers' on public traces, and time it.

GPENERGYD_DATA=DIR python -m tools.bench.replay [--full] [PART...]
"""

import argparse
import time
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from gpenergyd.config import Config, MigratorConfig, PredictorConfig
from gpenergyd.control.predictor import Predictor
from gpenergyd.control.sizing import WARM_UP, Sizer
from gpenergyd.replay.result import Replay
from gpenergyd.replay.run import replay, total_demand
from tools.bench import replay_traces
from tools.bench.inputs import data_folder
from tools.bench.replay_traces import Load
from tools.markdown import print_head, print_row

PARTS = ("suite", "sets", "ablation", "forecasters", "speed")
_FIT_ROWS, _TEST_ROWS = 250, 150
_MODELS = {"gpenergyd": "experts", 'gpenergyd, `model` "paper"': "paper"}

Array = NDArray[np.float64]


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print_head(*heads)
    for row in rows:
        print_row(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row))


def _replays(
    loads: Iterable[Load], max_blocking: float = 0.1, model: Literal["experts", "paper"] = "experts"
) -> list[Replay]:
    config = Config(PredictorConfig(model=model), MigratorConfig(max_blocking=max_blocking))
    return [replay(load.utilization, load.times, config) for load in loads]


@cache
def _suite(data: Path) -> list[Replay]:
    return _replays(replay_traces.suite(data))


def _scores(replays: Sequence[Replay], rule: int) -> Array:
    """Rows of waste, blocking and parked, with a column a trace."""
    scores = (result.outcomes[rule].scores for result in replays)
    return np.array([(score.waste, score.blocking, score.parked) for score in scores]).T


def _changes(replays: Sequence[Replay], rule: int) -> float:
    return float(np.mean([np.mean(np.diff(result.outcomes[rule].active) != 0) for result in replays]))


def _error(result: Replay) -> float:
    return result.accuracy.rmse / result.accuracy.last_value_rmse


def _geometric_mean(values: Sequence[float] | Array) -> float:
    return float(np.exp(np.log(values).mean()))


def compare_rules(data: Path) -> None:
    replays = _suite(data)
    rules = [(outcome.name, _scores(replays, rule)) for rule, outcome in enumerate(replays[0].outcomes)]
    _table(
        ("rule", "waste", "blocking", "parked", "worst blocking", "traces over 0.10", "changes"),
        (
            (name, *scores.mean(axis=1), scores[1].max(), (scores[1] > 0.1).sum(), _changes(replays, rule))
            for rule, (name, scores) in enumerate(rules)
        ),
    )
    _table(
        ("trace", "CPUs", "waste", "blocking", "parked", "error", "coverage"),
        (
            (load.name, result.cpus, *ours, _error(result), result.accuracy.coverage)
            for load, result, ours in zip(replay_traces.suite(data), replays, rules[0][1].T, strict=True)
        ),
    )


def _summary(name: str, replays: Sequence[Replay]) -> tuple[object, ...]:
    (waste, blocking, _), errors = _scores(replays, 0), [_error(result) for result in replays]
    names = [outcome.name for outcome in replays[0].outcomes]
    peer_waste, peer_blocking, _ = _scores(replays, names.index("threshold")).mean(axis=1)
    ours = waste.mean(), blocking.mean(), blocking.max()
    forecast = _geometric_mean(errors), max(errors), np.mean([result.accuracy.coverage for result in replays])
    return name, len(replays), *ours, f"{peer_waste:.3f}, {peer_blocking:.3f}", *forecast


def compare_sets(data: Path, full: bool) -> None:
    sets = [
        ('suite, `model` "paper"', replay_traces.suite(data), 0.1, "paper"),
        ("suite, `max_blocking` 0.01", replay_traces.suite(data), 0.01),
        ("suite, `max_blocking` 0.2", replay_traces.suite(data), 0.2),
        ("Bitbrains", replay_traces.bitbrains(data), 0.1),
        ("outside the suite", replay_traces.outside_the_suite(data), 0.1),
        ("2, 4 and 8 CPUs", replay_traces.small_machines(data), 0.1),
        ("PlanetLab", replay_traces.planetlab(data), 0.1),
        ("PlanetLab, other machines", replay_traces.planetlab(data, first=2), 0.1),
    ]
    if full:
        sets.append(("Bitbrains, every row", replay_traces.bitbrains(data, rows=9000), 0.1))
        sets.append(("Bitbrains on 8 CPUs", replay_traces.bitbrains(data, cpus=8), 0.1))
    heads = "waste", "blocking", "worst blocking", "threshold's waste, blocking", "error", "worst error"
    _table(
        ("set", "traces", *heads, "coverage"),
        [_summary("suite", _suite(data)), *(_summary(name, _replays(*how)) for name, *how in sets)],
    )


def ablate(data: Path) -> None:
    """Switch off one part of sizing at a time, by a constant that makes it do nothing."""
    parts = {
        "nothing": ("sizing.WARM_UP", WARM_UP),
        "the errors": ("sizing._PRICE", 0.0),
        "the feedback": ("sizing._GAIN", 0.0),
        "the cap on the price": ("sizing._CAP_TICKS", 1e-9),
        "earlier leaps, for hidden demand": ("predictor._GUESS_WEIGHT", 1e9),
        "hysteresis": ("floors._HYSTERESIS_SECONDS", 1e-9),
    }
    sets = (
        list(replay_traces.suite(data)),
        list(replay_traces.bitbrains(data))[::3],
        list(replay_traces.planetlab(data)),
    )

    def row(name: str) -> tuple[object, ...]:
        with patch(f"gpenergyd.control.{parts[name][0]}", parts[name][1]):
            runs = [_replays(loads) for loads in sets]
        scores = [_scores(replays, 0) for replays in runs]
        cells = (
            f"{waste.mean():.3f}, {blocking.mean():.3f}, {blocking.max():.3f}"
            for waste, blocking, _ in scores
        )
        return name, *cells, _geometric_mean([_error(each) for each in runs[1]]), _changes(runs[0], 0)

    _table(
        ("without", "suite", "a third of Bitbrains", "PlanetLab", "Bitbrains' error", "suite's changes"),
        map(row, parts),
    )


def _ours(model: str, utilization: Array) -> tuple[Array, Array]:
    predictor, steps = Predictor(utilization.shape[1], model), []
    for demand, row in zip(total_demand(utilization).tolist(), utilization, strict=True):
        steps.append((predictor.forecast.demand, 1.96 * predictor.forecast.demand_sd))
        predictor.update(demand, row, False)
    means, bands = np.array(steps[_FIT_ROWS:]).T
    return means, bands


def _statsforecast(name: str, demand: Array) -> tuple[Array, Array]:
    from statsforecast import models

    with warnings.catch_warnings(action="ignore"):
        model = getattr(models, name)().fit(demand[:_FIT_ROWS])
        steps = [model.forward(demand[row : row + _FIT_ROWS], h=1, level=[95]) for row in range(_TEST_ROWS)]
    means, highs = np.array([(np.ravel(step["mean"])[0], np.ravel(step["hi-95"])[0]) for step in steps]).T
    return means, highs - means


def _forecaster_row(name: str, samples: Sequence[Array]) -> tuple[object, ...]:
    errors, coverages, start = [], [], time.process_time()
    for utilization in samples:
        demand = total_demand(utilization)
        means, bands = _ours(_MODELS[name], utilization) if name in _MODELS else _statsforecast(name, demand)
        misses = demand[_FIT_ROWS:] - means
        errors.append(np.linalg.norm(misses) / np.linalg.norm(np.diff(demand[_FIT_ROWS - 1 :])))
        coverages.append(np.mean(np.abs(misses) <= bands))
    cost = (time.process_time() - start) / (len(samples) * _TEST_ROWS)
    return name, _geometric_mean(errors), np.median(errors), max(errors), np.mean(coverages), 1e3 * cost


def _windows(load: Load) -> list[Array]:
    """Runs of rows to learn from and then forecast, the latest first."""
    rows, size = load.utilization[~np.isnan(load.utilization).all(axis=1)].clip(0, 1), _FIT_ROWS + _TEST_ROWS
    return [rows[end - size : end] for end in range(len(rows), size - 1, -size)]


def compare_forecasters(data: Path) -> None:
    """Each learns from the same rows and then forecasts the next ones in turn, seeing all the demand."""
    windows = [_windows(load) for load in replay_traces.suite(data)]
    last, earlier = [each[0] for each in windows], [window for each in windows for window in each[1:]]
    names = list(_MODELS)
    if find_spec("statsforecast"):
        # Its import is no part of its cost.
        _statsforecast("AutoETS", total_demand(last[0]))
        names += ["AutoETS", "AutoARIMA"]
    else:
        print("\nstatsforecast is not installed: pip install -e '.[bench]'")
    for title, samples in (("last", last), ("earlier", earlier)):
        heads = "error", "median error", "worst error", "coverage", "ms a forecast"
        _table((f"the {len(samples)} {title} windows", *heads), (_forecaster_row(n, samples) for n in names))


def restless_load(rows: int, cpus: int) -> Array:
    """A daily swing, a job every minute, and noise that changes the active CPUs on most ticks."""
    random, ticks = np.random.default_rng(0), np.arange(rows)
    level = 0.3 + 0.15 * np.sin(ticks * 2 * np.pi / 86400) + 0.1 * (ticks % 60 == 0)
    return (level + random.normal(0, 0.05, rows))[:, None].clip(0) * random.uniform(0.5, 1.5, (rows, cpus))


def _tick_costs(cpus: int) -> tuple[object, ...]:
    predictor, sizer, servers, costs = Predictor(cpus), Sizer(0.1), float(cpus), []
    for utilization in restless_load(3000, cpus).clip(0, 1):
        served, start = min(servers, utilization.sum()), time.thread_time()
        forecast = predictor.update(served, utilization, served >= servers)
        servers = max(1.0, sizer.update(forecast, served, servers, cpus).servers)
        costs.append(time.thread_time() - start)
    return cpus, 1e3 * np.mean(costs), 1e3 * max(costs[1:]), 1e3 * costs[0]


def time_it() -> None:
    _table(("CPUs", "mean tick, ms", "longest tick, ms", "first tick, ms"), map(_tick_costs, (2, 32, 512)))
    utilization, start = restless_load(86400, 32), time.process_time()
    replay(utilization, np.arange(86400.0), Config())
    print(f"\nA day of 1 s samples from 32 CPUs, with every peer: {time.process_time() - start:.1f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--full", action="store_true", help="add Bitbrains at full length and on 8 CPUs")
    arguments = parser.parse_args()
    parts = set(arguments.parts or PARTS)
    if not parts <= set(PARTS):
        parser.error(f"a PART is one of {', '.join(PARTS)}")
    threadpool_limits(1)
    if "suite" in parts:
        compare_rules(data_folder())
    if "sets" in parts:
        compare_sets(data_folder(), arguments.full)
    if "ablation" in parts:
        ablate(data_folder())
    if "forecasters" in parts:
        compare_forecasters(data_folder())
    if "speed" in parts:
        time_it()


if __name__ == "__main__":
    main()
