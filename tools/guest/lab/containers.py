"""Runs a command under runc, with the guest's own files as its image."""

import json
import shlex

from tools.guest.lab.lab import RUN, Lab

CAPABILITIES = [f"CAP_{name}" for name in ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")]
"""Those of Docker's defaults that the services need."""
BINDS = {"/run": f"{RUN}/pod", "/var/lib/postgresql": "/srv/postgresql"}


def containerized(lab: Lab, scenario: str, name: str, command: str) -> str:
    """The command that runs `command` in a container, which shares its caller's network."""
    mounts = [
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
        {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]},
        {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
        {"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": ["mode=1777"]},
        *({"destination": inside, "source": path, "options": ["bind"]} for inside, path in BINDS.items()),
    ]
    specification = {
        "ociVersion": "1.0.2",
        "root": {"path": f"{RUN}/rootfs"},
        "mounts": mounts,
        "process": {
            "args": shlex.split(command),
            "cwd": "/",
            "env": ["PATH=/usr/sbin:/usr/bin"],
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), CAPABILITIES),
        },
        "linux": {
            "cgroupsPath": f"{scenario}.slice:runc:{name}",
            "namespaces": [{"type": kind} for kind in ("pid", "ipc", "uts", "mount", "cgroup")],
        },
    }
    bundle = f"{RUN}/bundles/{name}"
    lab.guest.write(f"{bundle}/config.json", json.dumps(specification))
    return f"runc --systemd-cgroup run --bundle {bundle} {name}"
