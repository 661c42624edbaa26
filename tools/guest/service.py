"""The installed service, the loads put on it, and what the guest's kernel shows of both."""

import json
import re
from dataclasses import dataclass
from itertools import count
from typing import Any

from gpenergyd.daemon.protocol import SOCKET_NAME
from gpenergyd.model.cpus import CpuSet, parse_cpus
from gpenergyd.store import RUNTIME_DIR
from tools.guest.qemu import CPUS, Guest, wait_for
from tools.guest.state import LOOK, WORKQUEUE_MASK, State, changes, parse_state

DROP_IN = "/etc/gpenergyd/conf.d/guest.toml"
_numbers = count()


@dataclass(frozen=True)
class Load:
    """A process in a unit of its own. Its output is in the file `log`."""

    unit: str
    pid: int

    @property
    def log(self) -> str:
        return f"/run/{self.unit}.log"


class Service:
    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.run = guest.run

    def configure(self, settings: dict[str, object]) -> None:
        """Write the settings, by names such as migrator.offline. The daemon is not told."""
        self.guest.write(
            DROP_IN, "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        )

    def start(self) -> None:
        self.run("systemctl reset-failed; systemctl start gpenergyd")

    def stop(self) -> None:
        self.run("systemctl stop gpenergyd")

    def end_by(self, signal: str) -> str:
        """Signal the daemon, and leave the rest to systemd but for the restart. Returns the unit's result."""
        self.override("Restart=no")
        try:
            pid = self.show("MainPID")
            assert pid != "0", "the daemon has already ended"
            self.run(f"kill -{signal} {pid}")
            wait_for(lambda: self.show("ActiveState"), lambda state: state in ("failed", "inactive"))
            return self.show("Result")
        finally:
            self.override()

    def override(self, *lines: str) -> None:
        """Put these lines of the unit's [Service] section in place of any given earlier."""
        self.guest.write(
            "/run/systemd/system/gpenergyd.service.d/guest.conf", "\n".join(["[Service]", *lines])
        )
        self.run("systemctl daemon-reload")

    def show(self, name: str) -> str:
        """A property of the unit."""
        return self.run(f"systemctl show -P {name} gpenergyd")

    def ask(self, command: str) -> Any:
        """As gpenergyctl would, but with next to no load on the guest."""
        request = json.dumps({"command": command})
        reply = json.loads(self.run(f"ask {RUNTIME_DIR / SOCKET_NAME} '{request}\n'"))
        assert not reply["error"], reply
        return reply["result"]

    def status(self) -> Any:
        return self.ask("status")

    def give_back_briefly(self) -> None:
        self.ask("pause")
        self.ask("resume")

    def explanation(self) -> str:
        status = self.status()
        return " ".join([status["reason"], *status["notes"]])

    def wait_ticks(self, ticks: int) -> None:
        """Give the daemon this many chances to do something that it should not."""
        enough = self.status()["ticks"] + ticks
        wait_for(lambda: self.status()["ticks"] >= enough)

    def load(self, command: str = "workload", *properties: str) -> Load:
        """Start a command, with unit properties such as CPUQuota=10%. The usual one is workload.c."""
        unit = f"load-{next(_numbers)}"
        options = " ".join(f"-p {word}" for word in (f"StandardOutput=truncate:/run/{unit}.log", *properties))
        pid = self.run(
            f"systemd-run -qG -u {unit} --slice load -p Type=exec -p KillSignal=SIGKILL {options} {command}\n"
            f"systemctl show -P MainPID {unit}"
        )
        return Load(unit, int(pid))

    def processes(self, load: Load) -> list[int]:
        """The load and its descendants."""
        pids = self.run(f"cat /sys/fs/cgroup/load.slice/{load.unit}.service/cgroup.procs")
        return [int(pid) for pid in pids.split()]

    def end_loads(self) -> None:
        self.run("systemctl stop load.slice")

    def tell(self, load: Load, signal: str, answer: str, lines: int = 1) -> list[list[float]]:
        """Signal a workload, and return the numbers in the lines that it answers with."""

        def answers() -> list[str]:
            return re.findall(rf"^{answer} (.*)", self.run(f"cat {load.log}"), re.MULTILINE)

        earlier = len(answers())
        # The pause keeps our own questions out of what the workload measures.
        self.run(f"kill -{signal} {load.pid}; sleep 1")
        found = wait_for(answers, lambda found: len(found) >= earlier + lines)
        return [[float(word) for word in line.split()] for line in found[earlier:]]

    def masks(self, *pids: int) -> set[CpuSet]:
        """The masks that these processes' threads have stored, offline CPUs included."""
        files = " ".join(f"/proc/{pid}/task/*/status" for pid in pids)
        lines = self.run(f"grep -h Cpus_allowed_list {files}").splitlines()
        return {parse_cpus(line.split()[1]) for line in lines}

    def wait_parked(self, load: Load, at_most: int = len(CPUS) // 2) -> CpuSet:
        """The one mask that all threads of the load have, once that has at most so many CPUs."""
        masks = wait_for(
            lambda: self.masks(load.pid), lambda seen: len(seen) == 1 and len(min(seen)) <= at_most
        )
        return masks.pop()

    def wait_released(self, *pids: int, mask: CpuSet = CPUS) -> None:
        wait_for(lambda: self.masks(*pids), lambda seen: seen == {mask})

    def online(self) -> CpuSet:
        return parse_cpus(self.run("cat /sys/devices/system/cpu/online"))

    def set_online(self, cpu: int, online: bool) -> None:
        self.run(f"echo {online:d} >/sys/devices/system/cpu/cpu{cpu}/online")

    def irq_masks(self) -> dict[int, CpuSet]:
        text = self.run("grep . /proc/irq/*/smp_affinity_list")
        return {int(irq): parse_cpus(mask) for irq, mask in re.findall(r"(\d+)/smp_affinity_list:(.*)", text)}

    def workqueue_mask(self) -> CpuSet:
        bits = int(self.run(f"cat {WORKQUEUE_MASK}"), 16)
        return frozenset(cpu for cpu in CPUS if bits >> cpu & 1)

    def interrupt_rates(self, seconds: float) -> dict[int, float]:
        """Interrupts of every kind, a second, on each online CPU."""
        look = "cat /proc/uptime /proc/interrupts"
        # On the first CPU, and written only at the end, so that looking wakes no parked one.
        looks = f"sleep 0.5; {look}; echo ==; sleep {seconds}; {look}"
        script = f"taskset -c 0 sh -c '{looks}' >/run/rates; cat /run/rates"
        text = self.run(script, undisturbed=seconds + 1.5)
        first, last = map(_interrupts, text.split("\n==\n"))
        return {cpu: (last[1][cpu] - before) / (last[0] - first[0]) for cpu, before in first[1].items()}

    def state(self) -> State:
        return parse_state(self.run(LOOK))

    def changes_since(self, before: State) -> State:
        return changes(before, self.state())


def _interrupts(text: str) -> tuple[float, dict[int, int]]:
    uptime, header, *lines = text.splitlines()
    cpus = [int(name.removeprefix("CPU")) for name in header.split()]
    # TLB shootdowns are counted among the function calls as well, and ERR and MIS belong to no CPU.
    rows = [line.split()[1:] for line in lines if line.split()[0] not in ("TLB:", "ERR:", "MIS:")]
    return float(uptime.split()[0]), {cpu: sum(int(row[i]) for row in rows) for i, cpu in enumerate(cpus)}
