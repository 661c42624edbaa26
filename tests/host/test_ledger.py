import os
import random

import pytest

from gpenergyd.host.ledger import (
    DryRunLedger,
    Foreign,
    Ledger,
    LedgerError,
    Mask,
    Offlined,
    Repinned,
    Steered,
)
from gpenergyd.model.errors import UserError

ENTRIES = [
    Mask(frozenset({0, 1})),
    Repinned((41, 900), 1200, 40, "system.slice/web.service", frozenset({43})),
    Foreign((77, 1300)),
    Offlined(5),
    Steered("workqueues", frozenset(range(4)), (frozenset({0, 1}),)),
]


def held(path, boot_id="boot"):
    ledger = Ledger(path, boot_id)
    return [entry for kind in map(type, ENTRIES) for entry in ledger.entries(kind)], bool(ledger.damage)


@pytest.fixture
def path(tmp_path):
    Ledger(tmp_path / "ledger", "boot").record(*ENTRIES)
    return tmp_path / "ledger"


def test_another_process_reads_what_was_recorded_and_not_undone(path):
    Ledger(path, "boot").forget(Offlined(5))
    assert held(path) == ([entry for entry in ENTRIES if entry != Offlined(5)], False)


def test_version_1_opens(tmp_path):
    lines = [
        b'4458ad44 {"type":"ledger","version":1,"boot_id":"boot"}',
        b'9347f583 {"type":"mask","key":[0,1]}',
        b'2edf8252 {"type":"process","key":[41,900],"since":1200,"session":40,"c'
        b'group":"system.slice/web.service","others":[43]}',
        b'389c7c5b {"type":"foreign","key":[77,1300]}',
        b'31c3a33b {"type":"offline","key":5}',
        b'03b555ab {"type":"steered","key":"workqueues","original":[0,1,2,3],"applied":[[0,1]]}',
    ]
    (tmp_path / "ledger").write_bytes(b"".join((b"\n" + line) * 2 for line in lines))
    assert held(tmp_path / "ledger") == (ENTRIES, False)


def test_ledger_of_an_earlier_boot_is_void(path):
    assert held(path, "another boot") == ([], False)


def test_last_record_torn_anywhere_loses_nothing(path):
    content = path.read_bytes()
    for cut in range(1, len(content.rpartition(b"\n")[2]) + 2):
        path.write_bytes(content[:-cut])
        assert held(path) == (ENTRIES, False)


def test_file_cut_anywhere_else_is_damaged(path):
    content = path.read_bytes()
    for size in range(content.rindex(b"\n")):
        path.write_bytes(content[:size])
        assert held(path)[1]


def test_file_that_was_cut_or_removed_under_the_daemon_is_written_anew(tmp_path):
    ledger = Ledger(tmp_path / "ledger", "boot")
    ledger.record(*ENTRIES[:3])
    os.truncate(ledger.path, 200)
    ledger.record(ENTRIES[3])
    assert held(ledger.path) == (ENTRIES[:4], False)
    ledger.path.unlink()
    ledger.record(ENTRIES[4])
    assert held(ledger.path) == (ENTRIES, False)


def test_dry_run_can_neither_record_nor_undo(path):
    ledger = DryRunLedger(path, "boot")
    with pytest.raises(LedgerError):
        ledger.record(Offlined(1))
    ledger.discard()
    assert (len(ledger), held(path)) == (0, (ENTRIES, False))


def test_write_torn_before_its_change_is_no_damage(path):
    path.write_bytes(path.read_bytes() + b'\n1234abcd {"type":"offl')
    assert held(path) == (ENTRIES, False)


def test_one_damaged_byte_loses_nothing(path):
    content, seeded = path.read_bytes(), random.Random(1)
    for place in seeded.sample([i for i, byte in enumerate(content) if byte != ord("\n")], 100):
        path.write_bytes(content[:place] + b"\xff" + content[place + 1 :])
        assert held(path) == (ENTRIES, False)


@pytest.mark.parametrize("word", [b"offline", b"steered", b"ledger"])
def test_worse_damage_keeps_the_rest_and_is_reported(path, word):
    path.write_bytes(path.read_bytes().replace(word, b"?"))
    entries, damaged = held(path)
    assert entries == [entry for entry in ENTRIES if entry.__struct_config__.tag != word.decode()]
    assert damaged


def test_entry_that_cannot_be_written_is_not_in_force(tmp_path):
    ledger = Ledger(tmp_path / "absent/ledger", "boot")
    with pytest.raises(LedgerError, match="absent/ledger"):
        ledger.record(Offlined(1))
    assert len(ledger) == 0


def test_file_stays_small_under_endless_change(path):
    ledger = Ledger(path, "boot")
    for _ in range(1500):
        ledger.record(Offlined(6))
        ledger.forget(Offlined(6))
    assert path.stat().st_size < 80_000
    assert held(path) == (ENTRIES, False)


def test_later_format_is_refused_and_kept(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gpenergyd.host.ledger.VERSION", 2)
        Ledger(tmp_path / "ledger", "boot").record(Offlined(1))
    with pytest.raises(UserError, match="format 2"):
        Ledger(tmp_path / "ledger", "boot")
