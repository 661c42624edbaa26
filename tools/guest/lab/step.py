"""From light load on parked cores to full load: how soon every thread has every CPU back."""

import random
from dataclasses import dataclass
from statistics import median

from tools.guest.lab import tables
from tools.guest.lab.lab import RUN, Lab
from tools.guest.lab.scenario import Options, Results

SIGNALS = {"fixed threads": "USR1", "threads that follow the mask": "WINCH"}
"""See programs/workload.c."""
UNIT = "step-workload"
LIMIT_SECONDS = 5
"""A step that has lasted this long is ended, and counts as infinitely slow."""
PARKING_SECONDS = 20
"""A daemon that takes longer to park again has learned to expect steps, and a fresh one takes its place."""


@dataclass(frozen=True)
class Trial:
    cpus_before: int
    released_ms: float


class Step:
    name = "step"

    def start(self, lab: Lab) -> None:
        lab.start(self.name, "workload", f"workload {lab.cpus} 200 200")

    def baselines(self, lab: Lab, options: Options) -> Results:
        return {}

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        results: dict[str, list[Trial]] = {kind: [] for kind in SIGNALS}
        waiting, pid, seeded = list(SIGNALS) * options.trials, lab.pid(UNIT), random.Random(0)
        while left := len(waiting):
            with lab.daemon(f"step, with {left} trials to go"):
                while waiting and _parks(lab, pid):
                    # Steps come at any moment of the daemon's tick and poll.
                    if trial := _step(lab, pid, SIGNALS[waiting[0]], delay=1 + seeded.random()):
                        results[waiting.pop(0)].append(trial)
            if len(waiting) == left:
                raise RuntimeError(f"a fresh daemon did not park half the CPUs in {PARKING_SECONDS} s")
        return results

    def report(self, results: Results) -> str:
        return tables.table(
            ["step to full load", "median ms until every CPU is back", "each trial: ms (from CPUs)"],
            [
                [
                    kind,
                    f"{median(trial.released_ms for trial in trials):.0f}",
                    ", ".join(f"{trial.released_ms:.0f} ({trial.cpus_before})" for trial in trials),
                ]
                for kind, trials in results.items()
            ],
        )


def _parks(lab: Lab, pid: int) -> bool:
    for _ in range(PARKING_SECONDS):
        lab.sleep(1)
        if max(map(len, lab.service.masks(pid))) <= lab.cpus // 2:
            return True
    return False


def _step(lab: Lab, pid: int, signal: str, delay: float) -> Trial | None:
    """None if the daemon had given the CPUs back before the step came."""
    output = f"{RUN}/{UNIT}.out"
    words = lab.run(
        f": >{output}; sleep {delay}; kill -{signal} {pid}\n"
        f"for i in $(seq {2 * LIMIT_SECONDS}); do sleep 0.5; test ! -s {output} || break; done\n"
        f"kill -USR2 {pid}; sleep 0.1; cat {output}",
        undisturbed=delay + 0.7,
    ).split()
    trial = Trial(int(words[2]), float(words[1]) if words[0] == "released" else float("inf"))
    return trial if trial.cpus_before < lab.cpus else None
