import pytest

from gpenergyd.model.errors import InputError
from gpenergyd.store import NewerFormatError, StateFile, write_atomically


def test_value_comes_back_and_no_file_is_none(tmp_path):
    file = StateFile(tmp_path / "state.json", list[int], version=1)
    assert file.load() is None
    file.path.write_bytes(file.encode([1, 2]))
    assert file.load() == [1, 2]


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff{", b'{"version": 1, "data": "x"}', b'{"version": 0, "data": []}', b'{"version": 1}'],
)
def test_unusable_file_is_set_aside_by_its_owner_and_never_overwritten(tmp_path, content):
    file = StateFile(tmp_path / "state.json", list[int], version=1)
    for _ in range(2):
        file.path.write_bytes(content)
        with pytest.raises(InputError, match=r"state\.json"):
            file.read()
        assert file.load() is None
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content] * 2


def third_format(folder):
    migrations = {1: lambda data: data["numbers"], 2: lambda numbers: [10 * number for number in numbers]}
    return StateFile(folder / "state.json", list[int], 3, migrations)


@pytest.mark.parametrize(("version", "data"), [(1, '{"numbers": [1, 2]}'), (2, "[1, 2]"), (3, "[10, 20]")])
def test_every_earlier_format_is_migrated(tmp_path, version, data):
    file = third_format(tmp_path)
    file.path.write_text(f'{{"version": {version}, "data": {data}}}')
    assert file.load() == [10, 20]


def test_damage_that_trips_a_migration_is_damage(tmp_path):
    file = third_format(tmp_path)
    file.path.write_text('{"version": 1, "data": 5}')
    with pytest.raises(InputError, match="damaged"):
        file.read()


def test_downgrade_leaves_a_newer_file_for_the_upgrade(tmp_path):
    file = third_format(tmp_path)
    file.path.write_bytes(file.encode([7]))
    with pytest.raises(NewerFormatError, match="format 3"):
        StateFile(file.path, list[int], version=1).load()
    assert file.load() == [7]


def test_link_planted_at_the_draft_is_not_followed(tmp_path):
    (tmp_path / "victim").write_text("precious")
    (tmp_path / ".state.new").symlink_to(tmp_path / "victim")
    write_atomically(tmp_path / "state", b"new")
    assert ((tmp_path / "victim").read_text(), (tmp_path / "state").read_text()) == ("precious", "new")
