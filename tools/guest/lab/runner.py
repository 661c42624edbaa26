"""Takes scenarios through their arms, in the order that wastes least time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tools.guest.lab.lab import Lab
from tools.guest.lab.scenario import Options, Results, Scenario


def start(lab: Lab, scenarios: Sequence[Scenario]) -> None:
    """Start the programs of those scenarios that have none yet, and leave them frozen, to age."""
    for scenario in scenarios:
        if not lab.has_started(scenario.name):
            scenario.start(lab)
            lab.mark_started(scenario.name)
            lab.freeze(scenario.name)


def run(lab: Lab, scenario: Scenario, options: Options, baselines: Results | None = None) -> Results:
    """The results of every arm of a scenario that has been started. Given baselines are not run again."""
    with _thawed(lab, scenario):
        baselines = baselines or scenario.baselines(lab, options)
        lab.wait_until_mature(scenario.name)
        return baselines | scenario.with_daemon(lab, options)


@contextmanager
def _thawed(lab: Lab, scenario: Scenario) -> Iterator[None]:
    lab.freeze(scenario.name, False)
    try:
        yield
    finally:
        lab.freeze(scenario.name)
