"""A latency-tuned server: every core held at C1, against only the active ones."""

from collections import Counter
from dataclasses import dataclass

from tools.guest.lab import tables
from tools.guest.lab.lab import Lab
from tools.guest.lab.mix import LEAD_SECONDS, WARM_UP_SECONDS, Mix
from tools.guest.lab.scenario import ALONE, DAEMON, Options, Results

C1_MICROSECONDS = 2
PACKAGE_WATTS = 20
"""What the model in emulation/sleepy.c assumes for all but the cores."""


@dataclass(frozen=True)
class LatencyTuned(Mix):
    def baselines(self, lab: Lab, options: Options) -> Results:
        with lab.every_cpu_limited(C1_MICROSECONDS):
            self.warm_up(lab, WARM_UP_SECONDS)
            return {ALONE: self.measure(lab, LEAD_SECONDS, options.seconds)}

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        self.set_load(lab)
        with lab.daemon(self.name, {"idle.active_latency_us": C1_MICROSECONDS}):
            lab.sleep(options.settle)
            limited, before = lab.latency_limits(), lab.deep_sleeps()
            measured = self.measure(lab, LEAD_SECONDS, options.seconds)
            after, still = lab.deep_sleeps(), lab.latency_limits()
        entries = Counter()
        for cpu in after:
            entries["active" if cpu in limited and cpu in still else "other"] += after[cpu] - before[cpu]
        return {DAEMON: measured, "C6 entries": entries, "active": [len(limited.keys() & still.keys())]}

    def report(self, results: Results) -> str:
        arms = {arm: results[arm] for arm in (ALONE, DAEMON)}
        alone, beside = (PACKAGE_WATTS + each.modelled_watts for each in arms.values())
        entries = results["C6 entries"]
        summary = (
            f"Modelled package watts: {alone:.2f} with every core at C1, and {beside:.2f} with gpenergyd, "
            f"which is {1 - beside / alone:.1%} less. The active CPUs ({results['active']} by round) entered "
            f"C6 {entries['active']} times, and the others {entries['other']} times."
        )
        return "\n\n".join([summary, tables.cores(arms), self.latencies(arms)])
