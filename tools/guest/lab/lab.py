"""A guest with idle states and a modelled meter, and what every scenario does in it."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tools.guest import parts
from tools.guest.qemu import Guest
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
        """Gets the daemon's status, reasons and journal at the end of each of its runs."""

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
    def daemon(self, title: str) -> Iterator[None]:
        """The installed service, with nothing learned. Its own account is saved under `title`."""
        # The experiment unparks cores on purpose. Every other setting is the default.
        self.service.configure({"savings.experiments": False})
        self.run("rm -rf /var/lib/gpenergyd/*")
        self.service.start()
        try:
            yield
        finally:
            journal = (
                f"journalctl -o short-monotonic _SYSTEMD_INVOCATION_ID={self.service.show('InvocationID')}"
            )
            account = self.run(f"exec 2>&1; set +e; gpenergyctl status; gpenergyctl why; {journal}")
            self.service.stop()
            with self.account.open("a") as file:
                print(f"# {title}\n{account}\n", file=file)

    @contextmanager
    def ceiling(self, cores: int) -> Iterator[None]:
        """Every thread, interrupt and workqueue confined by hand to the first cores."""
        self.run(f"python3 {FILES}/move.py {self.cpus} {2 * cores}")
        try:
            yield
        finally:
            self.run(f"python3 {FILES}/move.py {2 * cores} {self.cpus}")
