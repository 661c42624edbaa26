"""Monitoring tools' logs: rows under headings, among other output. NumPy parses the rows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.files import quoted

Heading = TypeVar("Heading")
Columns = dict[str, NDArray[Any]]
"""Some rows' columns by name, with each row's `line` and the line of its `heading`."""

_PIECE_CHARACTERS = 1 << 19  # parsed at once: enough to repay NumPy's call, and they fit the cache
_HOPELESS = 10_000  # once the damaged rows outnumber the others by so many, the rest is not tried


class Rows(NamedTuple):
    texts: list[str]
    lines: NDArray[np.intp]
    headings: NDArray[np.intp]
    """The line of the heading above each."""

    def only(self, kept: Sequence[object]) -> "Rows":
        mask = np.fromiter(kept, object, len(kept)).astype(bool)
        return Rows(list(compress(self.texts, kept)), self.lines[mask], self.headings[mask])


def _readable(texts: list[str], load: Callable[[list[str]], object]) -> list[bool]:
    """Which rows can be loaded, found by bisection."""
    with suppress(ValueError):
        load(texts)
        return [True] * len(texts)
    half = len(texts) // 2
    return _readable(texts[:half], load) + _readable(texts[half:], load) if half else [False]


class Log:
    def __init__(self, text: str, separator: str | None = None) -> None:
        self.damage = Damage()
        self._text, self._separator, self._read = self.damage.uncut(text, separator), separator, 0

    def _pieces(self) -> Iterator[list[str]]:
        """The lines, some at a time, with decimal points."""
        start = 0
        while start < len(self._text):
            end = self._text.find("\n", start + _PIECE_CHARACTERS) + 1 or len(self._text)
            piece, start = self._text[start:end], end
            yield (piece if self._separator == "," else piece.replace(",", ".")).split("\n")

    def sections(self, heading_of: Callable[[str], Heading | None]) -> Iterator[tuple[Heading, Rows]]:
        """Each heading with the lines under it, in pieces. A heading that repeats goes on with a section."""
        heading: Heading | None = None
        heading_line, first_line = 0, 1
        for texts in self._pieces():
            found, lines = list(map(heading_of, texts)), first_line + np.arange(len(texts))
            above, starts, headings = np.full(len(texts), heading_line), [0], [heading]
            for at in compress(count(), found):
                texts[at], above[at] = "", first_line + at
                if found[at] != headings[-1]:
                    starts.append(at)
                    headings.append(found[at])
            above = np.maximum.accumulate(above)
            for heading, part in zip(headings, map(slice, starts, [*starts[1:], None]), strict=True):
                if heading:
                    yield heading, Rows(texts[part], lines[part], above[part]).only(texts[part])
            heading_line, first_line = above[-1], int(lines[-1])

    def parse(
        self,
        rows: Rows,
        names: Sequence[str],
        kinds: Mapping[str, Any],
        as_row: Callable[[str], str | None],
        *,
        ragged: bool = False,
    ) -> Columns:
        """Parse rows that have a cell for each name or, if `ragged`, up to the last name in `kinds`.

        A kind is a dtype, or a function from a cell to a number. Other cells are kept only as a few bytes.
        Where some line does not fit, `as_row` mends each or gives None for other output. The rest is damage.
        """
        used = {at: kinds.get(name, "S6") for at, name in enumerate(names) if name in kinds or not ragged}
        load = partial(
            np.loadtxt,
            dtype=[(str(at), float if callable(kind) else kind) for at, kind in used.items()],
            converters={at: kind for at, kind in used.items() if callable(kind)},
            usecols=list(used) if ragged else None,
            delimiter=self._separator,
            comments=None,
            ndmin=1,
        )
        cells = np.empty(0, load.keywords["dtype"])
        with suppress(ValueError):
            cells = load(rows.texts) if any(map(str.strip, rows.texts)) else cells
        if len(cells) < len(rows.texts):
            mended = [as_row(text) or "" for text in rows.texts]
            rows = rows._replace(texts=mended).only(mended)
            try:
                cells = load(rows.texts) if rows.texts else cells[:0]
            except ValueError:
                readable = _readable(rows.texts, load)
                for text, line in compress(zip(rows.texts, rows.lines, strict=True), np.invert(readable)):
                    self.damage.add([line], f"{quoted(' '.join(text.split()))} does not fit its heading")
                self.damage.notes(self._read + _HOPELESS)
                rows = rows.only(readable)
                cells = load(rows.texts) if rows.texts else cells[:0]
        self._read += len(cells)
        return {names[at]: cells[str(at)] for at in used} | {"line": rows.lines, "heading": rows.headings}
