import pytest

from tests.host.rig import ALL, Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    if len(ALL) < 2:
        pytest.skip("parking needs two CPUs")
    monkeypatch.setattr("gpenergyd.host.irq.interrupts._FIRST_RATE_SECONDS", 0)
    rig = Rig(tmp_path)
    yield rig
    rig.close()
