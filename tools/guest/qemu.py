"""Boots a guest, installs the service in it, and runs commands there."""

import json
import os
import secrets
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tools.guest import parts
from tools.guest.agent import Agent, Result

T = TypeVar("T")
KERNELS = ("6.1", "6.12")
CPUS = frozenset(range(8))
"""Those of the tests' guest: four cores, with the siblings 0-1, 2-3, 4-5 and 6-7."""
PATIENCE = float(os.environ.get("GPENERGYD_GUEST_PATIENCE", 480))
"""Seconds to wait for anything. After a few bursts the daemon may rightly keep cores awake for half of it."""
BOOT_ATTEMPTS = 4
MEMORY_MB = 4096
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet mitigations=off panic=-1 fsck.mode=skip intel_iommu=off "
    # On a busy host the kernel's watchdog would take the TSC for broken, and fall back on a slow clock.
    "tsc=reliable "
    # Its check that the timer ticks fails on a busy host too, and with interrupt remapping that is a panic.
    "no_timer_check "
    # The agent logs every question to /dev/log, which would keep journald busy.
    "systemd.mask=systemd-journald-dev-log.socket"
)
_MOUNT = "mount -t 9p -o trans=virtio,ro,msize=512000 share /mnt"
FINISH_BOOT = f"""
systemctl is-system-running --wait || true
modprobe 9pnet_virtio
{_MOUNT}
mount /dev/vdb /usr/local
install /mnt/bin/* /usr/bin
"""
_SUSPEND = f"""
sleep 0.5; umount /mnt; rmmod 9pnet_virtio
echo 0 >/sys/module/suspend/parameters/pm_test_delay; echo processors >/sys/power/pm_test
echo deep >/sys/power/mem_sleep; echo mem >/sys/power/state
modprobe 9pnet_virtio; {_MOUNT}
"""
"""As far as taking the CPUs offline. The shared folder's driver would hang afterwards, so it is unloaded."""
SITE_PACKAGES = "/usr/local/lib/gpenergyd/lib/python3*/site-packages"
MODULE = "cd /mnt/source; /usr/local/lib/gpenergyd/bin/python -m"
"""Runs a module of the checkout with the service's own Python."""


def wait_for(observe: Callable[[], T], holds: Callable[[T], object] = bool, timeout: float = PATIENCE) -> T:
    """The first observation of which `holds` is true."""
    deadline = time.monotonic() + timeout
    while not holds(seen := observe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {timeout:.0f} s, still {seen!r}")
        time.sleep(0.7)
    return seen


@dataclass(frozen=True)
class Hardware:
    kernel: str = KERNELS[-1]
    cores: int = len(CPUS) // 2
    """Each has two threads."""
    dilation: int = 2
    """The real seconds that a guest's second takes. Its CPUs seem that many times faster."""
    packages: int = 1
    """Each is a NUMA node."""
    arguments: str = ""
    """For the kernel, besides the usual ones."""

    @property
    def cpus(self) -> int:
        return 2 * self.cores


class Guest:
    """`folder` holds its socket, its logs and what it sees as /mnt. Its disks forget every write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.share = folder / "share"
        self.agent = Agent(folder / "agent")

    @property
    def hardware(self) -> Hardware:
        return Hardware(**json.loads((self.folder / "hardware.json").read_text()))

    def attempt(self, script: str, timeout: float = PATIENCE, undisturbed: float = 0.0) -> Result:
        """Run a shell script as root. It ends at its first failing command.

        Asking whether it has ended wakes the guest, so that waits for `undisturbed` of the guest's seconds.
        """
        quiet = undisturbed * self.hardware.dilation
        return self.agent.run(script, quiet + timeout, lambda: time.sleep(quiet))

    def run(self, script: str, timeout: float = PATIENCE, undisturbed: float = 0.0) -> str:
        """The output of a script that must succeed."""
        result = self.attempt(script, timeout, undisturbed)
        if result.status:
            raise RuntimeError(f"{script}\nended with status {result.status}:\n{result.out}{result.err}")
        return result.out.strip()

    def suspend(self) -> None:
        """A question that reached the agent meanwhile would be lost, so the console tells when it is over."""
        token, log = secrets.token_hex(8), self.folder / "console.log"
        script = f"trap 'echo {token} >/dev/console' EXIT{_SUSPEND}"
        result = self.agent.run(
            script, 2 * PATIENCE, lambda: wait_for(lambda: token.encode() in log.read_bytes())
        )
        if result.status:
            raise RuntimeError(f"cannot suspend: {result.err}")

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} >{path}")

    def boot(self, hardware: Hardware) -> None:
        self.share.mkdir(parents=True, exist_ok=True)
        (self.folder / "hardware.json").write_text(json.dumps(asdict(hardware)))
        parts.lay_out_wheels(self.share / "wheels")
        parts.lay_out_source(self.share)
        command = self._command(hardware, parts.image(), parts.libraries(self.share / "wheels"))
        # QEMU 7.2 can run stale code while the kernel patches itself, so about one boot in ten panics.
        if not any(self._start(command) for _ in range(BOOT_ATTEMPTS)):
            raise RuntimeError(f"the guest did not boot:\n{self.console()}")

    def install(self) -> str:
        return self.run("make -s -C /mnt/source install WHEELS=/mnt/wheels", timeout=5 * PATIENCE)

    def sync(self) -> None:
        """Put the checkout's code and unit in place of the installed ones: quicker than installing again."""
        parts.lay_out_source(self.share)
        self.run(
            f"tar -xf /mnt/package.tar -C {SITE_PACKAGES}\n"
            "install /mnt/bin/* /usr/bin\n"
            "sed 's|=/usr/bin/|=/usr/local/bin/|' /mnt/source/systemd/gpenergyd.service"
            " >/usr/local/lib/systemd/system/gpenergyd.service\n"
            "systemctl daemon-reload"
        )

    def console(self) -> str:
        return "".join(log.read_text(errors="replace")[-4000:] for log in self.folder.glob("*.log"))

    def halt(self) -> None:
        pid_file = self.folder / "qemu.pid"
        with suppress(FileNotFoundError, ProcessLookupError):
            pid = int(pid_file.read_text())
            # After a crash the file may name some other process.
            if bytes(pid_file) in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)
        pid_file.unlink(missing_ok=True)

    def _start(self, command: list[str]) -> bool:
        with (self.folder / "qemu.log").open("w") as log:
            qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE
        while qemu.poll() is None and time.monotonic() < deadline:
            if self.agent.answers(timeout=3):
                with suppress(OSError, RuntimeError):  # Now and then a device is missing.
                    self.run(FINISH_BOOT)
                    return True
                break
            time.sleep(0.5)
        qemu.kill()
        qemu.wait()
        return False

    def _command(self, hardware: Hardware, image: Path, libraries: Path) -> list[str]:
        options = [
            ("accel", "tcg,thread=multi"),
            ("machine", "q35"),
            ("cpu", "Nehalem"),
            ("smp", f"{hardware.cpus},sockets={hardware.packages},threads=2"),
            ("m", f"{MEMORY_MB}M"),
            ("display", "none"),
            # As on real servers. Without it an interrupt moves only when it fires, and most here never do.
            ("device", "intel-iommu,intremap=on"),
            ("kernel", image / f"vmlinuz-{hardware.kernel}"),
            ("initrd", image / f"initrd-{hardware.kernel}"),
            ("append", f"{KERNEL_ARGUMENTS} {hardware.arguments}"),
            ("drive", f"file={image / 'root.ext4'},format=raw,if=virtio,snapshot=on"),
            ("drive", f"file={libraries},format=raw,if=virtio,snapshot=on"),
            ("virtfs", f"local,path={self.share},mount_tag=share,security_model=none,readonly=on"),
            ("chardev", f"socket,id=agent,path={self.folder / 'agent'},server=on,wait=off"),
            ("device", "virtio-serial"),
            ("device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
            ("serial", f"file:{self.folder / 'console.log'}"),
            ("pidfile", self.folder / "qemu.pid"),
        ]
        for node in range(hardware.packages) if hardware.packages > 1 else ():
            options += [
                ("object", f"memory-backend-ram,id=node{node},size={MEMORY_MB // hardware.packages}M"),
                ("numa", f"node,nodeid={node},memdev=node{node}"),
                ("numa", f"cpu,node-id={node},socket-id={node}"),
            ]
        words = [word for name, value in options for word in (f"-{name}", str(value))]
        slowed = ["env", f"LD_PRELOAD={parts.dilation_library()}", f"DILATION={hardware.dilation}"]
        return [*slowed, "qemu-system-x86_64", "-nodefaults", "-no-reboot", *words]


@contextmanager
def booted(hardware: Hardware) -> Iterator[Guest]:
    """A guest that lasts as long as the block."""
    with TemporaryDirectory(prefix="gpenergyd-guest-") as folder:
        guest = Guest(Path(folder))
        try:
            guest.boot(hardware)
            yield guest
        finally:
            guest.halt()
