"""Power samples: a turbostat log, a CSV table, or the daemon's savings file."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import FormatError, head_of, read_text
from gpenergyd.formats.table import Table, parse_table
from gpenergyd.formats.turbostat import TurbostatLog, is_turbostat
from gpenergyd.model.power import PowerSamples
from gpenergyd.model.savings import VERSION, SavingsRecord
from gpenergyd.store import StateFile

_SHALLOW = re.compile(r"c1(e|_?acpi)?%")
_EXPECTED = "expected turbostat's columns Busy% and PkgWatt, or demand, awake and watts, or cores and watts"


class _Columns:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.names = [name.lower() for name in table.names]

    def has(self, *names: str) -> bool:
        return all(name in self.names for name in names)

    def get(self, name: str, most: float = np.inf) -> NDArray[np.float64]:
        index = self.names.index(name)
        column = self._table.values[:, index]
        wrong = (column < 0) | (column > most)
        for row in np.flatnonzero(wrong).tolist():
            cause = "is negative" if column[row] < 0 else f"is above {most:g}"
            self._table.damage.add(
                [self._table.lines[row]], f"{self._table.names[index]} of {column[row]:g} {cause}"
            )
        return np.where(wrong, np.nan, column)


def _from_turbostat(columns: _Columns, cpus: int) -> PowerSamples:
    """Percentages are taken as shares of `cpus`. A CPU is awake while busy or in C1, which is shallow."""
    busy = columns.get("busy%", most=101)
    shallow = ["cpu%c1"] if columns.has("cpu%c1") else list(filter(_SHALLOW.fullmatch, columns.names))
    awake = np.minimum(100, busy + sum(map(columns.get, shallow))) if shallow else np.full(len(busy), 100.0)
    watts = columns.get("wallwatt" if columns.has("wallwatt") else "pkgwatt")
    demand = (busy * cpus / 100).tolist()
    return PowerSamples(demand, (awake * cpus / 100).tolist(), watts.tolist(), cpus, residency=True)


def _from_table(table: Table, cpus: int) -> PowerSamples:
    columns = _Columns(table)
    if columns.has("busy%", "pkgwatt") or columns.has("busy%", "wallwatt"):
        return _from_turbostat(columns, cpus)
    if columns.has("busy%"):
        raise FormatError("no PkgWatt column: run turbostat as root, on a machine that has RAPL")
    if len(systems := set(table.text.get("system", ())) - {""}) > 1:
        raise FormatError(f"the column system names {len(systems)} machines; keep the rows of one")
    for demand, awake in (("demand", "awake"), ("cores", "cores")):
        if columns.has(demand, awake, "watts"):
            values = columns.get(demand, most=cpus), columns.get(awake, most=cpus), columns.get("watts")
            return PowerSamples(
                values[0].tolist(), values[1].tolist(), values[2].tolist(), cpus, residency=awake == "cores"
            )
    raise FormatError(_EXPECTED)


def _from_daemon(path: Path, cpus: int) -> PowerSamples:
    record = StateFile(path, SavingsRecord, VERSION).read() or SavingsRecord()
    fullest = max(record.by_meter.values(), key=lambda evidence: len(evidence.readings), default=None)
    evidence = record.by_meter.get(record.meter or "", fullest)
    if evidence is None or not evidence.readings or evidence.cpus < 1:
        raise FormatError("the daemon has kept no meter samples yet")
    demand, awake = (np.array(evidence.readings)[:, :2] * cpus / evidence.cpus).T.tolist()
    return PowerSamples(demand, awake, [reading.watts for reading in evidence.readings], cpus)


def read_power(path: Path, cpus: int, note: Callable[[str], None] = lambda _: None) -> PowerSamples:
    """The samples, with the measured machine counted as `cpus` CPUs. Raises InputError."""
    try:
        text = read_text(path)
        if text.startswith("{"):
            return _from_daemon(path, cpus)
        table = TurbostatLog(text).summary if is_turbostat(head_of(text)) else parse_table(text)
        samples = _from_table(table, cpus)
        for remark in table.remarks():
            note(f"{path}: {remark}")
        return samples
    except FormatError as error:
        raise error.in_file(path) from None
