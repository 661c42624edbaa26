"""Monitoring tools' logs: a row for each CPU and time, under headings, among other output."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress, count, pairwise, repeat
from operator import is_, length_hint
from typing import Any

import numpy as np

from gpenergyd.formats.arrays import Floats, Indexes
from gpenergyd.formats.damage import Damage
from gpenergyd.formats.files import Content, decoded, quoted
from gpenergyd.formats.readings import ALL, Readings, busy_percent, cpu_of

Names = tuple[str, ...]
"""A heading's columns. Those in `_KINDS` are read, and `time` may repeat. Other shares begin with %."""
_NamesOf = Callable[[str], Names | None]
_Mend = Callable[[str, Names], str]
NO_ROW: Names = ()
OTHER_SECTION: Names = ("",)

_KINDS = dict.fromkeys(("Unix time", "Busy%", "%idle", "%iowait", "%steal"), "f8")
_KINDS |= {"time": "U32", "CPU": "S8"}
_LINE_END = re.compile(b"\n")
_PIECE_BYTES = 1 << 17  # parsed at once: enough to repay NumPy's call, and so few that memory is reused
_HOPELESS = 10_000  # once the damaged rows outnumber the others by so many, the rest is not tried


@np.errstate(all="ignore")
def _busy(named: dict[str, Any]) -> Floats:
    """Each row's utilization: infinite if it is no number, and NaN for the zeros of an offline CPU."""
    if "Busy%" in named:
        return np.where(np.isnan(named["Busy%"]), np.inf, named["Busy%"])
    resting, stolen = named["%idle"] + named.get("%iowait", 0), named.get("%steal", 0)
    busy, zeros = busy_percent(resting, stolen), np.flatnonzero(resting == -stolen)
    for name in named.keys() - _KINDS.keys() if len(zeros) else ():
        zeros = zeros[np.strings.strip(named[name][zeros], b"0.") == b""] if name[:1] == "%" else zeros
    busy[np.isnan(busy)] = np.inf
    busy[zeros] = np.nan
    return busy


class Log(Readings):
    """The readings of a log, which NumPy parses.

    `names_of` gives a heading's columns, OTHER_SECTION, NO_ROW, or None for what may be a row. If a row does
    not fit, each is passed through `mend`. Without one, rows are ragged: they may have more cells than names,
    and those of all CPUs are kept in `summaries`. Cells are divided by `sep`, or else by blanks.
    """

    def __init__(self, content: Content, names_of: _NamesOf, mend: _Mend | None, sep: str = "") -> None:
        self.damage, self.stamps, self.headings, self.summaries = Damage(), [], dict[int, str](), list[str]()
        self._separator, self._ragged, self._mend, self._rows = sep or None, not mend, mend, 0
        parts = [self._read(*batch) for batch in self._batches(content, names_of) if batch[2]]
        empty = (*np.empty((3, 0), np.int32), *np.empty((2, 0)))
        columns = map(np.concatenate, zip(empty, *parts, strict=True))
        self.lines, self.samples, self.cpus, self.busy, self.unix_times = columns

    def _pieces(self, content: Content) -> Iterator[tuple[int, list[str]]]:
        """The lines, with decimal points, some at a time; and the number of the first."""
        start, line, size = 0, 1, _PIECE_BYTES * (1 + self._ragged)  # widths are judged within a piece
        while start < len(content):
            found = _LINE_END.search(content, start + size, len(content) - size)
            end = found.end() if found else len(content)
            piece = decoded(content[start:end])
            piece = piece if found else self.damage.uncut(piece, self._separator, line)
            yield line, (texts := (piece if self._separator == "," else piece.replace(",", ".")).split("\n"))
            start, line = end, line + len(texts) - 1

    def _batches(self, content: Content, names_of: _NamesOf) -> Iterator[tuple[Names, Indexes, list[str]]]:
        """The names, line numbers and rows of like sections, some at a time."""
        names, wanted = OTHER_SECTION, False
        for line, texts in self._pieces(content):
            kinds = [names_of(row) if row else NO_ROW for row in texts]
            is_row, starts = bytearray(map(is_, kinds, repeat(None))), {0: names}
            for top, end in pairwise([0, *compress(count(), kinds), len(texts)]):
                if found := kinds[top]:
                    self.headings[line + top], wanted = texts[top], found != OTHER_SECTION
                    if wanted and found != names:
                        starts[top] = names = found
                if not wanted:
                    is_row[top:end] = bytes(end - top)
            for top, end in pairwise([*starts, len(texts)]):
                rows = list(compress(texts[top:end], is_row[top:end]))
                yield starts[top], line + top + np.flatnonzero(is_row[top:end]), rows

    def _fitting(self, rows: dict[int, str], load: Callable[[Iterator[str]], object]) -> dict[int, str]:
        """The rows that can be loaded. NumPy stops at each that cannot, and is then given the rest."""
        lines, rest = list(rows), iter(list(rows.values()))
        while length_hint(rest):
            try:
                load(rest)
            except ValueError:
                cells = rows.pop(line := lines[-1 - length_hint(rest)]).split(self._separator)
                if 2 * sum(cell[:1].isdigit() for cell in cells) < len(cells):
                    self.damage.foreign.append(int(line))
                else:
                    self.damage.add([line], f"{quoted(' '.join(cells))} does not fit its heading")
        self.damage.notes(self._rows + _HOPELESS)
        return rows

    def _read(self, names: Names, lines: Indexes, rows: list[str]) -> tuple[Any, ...]:
        table = np.empty(0, [(str(at), _KINDS.get(name, "S6")) for at, name in enumerate(names)])
        load = partial(np.loadtxt, dtype=table.dtype, delimiter=self._separator, comments=None, ndmin=1)
        load = partial(load, usecols=range(len(names)) if self._ragged else None)
        with suppress(ValueError):
            table = load(rows) if rows[0].strip() else table
        if len(table) < len(rows):
            rows = [self._mend(row, names) for row in rows] if self._mend else rows
            kept = self._fitting(dict(compress(zip(lines, rows, strict=True), map(str.strip, rows))), load)
            lines, rows = np.array([*kept], int), [*kept.values()]
            table = load(rows) if rows else table[:0]
        self._rows += len(table)
        busy = _busy(named := {name: table[str(at)] for at, name in enumerate(names)})
        stamps = [table[str(at)] for at, name in enumerate(names) if name == "time"]
        # A sample begins after some other line, and where the printed time changes.
        begins = np.diff(lines, prepend=-1) > 1
        for column in stamps:
            begins[1:] |= column[1:] != column[:-1]
        samples = len(self.stamps) + begins.cumsum(dtype=np.int32) - 1
        self.stamps += map(" ".join, zip(*(column[begins].tolist() for column in stamps), strict=True))
        labels = named["CPU"] if "CPU" in names else np.full(len(rows), b"all", "S8")
        distinct, codes = np.unique(labels.view("u8"), return_inverse=True)  # numbers sort faster than text
        cpus = np.array([cpu_of(one.decode("latin-1")) for one in distinct.view("S8")], np.int32)[codes]
        if self._ragged:
            self.summaries += [rows[at] for at in np.flatnonzero(cpus == ALL).tolist()]
            # A row of a width that its CPU hardly ever has, has lost or gained a cell.
            widths = np.fromiter(map(str.count, rows, repeat(self._separator or "\t")), int)
            shapes, seen = widths * len(distinct) + codes, np.bincount(codes)[codes]
            busy[(cpus > ALL) & (seen > 2) & (np.bincount(shapes)[shapes] <= 1 + seen // 100)] = np.inf
        times = named["Unix time"].copy() if "Unix time" in names else np.broadcast_to(np.nan, len(table))
        return lines.astype(np.int32), samples, cpus, busy, times

    def rows_under(self) -> Indexes:
        """Which of the headings each row stands under."""
        return np.searchsorted(list(self.headings), self.lines) - 1
