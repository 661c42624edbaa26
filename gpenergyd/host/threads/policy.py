"""Who is re-pinned: everything that wakes, except where a narrow mask could outlast us."""

import re
from collections.abc import Callable, Mapping, Set
from enum import Enum
from fnmatch import fnmatchcase

from gpenergyd.config import Config

_NAME_LENGTH = 15
_JVM_THREADS = frozenset({"java", "jsvc", "VM Thread", "VM Periodic Tas", "Signal Reporter"})
"""Java 8's threads bear its launcher's name. The others are HotSpot's and OpenJ9's, under any launcher."""
_FIXED_COUNT = re.compile(r"-XX:ActiveProcessorCount=[1-9]")
_JVM_OPTIONS = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
_LAUNCHERS = re.compile(
    r"(?:ba|da|a|z|k|mk|c|tc|fi)?sh|busybox|tmux.*|screen|SCREEN|sshd.*|dropbear|a?getty|login|su|sudo"
    r"|(?:ana|f)?crond?|atd|supercronic|g?make|ninja|xargs"
    r"|systemd|(?:systemd-)?udevd|init|tini|dumb-init|supervisord|runsv.*|s6-.*|monit|x?inetd"
    r"|dockerd|containerd.*|conmon.*|crio|kubelet|nomad|libvirtd|virtqemud|slurm(?:step)?d|qemu-ga"
    r"|gitlab-runner|Runner\.Listener|Agent\.Listener|buildkite-agent|act_runner|forgejo-runner|salt-minion"
)
"""Programs whose job is to start others, and that so need not be seen to do it first."""
_GROUPING = re.compile(r".*\.slice|user@\d+\.service")
"""Cgroups by which systemd sorts units, as it does postgresql@15-main into system-postgresql.slice."""


class Verdict(Enum):
    """Why a process is re-pinned or wide. Each value is a clause for an operator."""

    SETTLED = "it has settled, and it wakes"
    FORCED = "it is named under [pack]"
    VIRTUAL_MACHINE = "it is a virtual machine whose vCPUs nobody pinned"
    PROTECTED = "it is named under [protect]"
    PINNED = "someone else chose its CPUs"
    REAL_TIME = "it is real-time"
    YOUNG = "it started less than migrator.settle ago"
    LAUNCHER = "it starts other programs, which must count every CPU"
    JVM = "it is a JVM without -XX:ActiveProcessorCount, which may count the CPUs at any time"
    ASLEEP = "it has not been seen to wake"

    def __init__(self, _: str) -> None:
        self.packed = self.name in ("SETTLED", "FORCED", "VIRTUAL_MACHINE")


def judge(by_nature: Verdict, *, settled: bool, launcher: bool, woke: bool) -> Verdict:
    """Combine what a process is with what it has done since it started its program."""
    if not by_nature.packed:
        return by_nature
    # QEMU runs scripts as it sets up a guest's network, and those count no CPUs.
    if launcher and by_nature is Verdict.SETTLED:
        return Verdict.LAUNCHER
    if not settled:
        return Verdict.YOUNG
    return by_nature if woke or by_nature is Verdict.FORCED else Verdict.ASLEEP


def configured(name: str, cgroup: str, config: Config) -> Verdict | None:
    """The operator's verdict on a process, if the settings name it."""
    for key, matches in MATCHERS.items():
        if any(matches(glob, name, cgroup) for glob in config.entries(key)):
            return Verdict.PROTECTED if key.startswith("protect.") else Verdict.FORCED
    return None


def is_jvm(thread_names: Set[str]) -> bool:
    return not _JVM_THREADS.isdisjoint(thread_names)


def has_fixed_count(command_line: str, environment: Mapping[str, str]) -> bool:
    """Whether a JVM that was started so never counts the CPUs."""
    return any(
        map(_FIXED_COUNT.search, [command_line, *(environment.get(name, "") for name in _JVM_OPTIONS)])
    )


def is_known_launcher(name: str) -> bool:
    return bool(_LAUNCHERS.fullmatch(name))


def unit_of(cgroup: str) -> str:
    """The innermost systemd unit in a cgroup's path, or nothing. A login session is no one service."""
    units = [part for part in cgroup.split("/") if part.endswith((".service", ".scope"))]
    return units[-1] if units and not units[-1].startswith(("session-", "init.scope")) else ""


def _has_name(glob: str, name: str, _cgroup: str) -> bool:
    # The kernel keeps only the start of a long name.
    return fnmatchcase(name, glob) or (len(name) == _NAME_LENGTH and glob.startswith(name))


def _in_unit(glob: str, _name: str, cgroup: str) -> bool:
    # As for systemctl, "nginx" means nginx.service.
    return any(fnmatchcase(part, glob + suffix) for part in cgroup.split("/") for suffix in ("", ".service"))


def _in_cgroup(glob: str, _name: str, cgroup: str) -> bool:
    """Whether the glob names the cgroup or one above it. It may leave out any of systemd's groupings."""
    glob = glob.removeprefix("/sys/fs/cgroup/").strip("/")
    # In a whole path, a star also stands for slashes.
    if fnmatchcase(cgroup, glob) or fnmatchcase(cgroup, f"{glob}/*"):
        return True
    wanted, counts = glob.split("/"), {0}  # How many of the glob's parts may have been matched so far.
    for part in cgroup.split("/"):
        skipped = counts if _GROUPING.fullmatch(part) else set()
        counts = skipped | {count + 1 for count in counts if fnmatchcase(part, wanted[count])}
        if len(wanted) in counts:
            return True
    return False


MATCHERS: dict[str, Callable[[str, str, str], bool]] = {
    "protect.processes": _has_name,
    "protect.units": _in_unit,
    "protect.cgroups": _in_cgroup,
    "pack.processes": _has_name,
    "pack.units": _in_unit,
}
"""For each key that lists processes, whether a glob matches a name and a cgroup. The first match counts."""
