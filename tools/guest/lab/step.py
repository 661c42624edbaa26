"""From light load on parked cores to full load: how soon every thread has every CPU back."""

import random
from dataclasses import dataclass
from statistics import median

from tools.guest.lab.lab import RUN, Lab
from tools.guest.lab.scenario import Options, Results
from tools.markdown import table

SIGNALS = {"fixed threads": "USR1", "threads that follow the mask": "WINCH"}
"""See programs/workload.c."""
UNIT = "step-workload"
LIMIT_SECONDS = 5
"""A step that has lasted this long is ended, and counts as infinitely slow."""
PARKING_SECONDS = 90
"""How long a fresh daemon may take to park. It needs seconds, unless a busy host made it back off."""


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
        pid, seeded = lab.pid(UNIT), random.Random(0)
        for kind in list(SIGNALS) * options.trials:
            # A daemon that has seen a step expects another, so each trial gets a fresh one.
            with lab.daemon(f"step: {kind}"):
                results[kind].append(_step_while_parked(lab, pid, SIGNALS[kind], seeded))
        return results

    def report(self, results: Results) -> str:
        return table(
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


def _step_while_parked(lab: Lab, pid: int, signal: str, seeded: random.Random) -> Trial:
    for _ in range(PARKING_SECONDS):
        lab.sleep(1)
        # Steps come at any moment of the daemon's tick and poll.
        parked = max(map(len, lab.service.masks(pid))) <= lab.cpus // 2
        if parked and (trial := _step(lab, pid, signal, delay=0.5 + seeded.random())):
            return trial
    raise RuntimeError(f"the daemon did not keep half the CPUs parked in {PARKING_SECONDS} s")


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
