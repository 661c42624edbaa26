import pytest

from gpenergyd.model.errors import InputError
from gpenergyd.store import StateFile, write_atomically


def test_value_comes_back_and_no_file_is_none(tmp_path):
    file = StateFile(tmp_path / "state.json", list[int], version=1)
    assert file.load() is None
    file.save([1, 2])
    assert file.load() == [1, 2]


@pytest.mark.parametrize(
    "content", [b"", b"\xff{", b'{"version": 1, "data": "x"}', b'{"version": 9, "data": []}']
)
def test_unusable_file_is_set_aside_by_its_owner_and_never_overwritten(tmp_path, content):
    file = StateFile(tmp_path / "state.json", list[int], version=1)
    for _ in range(2):
        file.path.write_bytes(content)
        with pytest.raises(InputError, match=r"state\.json"):
            file.read()
        assert file.load() is None
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content] * 2


def test_link_planted_at_the_draft_is_not_followed(tmp_path):
    (tmp_path / "victim").write_text("precious")
    (tmp_path / ".state.new").symlink_to(tmp_path / "victim")
    write_atomically(tmp_path / "state", b"new")
    assert ((tmp_path / "victim").read_text(), (tmp_path / "state").read_text()) == ("precious", "new")
