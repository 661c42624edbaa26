"""The sentences that tell an operator why a plan is as it is."""

from gpenergyd.config import MigratorConfig
from gpenergyd.model.forecast import Forecast
from gpenergyd.model.sample import Constraints
from gpenergyd.model.savings import Evidence

TESTING = "for a short while, to measure what parking saves (savings.experiments)"
DROPPED = "because this machine's meter shows that parking costs energy"


def active_sentence(active: int, cpus: int, why: str, observing: str) -> str:
    if observing:
        count = f"{active} of {cpus} CPUs" if active < cpus else "every CPU"
        return f"Only observing, because {observing}: {count} would be active {why}."
    if active == cpus:
        return f"Every CPU is active {why}."
    return f"{active} of {cpus} CPUs {'is' if active == 1 else 'are'} active {why}."


def forecast_clause(forecast: Forecast | None, some_parked: bool, max_blocking: float) -> str:
    if forecast is None:
        return "until the load has been measured"
    demand = f"a forecast demand of {forecast.demand:.2f} CPUs"
    if some_parked:
        return f"to keep blocking within {max_blocking * 100:g}% at {demand}"
    return f"because {demand}, with a margin for its recent swings, leaves no core to spare"


def observing_clause(config: MigratorConfig, constraints: Constraints) -> str:
    """Why nothing may be changed, or empty."""
    return 'migrator.mode is "observe"' if config.mode == "observe" else constraints.observe_only


def offline_ban(config: MigratorConfig, constraints: Constraints) -> str:
    """Why no core may go offline, not even for an experiment; or empty."""
    if config.offline == "never":
        return 'No core goes offline, because migrator.offline is "never".'
    if constraints.no_hotplug:
        return f"No core goes offline, whatever migrator.offline says, because {constraints.no_hotplug}."
    if config.offline == "auto" and constraints.guests:
        return _held_back(constraints.guests)
    return ""


def offline_unproven(config: MigratorConfig, evidence: Evidence | None, experiments: bool) -> str:
    """Why the savings experiment keeps parked cores online."""
    if config.offline == "always":
        return "Parked cores stay online for a short while, to measure savings (savings.experiments)."
    if evidence is None:
        return _held_back("there is no energy meter to show that it saves")
    unknown = (
        "it is not yet shown to save" if experiments else "savings.experiments is off, so it is untested"
    )
    causes = {
        "unknown": unknown,
        "costs": "it is measured to cost energy",
        "no difference": "it is measured to save nothing",
        "saves": "it is measured to delay work, or is being measured again",
    }
    return _held_back(causes[evidence.offlining.verdict])


def _held_back(cause: str) -> str:
    return f'migrator.offline = "auto" keeps parked cores online, because {cause}; "always" overrides that.'
