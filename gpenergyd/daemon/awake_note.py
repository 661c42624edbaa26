"""Words the notes on parked cores that do not sleep."""

from collections.abc import Mapping, Sequence

from gpenergyd.daemon.units import NOTABLE_WAKEUPS
from gpenergyd.host.sensors.sleep import Sleep
from gpenergyd.model.cpus import format_cpus
from gpenergyd.model.status import AWAKE_WAKEUPS
from gpenergyd.model.topology import Core
from gpenergyd.model.why import Unit, Why, disturbance

_MAX_NAMED = 3
"""Units, and interrupts. `gpenergyctl why` lists them all."""


def awake_notes(awake: Sequence[Core], sleep: Mapping[int, Sleep], why: Why | None) -> list[str]:
    """One on the cores, then one for each of the worst culprits. None if no parked core is `awake`."""
    if not awake:
        return []
    cpus = [cpu for core in awake for cpu in core.cpus]
    measured = [sleep[cpu] for cpu in cpus if cpu in sleep]
    wakeups = sum(each.wakeups for each in measured) / len(awake)
    symptom = (
        f"{wakeups:.0f} wake-ups a second a core"
        if wakeups >= AWAKE_WAKEUPS
        else f"busy for up to {max((each.busy for each in measured), default=0):.0%} of the time"
    )
    subject = f"CPUs {format_cpus(cpus)} do" if len(cpus) > 1 else f"CPU {cpus[0]} does"
    opening = f"Parked {subject} not sleep: {symptom}."
    if why is None:
        return [f"{opening} `gpenergyctl why` names the cause."]
    units = [unit for unit in why.units if disturbance(unit) >= NOTABLE_WAKEUPS]
    notes = [_unit_note(unit) for unit in units[:_MAX_NAMED]]
    if len(units) > _MAX_NAMED:
        notes.append(f"`gpenergyctl why` lists {len(units) - _MAX_NAMED} more.")
    # Timers and rescheduling mostly serve threads, so they are news only where no thread is to blame.
    interrupts = [
        f"{each.irq} ({each.name}, {each.parked_wakeups:.0f} a second)"
        for each in why.interrupts
        if each.parked_wakeups >= NOTABLE_WAKEUPS and (each.irq.isdigit() or not units)
    ]
    if interrupts:
        notes.append(f"Interrupts fire on parked CPUs: {', '.join(interrupts[:_MAX_NAMED])}.")
    if not units:
        opening += " No process that gpenergyd manages was seen to keep them awake."
    return [opening, *notes]


def _unit_note(unit: Unit) -> str:
    worst = unit.processes[0]
    deed = (
        f"wakes parked CPUs {unit.parked_wakeups:.0f} times a second"
        if unit.parked_wakeups >= NOTABLE_WAKEUPS
        else f"runs on parked CPUs, with a load of {unit.parked_cpu:.2f}"
    )
    who = "It" if worst.state == unit.state else f"Its process {worst.name}"
    reason = f" {who} is wide because {worst.reason}." if worst.state == "wide" else ""
    cure = " ".join(filter(None, (unit.advice, unit.fix))).replace("\n", " ")
    # A full stop after an option or a setting would be copied with it.
    return f"{unit.name} {deed}.{reason}" + (f" Fix: {cure}{'' if unit.fix else '.'}" if cure else "")
