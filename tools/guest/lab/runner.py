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


def run(lab: Lab, scenario: Scenario, options: Options, rounds: int) -> Results:
    """The results of every arm of a scenario that has been started, added up over the rounds.

    The emulator's speed drifts with its host's, so the arms take turns.
    """
    pooled: Results = {}
    with _thawed(lab, scenario):
        for _ in range(rounds):
            results = scenario.baselines(lab, options)
            lab.wait_until_mature(scenario.name)
            for title, each in (results | scenario.with_daemon(lab, options)).items():
                pooled[title] = pooled[title] + each if title in pooled else each
    return pooled


@contextmanager
def _thawed(lab: Lab, scenario: Scenario) -> Iterator[None]:
    lab.freeze(scenario.name, False)
    try:
        yield
    finally:
        lab.freeze(scenario.name)
