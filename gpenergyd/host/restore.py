"""Gives the machine back: at a clean exit, and from the ledger of a daemon that had none."""

from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.host.hotplug import Hotplug
from gpenergyd.host.irq.interrupts import Interrupts
from gpenergyd.host.kernel.procfs import Procfs
from gpenergyd.host.kernel.topology import read_cpus
from gpenergyd.host.latency import LatencyLimits
from gpenergyd.host.ledger import Ledger, Offlined
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.model.cpus import format_cpus


def give_back(
    ledger: Ledger, hotplug: Hotplug, tasks: Tasks, interrupts: Interrupts, limits: LatencyLimits
) -> list[str]:
    """Undo everything in the ledger, and list what could not be undone."""
    # Linux 6.1 drops offline CPUs from a mask, and no kernel steers an interrupt to one: CPUs come first.
    stuck = hotplug.release()
    tasks.cpus_changed(hotplug.offlined)
    problems = [*stuck.values(), *tasks.release(), *interrupts.release(), *limits.release()]
    ledger.forget(*(Offlined(cpu) for cpu in hotplug.offlined - stuck.keys()))
    return problems


def restore(root: Path, procfs: Procfs, ledger: Ledger) -> list[str]:
    """Undo a ledger that another process left."""
    problems = []
    if len(ledger):
        tasks = Tasks(root, procfs, ledger, Config(), tree_only=False)
        interrupts, limits = Interrupts(root, ledger), LatencyLimits(root, ledger)
        problems = give_back(ledger, Hotplug(root, ledger), tasks, interrupts, limits)
    if ledger.damage:
        offline = format_cpus(read_cpus(root, "present") - read_cpus(root, "online"))
        problems.append(
            f"{ledger.damage}. What survived is undone, but threads or interrupts may still be narrowed"
            + (f", and CPUs {offline} are offline (chcpu --enable {offline})" if offline else "")
            + ". A reboot undoes everything; remove the file to hear no more of it"
        )
    elif not len(ledger):
        ledger.discard()
    return problems
