"""A guest with idle states and a modelled meter, and what every scenario does in it."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tools.guest import parts
from tools.guest.qemu import Guest, wait_for
from tools.guest.service import Service

FILES = "/srv/lab"
"""Where the guest has the folder files/, and the compiled Java programs."""
RUN = "/run/lab"
"""Where the guest has each program's input and output."""
MATURE_SECONDS = 62
"""By default the daemon re-pins a program once it is 60 seconds old."""


class Lab:
    """A scenario's programs live in a slice named after it, which is frozen until its turn.

    So the programs of all scenarios age together, and disturb no other's measurement.
    """

    def __init__(self, guest: Guest) -> None:
        self.guest = guest
        self.run = guest.run
        self.service = Service(guest)
        self.cpus = guest.hardware.cpus
        self.account = guest.folder / "account.txt"
        """Gets the daemon's status, reasons and journal from each of its runs."""
        self._managed = False

    def equip(self) -> None:
        """Load the kernel modules and configure the services. This is done once a boot."""
        for folder in (parts.modules(), parts.java_classes()):
            shutil.copytree(folder, self.guest.share / "lab", dirs_exist_ok=True)
        self.run(
            "insmod /mnt/lab/sleepy.ko; insmod /mnt/lab/occupy.ko\n"
            f"cp -r /mnt/source/tools/guest/lab/files {FILES}; cp /mnt/lab/*.class {FILES}\n"
            f"sh {FILES}/configure.sh"
        )

    def now(self) -> float:
        return float(self.run("cat /proc/uptime").split()[0])

    def sleep(self, seconds: float) -> None:
        """Leave the guest alone for so many of its seconds."""
        time.sleep(max(seconds, 0) * self.guest.hardware.dilation)

    def start(self, scenario: str, name: str, command: str, *properties: str) -> None:
        """Start the unit SCENARIO-NAME. It reads the pipe RUN/UNIT.in, and appends to RUN/UNIT.out."""
        unit = f"{scenario}-{name}"
        options = " ".join(f"-p {word}" for word in properties)
        redirected = f"sh {FILES}/redirect.sh {RUN}/{unit} {command}"
        self.run(
            f"test -p {RUN}/{unit}.in || mkfifo {RUN}/{unit}.in\n"
            f"systemd-run -qG -u {unit} --slice {scenario} {options} {redirected}"
        )

    def pid(self, unit: str) -> int:
        return int(self.run(f"systemctl show -P MainPID {unit}"))

    def freeze(self, scenario: str, frozen: bool = True) -> None:
        self.run(f"echo {frozen:d} >/sys/fs/cgroup/{scenario}.slice/cgroup.freeze")

    def wait_until_mature(self, scenario: str) -> None:
        """Wait until the daemon may re-pin what had been started when `mark_started` was called."""
        self.sleep(float(self.run(f"cat {RUN}/{scenario}.started").split()[0]) + MATURE_SECONDS - self.now())

    def mark_started(self, scenario: str) -> None:
        self.run(f"cat /proc/uptime >{RUN}/{scenario}.started")

    def has_started(self, scenario: str) -> bool:
        return self.guest.attempt(f"test -e {RUN}/{scenario}.started").status == 0

    @contextmanager
    def daemon(self, title: str, settings: dict[str, object] | None = None) -> Iterator[None]:
        """The installed service, with nothing learned. Its journal is saved under `title`."""
        # The experiment unparks cores on purpose. Every other setting is the default.
        self.service.configure({"savings.experiments": False} | (settings or {}))
        self.run("rm -rf /var/lib/gpenergyd/*")
        self.service.start()
        self._managed = True
        self._note(f"# {title}")
        try:
            yield
        finally:
            self._managed = False
            invocation = self.service.show("InvocationID")
            self.service.stop()
            self._note(self.run(f"journalctl -o short-monotonic _SYSTEMD_INVOCATION_ID={invocation}"))

    def note_status(self) -> None:
        """Save what the daemon, if it runs, says of the machine now. Asking is a load on the guest."""
        if self._managed:
            self._note(self.run("gpenergyctl status; gpenergyctl why"))

    def _note(self, text: str) -> None:
        with self.account.open("a") as file:
            print(text, end="\n\n", file=file)

    @contextmanager
    def ceiling(self, cores: int) -> Iterator[None]:
        """Every thread, interrupt and workqueue confined by hand to the first cores."""
        self.run(f"python3 {FILES}/move.py {self.cpus} {2 * cores}")
        try:
            yield
        finally:
            self.run(f"python3 {FILES}/move.py {2 * cores} {self.cpus}")

    @contextmanager
    def every_cpu_limited(self, microseconds: int) -> Iterator[None]:
        """As under one of TuneD's latency profiles."""
        hold = f"exec 3>/dev/cpu_dma_latency; printf {microseconds:x} >&3; exec sleep infinity"
        self.run(f"systemd-run -qG -u limit sh -c '{hold}'")
        wait_for(lambda: int(self.run("od -An -d -N2 /dev/cpu_dma_latency")) == microseconds)
        try:
            yield
        finally:
            self.run("systemctl stop limit")

    def latency_limits(self) -> dict[int, str]:
        """Of the CPUs that have one."""
        return {
            cpu: text for cpu, text in self._by_cpu("power/pm_qos_resume_latency_us").items() if text != "0"
        }

    def deep_sleeps(self) -> dict[int, int]:
        """How often each CPU has been in C6."""
        return {cpu: int(text) for cpu, text in self._by_cpu("cpuidle/state2/usage").items()}

    def _by_cpu(self, name: str) -> dict[int, str]:
        lines = self.run(f"cd /sys/devices/system/cpu; grep . cpu[0-9]*/{name}")
        return {int(cpu): text for cpu, text in re.findall(r"cpu(\d+)/.*:(.*)", lines)}
