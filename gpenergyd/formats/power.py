"""Power samples: a turbostat log, a CSV table, or the daemon's savings file."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gpenergyd.formats.arrays import Floats
from gpenergyd.formats.files import FormatError, head_of, read_file
from gpenergyd.formats.table import Table, parse_table
from gpenergyd.formats.turbostat import TurbostatLog, is_turbostat
from gpenergyd.model.power import PowerSamples
from gpenergyd.model.savings import VERSION, SavingsRecord
from gpenergyd.store import StateFile

_SHALLOW = re.compile(r"c1(e|_?acpi)?%")
_EXPECTED = "expected turbostat's columns Busy% and PkgWatt, or demand, awake and watts, or cores and watts"


def _from_table(table: Table, cpus: int) -> PowerSamples:
    names = [name.lower() for name in table.names]

    def column(name: str, most: float = np.inf) -> Floats:
        values, printed = table.values[:, names.index(name)], table.names[names.index(name)]
        for row in np.flatnonzero(wrong := (values < 0) | (values > most)):
            cause = "is negative" if values[row] < 0 else f"is above {most:g}"
            table.damage.add([table.lines[row]], f"{printed} of {values[row]:g} {cause}")
        return np.where(wrong, np.nan, values)

    if "busy%" in names:
        if not (meter := next(filter(names.__contains__, ("wallwatt", "pkgwatt")), None)):
            raise FormatError("no PkgWatt column: run turbostat as root, on a machine that has RAPL")
        # A CPU is awake while busy or in C1, which is shallow.
        shallow = ["cpu%c1"] if "cpu%c1" in names else list(filter(_SHALLOW.fullmatch, names))
        busy = column("busy%", most=101)
        share = np.minimum(100, busy + sum(map(column, shallow))) if shallow else np.full(len(busy), 100.0)
        demand, awake = (np.array([busy, share]) * cpus / 100).tolist()
        return PowerSamples(demand, awake, column(meter).tolist(), cpus, residency=True)
    if len(systems := set(table.text.get("system", ())) - {""}) > 1:
        raise FormatError(f"the column system names {len(systems)} machines; keep the rows of one")
    for pair in (("demand", "awake"), ("cores", "cores")):
        if {*pair, "watts"} <= {*names}:
            demand, awake = (column(name, most=cpus).tolist() for name in pair)
            return PowerSamples(demand, awake, column("watts").tolist(), cpus, residency="cores" in pair)
    raise FormatError(_EXPECTED)


def _from_daemon(path: Path, cpus: int) -> PowerSamples:
    record = StateFile(path, SavingsRecord, VERSION).read() or SavingsRecord()
    fullest = max([record.evidence, *record.by_meter.values()], key=lambda evidence: len(evidence.readings))
    if not (evidence := record.by_meter.get(record.key, fullest)).readings or evidence.cpus < 1:
        raise FormatError("the daemon has kept no meter samples yet")
    demand, awake = (np.array(evidence.readings)[:, :2] * cpus / evidence.cpus).T.tolist()
    return PowerSamples(demand, awake, [reading.watts for reading in evidence.readings], cpus)


def read_power(path: Path, cpus: int, note: Callable[[str], None] = lambda _: None) -> PowerSamples:
    """The samples, with the measured machine counted as `cpus` CPUs. Raises InputError."""

    def parse(content: memoryview) -> PowerSamples:
        if (head := head_of(content)).startswith("{"):
            return _from_daemon(path, cpus)
        table = TurbostatLog(content).summary if is_turbostat(head) else parse_table(content)
        samples = _from_table(table, cpus)
        for remark in table.remarks():
            note(f"{path}: {remark}")
        return samples

    return read_file(path, parse)
