import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    """The public recordings. They are not part of the project, so tests that need them skip without them."""
    if not os.environ.get("GPENERGYD_DATA"):
        pytest.skip("GPENERGYD_DATA is not set")
    return Path(os.environ["GPENERGYD_DATA"])


@pytest.fixture
def seeded_coin(monkeypatch):
    """The savings experiment orders its blocks alike in every run."""
    monkeypatch.setattr("secrets.randbits", lambda _: 0)
