"""Training and test sets, from CSV tables whose last column is the target."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpenergyd.formats.files import quoted
from gpenergyd.formats.table import Table, read_table
from gpenergyd.model.errors import InputError


@dataclass(frozen=True)
class Split:
    """The last of `names` is the target. Training rows are whole; in test rows NaN is missing."""

    names: tuple[str, ...]
    train: NDArray[np.float64]
    test: NDArray[np.float64]
    notes: tuple[str, ...]
    """What was left out in reading."""


def _column(table: Table, name: str) -> int:
    """The column of that name, in another case if need be, or -1."""
    if name in table.names:
        return table.names.index(name)
    return next((i for i, own in enumerate(table.names) if own.casefold() == name.casefold()), -1)


def _test_columns(train: Table, test: Table, path: Path) -> NDArray[np.float64]:
    """The test set's columns in the training set's order, matched by name if both files have names."""
    width = len(train.names)
    padded = np.column_stack([test.values, np.full(len(test.values), np.nan)])
    if train.has_header and test.has_header:
        columns = [_column(test, name) for name in train.names]
        # A last column that is no input is meant as the target, so another name for it is a mistake.
        needed = width if len(test.names) >= width and len(test.names) - 1 not in columns else width - 1
        if -1 in columns[:needed]:
            absent = quoted(train.names[columns.index(-1)])
            raise InputError(f"{path}: no column of numbers is named {absent}, as in the training set")
        return padded[:, columns]
    if len(test.names) not in (width - 1, width):
        raise InputError(f"{path}: {len(test.names)} columns of numbers, where the training set has {width}")
    return padded[:, :width]


def _whole_rows(path: Path, table: Table, values: NDArray[np.float64], notes: list[str]) -> NDArray[np.bool_]:
    whole: NDArray[np.bool_] = np.asarray(~np.isnan(values).any(axis=1))
    if not whole.any():
        raise InputError(f"{path}: every row has a missing value")
    if not whole.all():
        first = table.lines[int(whole.argmin())]
        notes.append(
            f"{path}: left out {(~whole).sum():,} rows with a missing value, the first on line {first}"
        )
    return whole


def read_split(train_path: Path, test_path: Path) -> Split:
    """Read a training and a test set. Raises InputError with the file and the cause."""
    train, test = read_table(train_path), read_table(test_path)
    text = ", ".join(map(quoted, train.text))
    if len(train.names) < 2:
        raise InputError(
            f"{train_path}: expected two or more columns of numbers: the inputs, then the target"
            + (f"; found text or dates in {text}" if text else "")
        )
    notes = [
        f"{path}: {note}"
        for path, table in ((train_path, train), (test_path, test))
        for note in table.remarks()
    ]
    if text:
        notes.append(f"{train_path}: left out the text in {text}; the target is {quoted(train.names[-1])}")
    if others := ", ".join(quoted(name) for name in test.text if name not in train.text):
        notes.append(f"{test_path}: left out the text in {others}")
    whole = _whole_rows(train_path, train, train.values, notes)
    test_values = _test_columns(train, test, test_path)
    _whole_rows(test_path, test, test_values[:, :-1], notes)
    return Split(train.names, train.values[whole], test_values, tuple(notes))
