from pathlib import Path

import pytest


@pytest.fixture
def samples():
    return Path(__file__).parent / "samples"


@pytest.fixture
def saved(tmp_path):
    """Saves text, byte for byte, under a name that says nothing of its format."""

    def save(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
