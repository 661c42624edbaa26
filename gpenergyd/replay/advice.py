"""What an operator should do about a replay, in the words that the terminal, the page and JSON share."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from gpenergyd.gp.model import median_step
from gpenergyd.model.power import EnergyEstimate
from gpenergyd.model.text import roughly
from gpenergyd.replay.hosts import listed
from gpenergyd.replay.result import Replay

_FEWEST_ROWS = 64  # half of a short trace is not scored, and in the rest one burst would decide
_LITTLE = 0.1  # of the CPUs: a meter could hardly tell so few sleeping cores from noise
_OVER_LIMIT = 1.2  # times max_blocking: the Sizer steers for the limit, so it ends a little to either side
_COARSE_SECONDS = 2.5  # the daemon ticks every second, so a longer row averages bursts away
_BRIEF_SECONDS = 12 * 3600  # less can lie wholly in a night
MOSTLY_GUESSED = 0.5  # of the time without power samples, beyond which an estimate is mostly extrapolation
_BEST_HOSTS = 3  # enough to see whether a trial's result repeats

_NOT_SAVED = "Parked is not saved: idle CPUs sleep anyway, so the saving may be large or nothing."
_TRIAL = (
    ("gpenergyctl doctor", "tells whether its parked cores could sleep deeply"),
    ("sudo gpenergyctl trial", "measures the watts saved, in half an hour"),
)
_RECORD = (("gpenergyctl record load.csv --for 1d", "records a day, a row a second"),)
_DOCTOR = (("gpenergyctl doctor", "looks for other ways to save"),)


class Verdict(StrEnum):
    TRY = "worth a trial"
    BURSTY = "bursty"
    LITTLE = "little to park"
    SHORT = "too short"
    NO_SAVING = "no saving shown"


@dataclass(frozen=True)
class Summary:
    """One host's replay in a few numbers. Demand is in CPUs, and the scores are the daemon's."""

    cpus: int
    rows: int
    """Those with a value."""
    step_seconds: float
    mean_demand: float
    peak_demand: float
    parkable_cpus: float
    """The mean number of parked CPUs, by which hosts are ranked."""
    parked: float
    waste: float
    blocking: float
    verdict: Verdict


@dataclass(frozen=True)
class Recommendation:
    verdict: Verdict
    headline: str
    reasons: list[str]
    warnings: list[str]
    where: str
    """On which hosts to take the next steps."""
    next_steps: Sequence[tuple[str, str]]
    """Each command, and what it does."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summarize(replay: Replay, times: NDArray[np.float64], demand: NDArray[np.float64]) -> Summary:
    """`times` and `demand` are the whole trace, of which `replay` may be a sample."""
    known, scores = ~np.isnan(demand), replay.outcomes[0].scores
    demand, verdict = demand[known], Verdict.TRY
    if len(demand) < _FEWEST_ROWS:
        verdict = Verdict.SHORT
    elif scores.parked < _LITTLE:
        verdict = Verdict.LITTLE
    elif scores.blocking > _OVER_LIMIT * replay.max_blocking:
        verdict = Verdict.BURSTY
    return Summary(
        cpus=replay.cpus,
        rows=len(demand),
        step_seconds=median_step(times[known]),
        mean_demand=float(demand.mean()),
        peak_demand=float(demand.max()),
        parkable_cpus=scores.parked * replay.cpus,
        parked=scores.parked,
        waste=scores.waste,
        blocking=scores.blocking,
        verdict=verdict,
    )


def _could_park(hosts: Sequence[Summary]) -> str:
    parked, cpus = sum(host.parkable_cpus for host in hosts), sum(host.cpus for host in hosts)
    return f"up to {parked:,.1f} of {counted(cpus, 'CPU')} ({parked / cpus:.0%}) could be parked, on average"


def _durations(seconds: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(roughly, (min(seconds), max(seconds)))))


def _warnings(hosts: Sequence[Summary]) -> list[str]:
    def share(some: Sequence[float]) -> str:
        return f" on {len(some):,} of {len(hosts):,} hosts" if len(some) < len(hosts) else ""

    warnings = []
    if steps := [host.step_seconds for host in hosts if host.step_seconds > _COARSE_SECONDS]:
        warnings.append(
            f"Rows are {_durations(steps)} apart{share(steps)}. Such coarse rows hide bursts, so the daemon "
            "may park less and delay more. To see them, use gpenergyctl record."
        )
    lengths = (host.rows * host.step_seconds for host in hosts if host.verdict is not Verdict.SHORT)
    if brief := [seconds for seconds in lengths if seconds < _BRIEF_SECONDS]:
        warnings.append(f"A trace of only {_durations(brief)}{share(brief)} may miss the busy hours.")
    return warnings


def _energy(energy: EnergyEstimate | None) -> tuple[bool, str]:
    """Whether the power samples speak against parking, and what they say."""
    if energy is None:
        return False, _NOT_SAVED
    saved = energy.saved_kwh
    if energy.no_data_share > MOSTLY_GUESSED:
        return False, f"{_NOT_SAVED} The power samples do not cover this load."
    if saved.low <= 0:
        return True, "Parked is not saved: by the power samples, parking " + (
            "would cost energy." if saved.high < 0 else "shows no saving."
        )
    mean, low, high = (1000 * kwh / energy.hours for kwh in (saved.estimate, saved.low, saved.high))
    return False, f"The modelled saving is {mean:,.1f} W (95% interval {low:,.1f} to {high:,.1f})."


def recommend(replay: Replay, energy: EnergyEstimate | None = None) -> Recommendation:
    host, (against, saving) = summarize(replay, replay.times, replay.demand), _energy(energy)
    verdict = Verdict.NO_SAVING if against and host.verdict in (Verdict.TRY, Verdict.BURSTY) else host.verdict
    could, reasons = _could_park([host]), [saving]
    if host.verdict is Verdict.BURSTY:
        reasons.append(
            f"Bursts made {host.blocking:.0%} of the work wait, over the limit of "
            f"{100 * replay.max_blocking:g}%. Watch the delay that a trial reports."
        )
    short = f"it has {counted(host.rows, 'row')}, and needs {_FEWEST_ROWS}"
    headline, steps = {
        Verdict.TRY: (f"Worth a trial: {could}.", _TRIAL),
        Verdict.BURSTY: (f"Try it with care: {could}, but the load is bursty.", _TRIAL),
        Verdict.LITTLE: (f"Not worth a trial: only {could.removeprefix('up to ')}.", _DOCTOR),
        Verdict.SHORT: (f"Record more first. The trace is too short to judge by: {short}.", _RECORD),
        Verdict.NO_SAVING: (f"Expect no saving, although {could}.", _TRIAL),
    }[verdict]
    return Recommendation(verdict, headline, reasons, _warnings([host]), "on that host", steps)


def recommend_fleet(ranked: dict[str, Summary]) -> Recommendation:
    """For hosts by name, best first."""
    hosts = list(ranked.values())
    verdict = next(each for each in Verdict if any(host.verdict is each for host in hosts))
    best = [name for name, host in ranked.items() if host.verdict is verdict]
    some, first = f"{len(best):,} of {counted(len(hosts), 'host')}", listed(best[:_BEST_HOSTS])
    could = _could_park([ranked[name] for name in best])
    headline, steps = {
        Verdict.TRY: (f"Worth a trial on {some}, where {could}.", _TRIAL),
        Verdict.BURSTY: (f"Try it with care on {some}, where {could}, but the load is bursty.", _TRIAL),
        Verdict.LITTLE: (f"Not worth a trial: there is little to park on {some}.", _DOCTOR),
        Verdict.SHORT: (f"Record more first. No host has the {_FEWEST_ROWS} rows to judge by.", _RECORD),
    }[verdict]
    return Recommendation(verdict, headline, [_NOT_SAVED], _warnings(hosts), f"on {first}", steps)
