import pytest

from tests.host.rig import ALL, Rig


@pytest.fixture
def rig(tmp_path):
    if len(ALL) < 2:
        pytest.skip("parking needs two CPUs")
    rig = Rig(tmp_path)
    yield rig
    rig.close()
