"""What a scenario is."""

from dataclasses import dataclass
from typing import Any, Protocol

from tools.guest.lab.lab import Lab

ALONE, DAEMON, CEILING = "no daemon", "gpenergyd", "ceiling"
Results = dict[str, Any]
"""Each arm's figures, by a title of the scenario's choosing."""


@dataclass(frozen=True)
class Options:
    """Times are the guest's."""

    seconds: float = 15
    """Of each measurement."""
    settle: float = 15
    """From the daemon's start until cores are measured."""
    loads: tuple[int, ...] = (5, 20, 50)
    """Percent of all CPUs, for work that is defined by time."""
    trials: int = 5
    """Of each kind of step."""


class Scenario(Protocol):
    name: str

    def start(self, lab: Lab) -> None:
        """Start its programs, in the slice of its name, and return once the last has been executed."""

    def baselines(self, lab: Lab, options: Options) -> Results:
        """Run the arms without the daemon. The programs may still be young."""

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        """Run the daemon's arms. The programs are old enough to be re-pinned."""

    def report(self, results: Results) -> str:
        """The results of all arms, as Markdown."""
