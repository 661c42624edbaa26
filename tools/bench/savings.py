"""How soon the savings experiment finds a planted effect, and how often it claims one that is not there."""

import argparse
import math
import statistics
from dataclasses import dataclass

from gpenergyd.control.savings.experiment import Experiment
from gpenergyd.control.savings.interval import interval
from gpenergyd.model.savings import Comparison, Evidence
from tools.bench.simulated_meter import DAY, NOISES, Machine, Noise, run_alone
from tools.markdown import print_head, print_row

QUESTIONS = ("parking", "offlining")


@dataclass
class Outcome:
    """The hour at which each thing was first said of one comparison."""

    saves: float = math.inf
    costs: float = math.inf
    peeked: float = math.inf
    """An ordinary 95% interval, looked at after every pair, showed a saving."""

    def note(self, comparison: Comparison, hour: float) -> None:
        if comparison.verdict in ("saves", "costs"):
            setattr(self, comparison.verdict, min(hour, getattr(self, comparison.verdict)))
        sums = comparison.saving
        if interval(sums) and sums.wd > 1.96 * math.sqrt(sums.wwdd):
            self.peeked = min(hour, self.peeked)


def run(machine: Machine, days: float, seed: int) -> dict[str, Outcome]:
    """Stops early once the planted effect, if there is one, has a verdict."""
    evidence, pairs = Evidence(), 0
    outcomes = {question: Outcome() for question in QUESTIONS}
    planted = [getattr(evidence, question) for question in QUESTIONS if getattr(machine, question)]
    for time in run_alone(Experiment(evidence, seed), machine, days * DAY, seed):
        if pairs < (pairs := evidence.parking.pairs + evidence.offlining.pairs):
            for question, outcome in outcomes.items():
                outcome.note(getattr(evidence, question), time / 3600)
            if any(comparison.verdict in ("saves", "costs") for comparison in planted):
                break
    return outcomes


def found(noise: Noise, question: str, effect: float, seeds: range) -> str:
    outcomes = [run(Machine(noise, **{question: effect}), 1, seed)[question] for seed in seeds]
    hours = [outcome.saves if effect > 0 else outcome.costs for outcome in outcomes]
    count, median = sum(hour <= 24 for hour in hours), statistics.median(hours)
    return f"{count} of {len(hours)}" + (f" ({median:.1f} h)" if median <= 24 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="seeds for each effect (default: %(default)s)")
    runs = parser.parse_args().runs
    print_head("noise", "effect of", "5% saving found", "5% loss found", "false saving", "by peeking")
    for row, (name, noise) in enumerate(NOISES.items()):
        seeds = range(2 * row * runs, 2 * (row + 1) * runs)
        nulls = [run(Machine(noise), 2, seed) for seed in seeds]
        for question in QUESTIONS:
            cells = [found(noise, question, effect, seeds[:runs]) for effect in (0.05, -0.05)]
            for claim in ("saves", "peeked"):
                claims = sum(getattr(outcomes[question], claim) < math.inf for outcomes in nulls)
                cells.append(f"{claims} of {len(nulls)}")
            print_row(name, question, *cells)


if __name__ == "__main__":
    main()
