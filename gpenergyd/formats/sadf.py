"""The tables of `sadf -d`, and sysstat's binary sa files, which sadf turns into them."""

import csv
import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from gpenergyd.formats.dates import parse_times, past_summer_time
from gpenergyd.formats.files import FormatError, quoted, read_text
from gpenergyd.formats.log import Log
from gpenergyd.formats.readings import SYSSTAT, Readings, sysstat_busy
from gpenergyd.model.trace import Trace

_COMMAND = "sadf -d FILE -- -u -P ALL"
_MAGIC = (b"\x96\xd5", b"\xd5\x96")  # the first bytes of an sa file, in either byte order
_HEADING = re.compile(r"^(?=.*\binterval\b)(?=.*\btimestamp\b)(?=.*\bhostname\b).*?([;,\t]).*", re.I | re.M)
_NO_ROW = re.compile(r"LINUX-RESTART|;COM |^\D*$")


def is_sadf(head: str) -> bool:
    return bool(_HEADING.search(head))


def _as_printed(text: str) -> str:
    """Undo what a spreadsheet does on saving: quotes, another separator, and empty cells that pad rows."""
    heading = _HEADING.search(text)
    if not heading or (
        heading[0].startswith("# hostname;interval;timestamp;") and ";\n" not in text[:100_000]
    ):
        return text
    try:
        rows = csv.reader(text.split("\n"), delimiter=heading[1], skipinitialspace=True)
        return "\n".join(";".join(map(str.strip, row)).rstrip(";") for row in rows)
    except csv.Error as error:
        raise FormatError(f"not CSV: {error}") from None


def _names(line: str) -> list[str] | None:
    if "imestamp" not in line and "IMESTAMP" not in line:
        return None
    return ["CPU" if name == "cpu" else name for name in line.lower().replace("# ", "").strip().split(";")]


def parse_sadf(text: str) -> Trace:
    log = Log(_as_printed(text), ";")
    readings, hosts = Readings(log.damage), Counter[str]()
    kinds = SYSSTAT | {"CPU": "f8", "hostname": "O", "timestamp": "O"}
    for names, rows in log.sections(_names):
        if "%idle[...]" in names:
            raise FormatError("sadf -h puts all CPUs on one line; run it without -h")
        if {"hostname", "timestamp", "CPU", "%idle"} <= set(names):
            cells = log.parse(rows, names, kinds, lambda line: None if _NO_ROW.search(line) else line)
            hosts.update(cells["hostname"])
            readings.add(cells["line"], [cells["timestamp"]], cells["CPU"], sysstat_busy(cells))
    # A name that stands in one row alone is a damaged one.
    if len(named := [host for host, rows in hosts.items() if rows > 1]) > 1:
        raise FormatError(f"holds both {' and '.join(map(quoted, named[:2]))}; use a file for each host")
    return readings.trace(past_summer_time(parse_times(readings.stamps)), None, _COMMAND)


def is_sa_file(path: Path) -> bool:
    # Looking into a pipe would use up its first bytes.
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(2) in _MAGIC


def _sadf(output: Path, *arguments: str | Path) -> str | None:
    """Run sadf. Returns its complaint if it fails."""
    try:
        with output.open("wb") as file:
            result = subprocess.run(
                ["sadf", *arguments],
                stdout=file,
                stderr=subprocess.PIPE,
                env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"},
                errors="replace",
            )
    except FileNotFoundError:
        raise FormatError("a binary sa file, which only sadf can read; install the sysstat package") from None
    return " ".join(result.stderr.split()) or f"status {result.returncode}" if result.returncode else None


def read_sa_file(path: Path) -> Trace:
    with TemporaryDirectory() as folder:
        table, converted = Path(folder, "table"), Path(folder, "converted")
        cpu_load = ("--", "-u", "-P", "ALL")
        complaint = _sadf(table, "-d", "-U", path.absolute(), *cpu_load)
        # sadf reads the files of earlier releases only after converting them.
        if complaint and not _sadf(converted, "-c", path.absolute()):
            complaint = _sadf(table, "-d", "-U", converted, *cpu_load) and complaint
        if complaint or not table.stat().st_size:
            cause = complaint or "it has under two samples of CPU utilization, or a newer sysstat wrote it"
            raise FormatError(f"sadf cannot read it ({cause}). Where it was written, run: {_COMMAND}")
        return parse_sadf(read_text(table))
