"""hypaced can't starve its machine (rule 10). A shim fakes the priority, so none is held."""

import ctypes
import signal
from pathlib import Path

import pytest

from pacer import abi
from pacer.lab.checkout import REPOSITORY
from pacer.lab.hypaced import Hypaced, compile_c, eventually


@pytest.fixture
def prefix(tmp_path):
    shim = compile_c(tmp_path / "shim.so", "-shared", REPOSITORY / "tests/gpace/shim.c")
    return ["env", f"LD_PRELOAD={shim}", "GREEDY=1"]


def test_stock_settings_ask_for_no_real_time_priority(tmp_path, prefix):
    with Hypaced(tmp_path, prefix=prefix) as daemon:
        assert not daemon.attach().host().flags & abi.Host.REALTIME
        assert "FIFO" not in daemon.log()


def test_a_busy_core_drops_its_priority_and_says_so(tmp_path, prefix):
    with Hypaced(tmp_path, "--priority", 5, prefix=prefix) as daemon:
        tenant, pid = daemon.attach(), daemon.process.pid
        assert tenant.host().flags & abi.Host.REALTIME
        names = Path(f"/proc/{pid}/task").glob("*/comm")
        core = next(int(name.parent.name) for name in names if "core" in name.read_text())
        assert ctypes.CDLL(None).tgkill(pid, core, int(signal.SIGVTALRM)) == 0
        eventually(lambda: "dropped real-time priority" in daemon.log())
        assert not tenant.host().flags & abi.Host.REALTIME
