"""Training and test sets, from CSV tables whose last column is the target."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpenergyd.formats.arrays import Floats, Mask
from gpenergyd.formats.files import quoted
from gpenergyd.formats.table import Table, read_table
from gpenergyd.model.errors import InputError


class Split(NamedTuple):
    """The last of `names` is the target. Training rows are whole; in test rows NaN is missing."""

    names: tuple[str, ...]
    train: Floats
    test: Floats
    notes: tuple[str, ...]


def _test_columns(train: Table, test: Table, path: Path) -> Floats:
    """The test set's columns in the training set's order, matched by name if both files have names."""
    width = len(train.names)
    padded = np.column_stack([test.values, np.full(len(test.values), np.nan)])
    if train.has_header and test.has_header:
        places = {spelt(name): i for spelt in (str.casefold, str) for i, name in enumerate(test.names)}
        columns = [places.get(name, places.get(name.casefold(), -1)) for name in train.names]
        # A last column that is no input is meant as the target, so another name for it is a mistake.
        needed = width if len(test.names) >= width and len(test.names) - 1 not in columns else width - 1
        if -1 in columns[:needed]:
            absent = quoted(train.names[columns.index(-1)])
            raise InputError(f"{path}: no column of numbers is named {absent}, as in the training set")
        return padded[:, columns]
    if len(test.names) not in (width - 1, width):
        raise InputError(f"{path}: {len(test.names)} columns of numbers, where the training set has {width}")
    return padded[:, :width]


def _whole_rows(path: Path, table: Table, values: Floats, notes: list[str]) -> Mask:
    """Which rows have every value. What the user should know of the file is added to the notes."""
    if not (whole := ~np.isnan(values.sum(axis=1))).any():
        raise InputError(f"{path}: every row has a missing value")
    notes += [f"{path}: {note}" for note in table.remarks()]
    if len(at := table.lines[~whole]):
        notes.append(f"{path}: left out {len(at):,} rows with a missing value, the first on line {at[0]}")
    return np.asarray(whole)


def read_split(train_path: Path, test_path: Path) -> Split:
    """Read a training and a test set. Raises InputError with the file and the cause."""
    train, test = read_table(train_path), read_table(test_path)
    text, notes = ", ".join(map(quoted, train.text)), list[str]()
    if len(train.names) < 2:
        cause = "expected two or more columns of numbers: the inputs, then the target"
        raise InputError(f"{train_path}: {cause}" + f"; found text or dates in {text}" * bool(text))
    if text:
        notes.append(f"{train_path}: left out the text in {text}; the target is {quoted(train.names[-1])}")
    if others := ", ".join(quoted(name) for name in test.text if name not in train.text):
        notes.append(f"{test_path}: left out the text in {others}")
    whole = _whole_rows(train_path, train, train.values, notes)
    test_values = _test_columns(train, test, test_path)
    _whole_rows(test_path, test, test_values[:, :-1], notes)
    return Split(train.names, train.values[whole], test_values, tuple(notes))
