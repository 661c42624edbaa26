"""The savings experiment and `gpenergyctl trial`, against the figure that the modelled meter really gives."""

import json
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tools.guest.lab.lab import Lab
from tools.guest.lab.measurement import measure
from tools.guest.lab.scenario import Options, Results
from tools.markdown import table

WAKE_COST = "/sys/module/sleepy/parameters/wake_microjoules"
REFUND_MICROJOULES = -1400
"""Three times the usual cost, so that the loss stands out from the emulator's noise."""
LONGEST_SECONDS = 3600
TRIAL_SECONDS = 1800
"""The default of `gpenergyctl trial`."""


@dataclass(frozen=True)
class Savings:
    """Many threads that wake often and do next to nothing, as a server's do."""

    name: str
    as_trial: bool = False
    parking_costs: bool = False
    """The model is set so that each exit from C6 earns energy. Gathered work makes fewer of them."""

    @property
    def _unit(self) -> str:
        return f"{self.name}-load"

    def start(self, lab: Lab) -> None:
        lab.start(self.name, "load", "workload 16 4 10")

    def baselines(self, lab: Lab, options: Options) -> Results:
        return {}

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        usual = lab.run(f"cat {WAKE_COST}")
        lab.run(f"echo {REFUND_MICROJOULES if self.parking_costs else usual} >{WAKE_COST}")
        try:
            before = self._true_saving(lab, options)
            found = self._trial(lab) if self.as_trial else self._experiment(lab, options)
            return found | {"true": [before, self._true_saving(lab, options)]}
        finally:
            lab.run(f"echo {usual} >{WAKE_COST}")

    def _true_saving(self, lab: Lab, options: Options) -> float:
        """From the model's own counters: the daemon paused, against the daemon parking without a break."""
        with lab.daemon(f"{self.name}: the true figure"):
            parked = measure(lab, self._unit, [], options.settle, options.seconds)
            lab.service.ask("pause")
            return measure(lab, self._unit, [], 5, options.seconds).modelled_watts - parked.modelled_watts

    def _experiment(self, lab: Lab, options: Options) -> Results:
        with lab.daemon(self.name, {"savings.experiments": True}):
            began = lab.now()
            while lab.now() < began + LONGEST_SECONDS and self._verdict(lab) == "unknown":
                lab.sleep(40)
            seconds = lab.now() - began
            found = json.loads(lab.run("gpenergyctl savings --json"))["parking"]
            afterwards = measure(lab, self._unit, [], 5, options.seconds).time_parked
        return found | {"seconds": seconds, "parked afterwards": f"{afterwards:.0%}"}

    def _verdict(self, lab: Lab) -> Any:
        return lab.service.ask("savings")["by_meter"]["RAPL"]["parking"]["verdict"]

    def _trial(self, lab: Lab) -> Results:
        """Without the service."""
        text = lab.run("gpenergyctl trial --json", undisturbed=TRIAL_SECONDS)
        return json.loads(text)["outcome"] | {"seconds": TRIAL_SECONDS, "parked afterwards": "-"}

    def report(self, results: Results) -> str:
        watts, (before, after) = results["watts"], results["true"]
        row = {
            "verdict": results["verdict"],
            "after": f"{results['seconds'] / 60:.0f} min, {results['pairs']} pairs",
            "modelled watts saved": watts and "{mean:.3f} ({low:.3f} to {high:.3f})".format(**watts),
            "true figure (before, after)": f"{fmean(results['true']):.3f} ({before:.3f}, {after:.3f})",
            "time parked afterwards": results["parked afterwards"],
        }
        return table(list(row), [row.values()])
