"""The tables of `sadf -d`, and sysstat's binary sa files, which sadf turns into them."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.csv_trace import find_times
from gpenergyd.formats.dates import Times
from gpenergyd.formats.files import FormatError, line_at, quoted, read_text
from gpenergyd.formats.readings import ALL, MAX_PERCENT, busy_percent, gather
from gpenergyd.formats.table import Table, parse_table
from gpenergyd.model.cpus import MAX_CPUS
from gpenergyd.model.trace import Trace

_MAGIC = (b"\x96\xd5", b"\xd5\x96")  # the first bytes of an sa file, in either byte order
_PIECE_CHARACTERS = 1 << 22  # parsed at once, which bounds the memory that rows take as Python strings
_HEADING_WORDS = ("imestamp", "IMESTAMP")
"""The words that find headings. Two plain searches are several times as fast as one pattern."""
_HEADING = re.compile(
    r"^(?=.*\binterval\b)(?=.*\btimestamp\b)(?=.*\bhostname\b)", re.IGNORECASE | re.MULTILINE
)
# The columns that matter. A host's name has at most 64 bytes, and sadf's longest time has 29.
_FIELDS = {"hostname": "S64", "timestamp": "S32", "cpu": "i2", "%iowait": "f8", "%steal": "f8", "%idle": "f8"}
_EVENT = re.compile(r"^.*(?:LINUX-RESTART|[;,\t\" ]COM ).*", re.MULTILINE)


@dataclass(frozen=True)
class _Piece:
    """Some rows: the time, CPU and busy percentage of each, and the hosts that they name."""

    times: Times
    cpus: NDArray[np.intp]
    busy: NDArray[np.float64]
    hosts: set[str]


def is_sadf(head: str) -> bool:
    return bool(_HEADING.search(head))


def _sections(text: str) -> Iterator[tuple[str, int, int]]:
    """The heading of each section of CPU utilization, and where its rows start and end."""
    words = (found for word in _HEADING_WORDS for found in re.finditer(word, text))
    starts = sorted(text.rfind("\n", 0, word.start()) + 1 for word in words)
    for start, end in pairwise([*(start for start in starts if _HEADING.match(text, start)), len(text)]):
        rows = text.find("\n", start, end) + 1 or end
        heading = text[start:rows].lower().replace("#", "").strip()
        if "%idle" in heading:
            if "[...]" in heading:
                raise FormatError(
                    "sadf -h puts all CPUs on one line; run it without -h", line_at(text, start)
                )
            yield heading, rows, end


def _column(table: Table, name: str) -> NDArray[np.float64]:
    if name not in table.names:
        raise FormatError(f"expected a column of numbers named {name}", 1)
    column = table.values[:, table.names.index(name)]
    if np.isnan(column).any():
        raise FormatError(f"{name} is missing", table.lines[int(np.isnan(column).argmax())])
    return column


def _out_of_range(cpus: NDArray[np.float64], idle: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (cpus < ALL) | (cpus >= MAX_CPUS) | ~((idle >= 0) & (idle <= MAX_PERCENT))


def _read_table(heading: str, rows: str) -> _Piece:
    """Read rows in any form that a spreadsheet saves. Raises FormatError."""
    table = parse_table(f"{heading}\n{rows}")
    cpus, idle = _column(table, "cpu"), _column(table, "%idle")
    wrong = _out_of_range(cpus, idle) | (cpus % 1 != 0)
    if wrong.any():
        raise FormatError("not a CPU number and a percentage", table.lines[int(wrong.argmax())])
    iowait, steal = (_column(table, name) if name in table.names else 0 for name in ("%iowait", "%steal"))
    busy = busy_percent(idle + iowait, steal)
    # Older sysstat prints nothing but zeros for an offline CPU.
    busy[~table.values[:, [name.startswith("%") for name in table.names]].any(axis=1)] = np.nan
    hosts = set(map(str.strip, set(table.text.get("hostname", ()))))
    return _Piece(find_times(table)[0], cpus.astype(np.intp), busy, hosts)


def _read_as_printed(heading: str, text: str) -> _Piece:
    """Read rows that are just as sadf prints them, twice as fast. Raises ValueError or FormatError on others.

    Only a row with a new time or host, or with no idle time, needs all that `_read_table` does.
    """
    rows = text.replace(",", ".").removesuffix("\n").split("\n")
    fields = np.dtype([(name, _FIELDS.get(name, "S1")) for name in heading.split(";")])
    cells = np.loadtxt(rows, fields, comments=None, delimiter=";", ndmin=1)
    cpus, idle = cells["cpu"], cells["%idle"]
    busy = busy_percent(idle + cells["%iowait"], cells["%steal"])
    if len(cells) < len(rows) or _out_of_range(cpus, idle).any() or not np.isfinite(busy).all():
        raise ValueError
    chosen = idle == 0
    chosen[0] = True
    for name in ("hostname", "timestamp"):
        words = cells[name][:, None].view(np.uint64)
        chosen[1 + np.flatnonzero(words[1:] != words[:-1]) // words.shape[1]] = True
    some = _read_table(heading, "\n".join([rows[i] for i in np.flatnonzero(chosen)]))
    busy[chosen] = some.busy
    times = replace(some.times, seconds=some.times.seconds[chosen.cumsum() - 1])
    return _Piece(times, cpus.astype(np.intp), busy, some.hosts)


def _read_piece(heading: str, rows: str) -> _Piece | None:
    if rows.isspace():
        return None
    with suppress(ValueError, FormatError):
        return _read_as_printed(heading, rows)
    rows = _EVENT.sub("", rows) if "LINUX-RESTART" in rows or "COM " in rows else rows
    return _read_table(heading, rows) if rows.strip() else None


def _pieces(text: str) -> Iterator[_Piece]:
    """Read the sections a piece at a time. Raises FormatError with the line in the whole text."""
    for heading, start, end in _sections(text):
        while start < end:
            stop = text.find("\n", start + _PIECE_CHARACTERS, end) + 1 or end
            try:
                if piece := _read_piece(heading, text[start:stop]):
                    yield piece
            except FormatError as error:
                raise FormatError(error.cause, line_at(text, start) + (error.line or 1) - 2) from None
            start = stop


def parse_sadf(text: str) -> Trace:
    pieces = list(_pieces(text))
    if not pieces:
        raise FormatError("no samples of CPU utilization; make them with: sadf -d FILE -- -u -P ALL")
    hosts = sorted(set.union(*(piece.hosts for piece in pieces)))
    if len(hosts) > 1:
        raise FormatError(f"holds both {quoted(hosts[0])} and {quoted(hosts[1])}; use a file for each host")
    seconds = np.concatenate([piece.times.seconds for piece in pieces])
    begins = np.diff(seconds, prepend=np.nan) != 0
    return gather(
        replace(pieces[0].times, seconds=seconds[begins]),
        np.cumsum(begins) - 1,
        np.concatenate([piece.cpus for piece in pieces]),
        np.concatenate([piece.busy for piece in pieces]),
        None,
    )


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
        if complaint and (
            _sadf(converted, "-c", path.absolute()) or _sadf(table, "-d", "-U", converted, *cpu_load)
        ):
            raise FormatError(
                f"sadf cannot read it ({complaint}). Where it was written, run: sadf -d FILE -- -u -P ALL"
            )
        if not table.stat().st_size:
            raise FormatError("an sa file without two samples of CPU utilization")
        return replace(parse_sadf(read_text(table)), dates=True)
