"""Keeps chosen CPUs out of the idle states that are slow to leave, and never loosens another's limit."""

from pathlib import Path

from gpenergyd.host.kernel.idle import limit_file, parse_limit
from gpenergyd.host.kernel.sysfs import read_value, write_value
from gpenergyd.host.ledger import Ledger, Limited
from gpenergyd.model.cpus import NO_CPUS, CpuSet


class LatencyLimits:
    """Each CPU has one file, which everyone shares. A value there that we did not write is someone else's."""

    def __init__(self, root: Path, ledger: Ledger) -> None:
        self._root, self._ledger = root, ledger
        self._refused: dict[int, str] = {}

    @property
    def troubles(self) -> list[str]:
        return list(self._refused.values())[:1]

    @property
    def stuck(self) -> list[str]:
        """The limits of ours that could not be lifted."""
        return [cause for cpu, cause in self._refused.items() if self._ledger.get(Limited, cpu)]

    def of_others(self, cpu: int) -> float:
        """The CPU's limit in microseconds as it would be without us."""
        return parse_limit(self._theirs(cpu, self._read(cpu)))

    def tighten(self, cpus: CpuSet, limit_us: int) -> None:
        """Limit these CPUs, unless someone else has been as strict. Raises LedgerError."""
        changes = []
        for cpu in cpus:
            theirs = self._theirs(cpu, current := self._read(cpu))
            if parse_limit(theirs) <= limit_us:
                self._lift(cpu)
            elif current != str(limit_us):
                self._lift(cpu)
                changes.append(Limited(cpu, theirs, str(limit_us)))
        self._ledger.record(*changes)
        self._ledger.forget(*(entry for entry in changes if not self._write(entry.key, entry.applied)))

    def lift(self, but: CpuSet = NO_CPUS) -> None:
        """Put back what every other CPU had."""
        self._refused = {cpu: cause for cpu, cause in self._refused.items() if cpu in but}
        for entry in self._ledger.entries(Limited):
            if entry.key not in but:
                self._lift(entry.key)

    def release(self) -> list[str]:
        self.lift()
        return self.stuck

    def _theirs(self, cpu: int, current: str) -> str:
        entry = self._ledger.get(Limited, cpu)
        return entry.original if entry and entry.applied == current else current

    def _lift(self, cpu: int) -> None:
        entry = self._ledger.get(Limited, cpu)
        if entry and (self._read(cpu) != entry.applied or self._write(cpu, entry.original)):
            self._ledger.forget(entry)

    def _read(self, cpu: int) -> str:
        return read_value(limit_file(self._root, cpu))

    def _write(self, cpu: int, text: str) -> bool:
        try:
            write_value(limit_file(self._root, cpu), text)
        except OSError as error:
            self._refused[cpu] = f"cannot set pm_qos_resume_latency_us of CPU {cpu}: {error.strerror}"
            return False
        self._refused.pop(cpu, None)
        return True
