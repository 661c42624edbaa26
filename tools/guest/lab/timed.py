"""Work that is defined by its CPU time, and so stays parallel however few cores the host has."""

from dataclasses import dataclass
from statistics import fmean

from tools.guest.lab import tables
from tools.guest.lab.lab import Lab
from tools.guest.lab.measurement import measure, set_rates
from tools.guest.lab.scenario import ALONE, DAEMON, Options, Results
from tools.markdown import table


@dataclass(frozen=True)
class Timed:
    """The load is already there when the daemon starts, and every request from then on counts."""

    name: str
    work_ms: float
    fans_out: bool
    """Whether a request is a task for every CPU, or a single one."""

    @property
    def _unit(self) -> str:
        return f"{self.name}-requests"

    def _fan_out(self, lab: Lab) -> int:
        return lab.cpus if self.fans_out else 1

    def start(self, lab: Lab) -> None:
        # A server has threads to spare, so that its requests queue for CPUs and not for threads.
        threads = lab.cpus if self.fans_out else 4 * lab.cpus
        lab.start(self.name, "requests", f"requests {threads} work {self.work_ms} {self._fan_out(lab)}")

    def _set_load(self, lab: Lab, percent: int) -> None:
        set_rates(lab, {self._unit: percent / 100 * lab.cpus / (self._fan_out(lab) * self.work_ms / 1e3)})

    def baselines(self, lab: Lab, options: Options) -> Results:
        results = {}
        for load in options.loads:
            self._set_load(lab, load)
            results[f"{load}%, {ALONE}"] = measure(lab, self._unit, [self._unit], 0.5, options.seconds)
        return results

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        results = {}
        for load in options.loads:
            self._set_load(lab, load)
            with lab.daemon(f"{self.name} at {load}%"):
                results[f"{load}%, {DAEMON}"] = measure(
                    lab, self._unit, [self._unit], options.settle, options.seconds, count_settling=True
                )
        return results

    def report(self, results: Results) -> str:
        loads = [title.split(",")[0] for title in results if title.endswith(DAEMON)]
        arms = {f"{load}, {arm}": results[f"{load}, {arm}"] for load in loads for arm in (ALONE, DAEMON)}
        summary = table(
            ["load", "modelled core watts", tables.ASLEEP, "time parked", "mean CPUs in its mask"],
            [
                [
                    title,
                    tables.watts(each),
                    each.cores_asleep,
                    f"{each.time_parked:.0%}",
                    f"{fmean(each.mask_sizes):.1f}",
                ]
                for title, each in arms.items()
            ],
        )
        latencies = {
            load: {arm: arms[f"{load}, {arm}"].latencies[self._unit] for arm in (ALONE, DAEMON)}
            for load in loads
        }
        return "\n\n".join([summary, tables.cores(arms), tables.latencies(latencies)])
