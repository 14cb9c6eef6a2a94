import pytest

from gpace.rig import Rig
from gpace.scenarios import SCENARIOS


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig"), "gpaced") as rig:
        yield rig


@pytest.mark.parametrize("name", SCENARIOS)
def test_gpaced(rig, name):
    SCENARIOS[name](rig)
    rig.wait_for_sockets()
