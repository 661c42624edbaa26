"""Why a plan is as it is: as data, and as the sentences that tell an operator."""

from collections.abc import Mapping
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from gpenergyd.config import Config, MigratorConfig
from gpenergyd.control.savings.experiment import Experiment
from gpenergyd.model.cpus import CpuSet, format_cpus
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.sample import Constraints
from gpenergyd.model.text import printable


class Cause(IntEnum):
    """Of two that ask for the same cores, the earlier is the one told."""

    FORECAST = auto()
    STRAYS = auto()
    PACKETS = auto()
    BURST = auto()
    POOL = auto()
    DELAY = auto()
    SPURTS = auto()
    MIN_ACTIVE = auto()
    PINNED = auto()
    BESIDE_PINNED = auto()
    CPU_BOUND = auto()
    CPUSET = auto()
    WARMING_UP = auto()
    TESTING = auto()
    TRIAL = auto()
    COSTS = auto()


class Why(NamedTuple):
    cause: Cause
    subject: str = ""
    """A unit or a list of CPUs."""
    amount: float = 0.0


class KeptOnline(Enum):
    """Why a parked core does not go offline, though others may."""

    FIXED = "the kernel cannot take them offline"
    LAST = "they are the last of their package or NUMA node"
    NEEDED = "an interrupt or a pinned, real-time or protected thread needs them"
    OFFLINE_AFTER = "they have been parked for less than migrator.offline_after"
    OFFLINE_INTERVAL = "they last went offline less than migrator.offline_interval ago"
    MAX_OFFLINE = "of migrator.max_offline"
    FORECAST = "they are forecast to be needed"


_CLAUSES = {
    Cause.STRAYS: "because most work ran on the parked CPUs anyway, so gpenergyd is standing down",
    Cause.PACKETS: "because packets began to drop",
    Cause.BURST: "because a burst filled the active CPUs",
    Cause.POOL: "because {amount:.0f} threads run at once in {subject}",
    Cause.DELAY: "because parking added {amount:.2f} ms to a wake-up in {subject} (migrator.max_delay_ms)",
    Cause.SPURTS: "because the active CPUs filled up in a burst too short to forecast",
    Cause.MIN_ACTIVE: "because of migrator.min_active",
    Cause.PINNED: "because others have pinned work to CPUs {subject}",
    Cause.BESIDE_PINNED: "so that pinned work has its CPUs to itself",
    Cause.CPU_BOUND: "so that each CPU-bound thread has a fast core of its own",
    Cause.CPUSET: "so that work inside a cpuset does not queue",
    Cause.WARMING_UP: "until the load has been measured",
    Cause.TESTING: "for a short while, to measure what parking saves (savings.experiments)",
    Cause.TRIAL: "for a short while, as the control of `gpenergyctl trial`",
    Cause.COSTS: "because this machine's meter shows that parking costs energy",
}
_UNPROVEN = {
    "unknown": "it is not yet shown to save",
    "costs": "it is measured to cost energy",
    "no difference": "it is measured to save nothing",
    "saves": "it is measured to delay work, or is being measured again",
}
_AUTO = 'migrator.offline = "auto" keeps parked cores online, because {}; "always" overrides that.'


def sentence(
    why: Why, active: int, cpus: int, forecast: Forecast | None, config: MigratorConfig, observing: str
) -> str:
    demand = f"a forecast demand of {forecast.demand if forecast else 0:.2f} CPUs"
    if why.cause is not Cause.FORECAST:
        clause = _CLAUSES[why.cause].format(subject=printable(why.subject) or "general", amount=why.amount)
    elif active < cpus:
        clause = f"to keep blocking within {config.max_blocking * 100:g}% at {demand}"
    else:
        clause = f"because {demand}, with a margin for its recent swings, leaves no core to spare"
    if observing:
        count = f"{active} of {cpus} CPUs" if active < cpus else "every CPU"
        return f"Only observing, because {observing}. If managing, it would keep {count} active {clause}."
    if active == cpus:
        return f"Every CPU is active {clause}."
    return f"{active} of {cpus} CPUs {'is' if active == 1 else 'are'} active {clause}."


def offline_ban(config: MigratorConfig, constraints: Constraints) -> str:
    """Why no core may go offline, not even for an experiment; or empty."""
    if config.offline == "never":
        return 'No core goes offline, because migrator.offline is "never".'
    if constraints.no_hotplug:
        return f"No core goes offline, whatever migrator.offline says, because {constraints.no_hotplug}."
    return _AUTO.format(constraints.guests) if config.offline == "auto" and constraints.guests else ""


def kept_online_note(kept_online: Mapping[KeptOnline, CpuSet]) -> str:
    return " ".join(
        f"Parked CPUs {format_cpus(cpus)} stay online, because {why.value}."
        for why, cpus in kept_online.items()
    )


def unproven_note(experiment: Experiment | None, config: Config) -> str:
    """Why the evidence, or an experiment, keeps every parked core online."""
    if config.migrator.offline == "always":
        return "Parked cores stay online for a short while, to measure savings (savings.experiments)."
    if experiment is None:
        return _AUTO.format("there is no energy meter to show that it saves")
    verdict = experiment.evidence.offlining.verdict
    if verdict == "unknown" and experiment.sleeps_deeply:
        return _AUTO.format("they sleep deeply as it is")
    if verdict == "unknown" and not config.savings.experiments:
        return _AUTO.format("savings.experiments is off, so it is untested")
    return _AUTO.format(_UNPROVEN[verdict])
