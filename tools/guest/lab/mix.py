"""Real services under a light open-loop load."""

from dataclasses import dataclass

from tools.guest.lab import tables
from tools.guest.lab.containers import containerized
from tools.guest.lab.lab import RUN, Lab
from tools.guest.lab.measurement import Measurement, measure, set_rates
from tools.guest.lab.scenario import ALONE, CEILING, DAEMON, Options, Results
from tools.guest.lab.services import ENTRYPOINT, Program
from tools.guest.qemu import wait_for
from tools.markdown import table

CEILING_CORES = 2
"""What Erlang C asks for at a third of a CPU, with the default max_blocking."""
CLIENT_THREADS = 4
"""Enough that a client seldom waits for itself. If it does, the wait counts."""
WARM_UP_SECONDS, WARM_UP_FACTOR = 8, 3
"""Heavier load comes first, so that the first arm does not pay for compilers and cold caches."""
SPREAD_SECONDS = 3
"""Of that heavier load after the ceiling, or the daemon would find the threads gathered for it."""
LEAD_SECONDS = 1
"""For the commands that begin an arm to die away."""


@dataclass(frozen=True)
class Mix:
    """Each mix has a loopback network of its own, so several can use the same ports."""

    name: str
    programs: tuple[Program, ...]
    in_containers: bool = False

    @property
    def _rates(self) -> dict[str, float]:
        return {f"{self.name}-{each.name}-client": each.rate for each in self.programs if each.request}

    def start(self, lab: Lab) -> None:
        lab.start(self.name, "network", "sleep infinity", "PrivateNetwork=yes", "Type=exec")
        namespace = f"/proc/{lab.pid(f'{self.name}-network')}/ns/net"
        network = f"NetworkNamespacePath={namespace}"
        units = [each.unit for each in self.programs if each.unit and not self.in_containers]
        for unit in units:
            drop_in = f"/run/systemd/system/{unit}.service.d/lab.conf"
            lab.guest.write(drop_in, f"[Service]\nSlice={self.name}.slice\n{network}\n")
        for program in self.programs:
            command = f"{ENTRYPOINT} {program.command}"
            if self.in_containers:
                command = containerized(lab, self.name, program.name, command)
            if program.unit not in units:
                lab.start(self.name, program.name, command, network)
            if program.request:
                client = f"requests {CLIENT_THREADS} {program.request}"
                lab.start(self.name, f"{program.name}-client", client, network)
        if units:
            lab.run(f"systemctl daemon-reload; systemctl start {' '.join(units)}")
        for command in (f"nsenter --net={namespace} {each.first}" for each in self.programs if each.first):
            wait_for(lambda command=command: lab.guest.attempt(command), lambda result: not result.status)
        wait_for(lambda: self._silent(lab), lambda clients: not clients)

    def _silent(self, lab: Lab) -> list[str]:
        """The clients whose last request, in a second of load, went unanswered."""
        for factor in (1, 0):
            self.set_load(lab, factor)
            lab.sleep(1)
        last = lab.run(
            f"cd {RUN}; for unit in {' '.join(self._rates)}; do echo $unit $(tail -1 $unit.out); done"
        )
        return [words[0] for words in map(str.split, last.splitlines()) if words[2:] in ([], ["-1"])]

    def set_load(self, lab: Lab, factor: float = 1) -> None:
        set_rates(lab, {unit: factor * rate for unit, rate in self._rates.items()})

    def measure(self, lab: Lab, settle: float, seconds: float) -> Measurement:
        """The load runs for the length of the measurement."""
        self.set_load(lab)
        clients = list(self._rates)
        return measure(lab, clients[0], clients, settle, seconds)

    def warm_up(self, lab: Lab, seconds: float) -> None:
        self.set_load(lab, WARM_UP_FACTOR)
        lab.sleep(seconds)

    def baselines(self, lab: Lab, options: Options) -> Results:
        self.warm_up(lab, WARM_UP_SECONDS)
        alone = self.measure(lab, LEAD_SECONDS, options.seconds)
        with lab.ceiling(CEILING_CORES):
            return {ALONE: alone, CEILING: self.measure(lab, LEAD_SECONDS, options.seconds)}

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        self.warm_up(lab, SPREAD_SECONDS)
        self.set_load(lab)
        with lab.daemon(self.name):
            return {DAEMON: self.measure(lab, options.settle, options.seconds)}

    def report(self, results: Results) -> str:
        arms = {arm: results[arm] for arm in (ALONE, DAEMON, CEILING)}
        possible = arms[ALONE].modelled_watts - arms[CEILING].modelled_watts
        summary = table(
            ["", "modelled core watts", "share of the ceiling's saving", tables.ASLEEP, "time parked"],
            [
                [
                    arm,
                    tables.watts(each),
                    f"{(arms[ALONE].modelled_watts - each.modelled_watts) / possible:.0%}",
                    f"{each.cores_asleep} of {len(each.cores)}",
                    f"{each.time_parked:.0%}",
                ]
                for arm, each in arms.items()
            ],
        )
        return "\n\n".join([summary, tables.cores(arms), self.latencies(arms)])

    def latencies(self, arms: dict[str, Measurement]) -> str:
        by_service = {
            unit.split("-")[1]: {arm: each.latencies[unit] for arm, each in arms.items()}
            for unit in self._rates
        }
        return tables.latencies(by_service)
