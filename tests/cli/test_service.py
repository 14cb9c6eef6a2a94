"""What the daemons that are not tunnels share: status, reloads, metrics and their extras."""

import json
import os
import re
import signal
import sys
import threading
from urllib.request import urlopen

import pytest
from prometheus_client import CollectorRegistry, Counter

from pacer.base import log
from pacer.base.address import LOOPBACK
from pacer.base.errors import InputError
from pacer.runtime import service


@pytest.fixture
def registry(tmp_path, monkeypatch):
    monkeypatch.setenv("PACER_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setattr(log, "_timed", False)
    registry = CollectorRegistry()
    Counter("pacer_widgets", "Widgets made", ["kind"], registry=registry).labels('a"b').inc(1234)
    return registry


def test_status_and_metrics(run, registry):
    problems = []
    with service.reporting(
        "widgets", registry, metrics=LOOPBACK, describe=lambda: ["busy"], problems=problems.copy
    ) as address:
        scraped = urlopen(f"http://{address}/metrics").read().decode()
        assert 'pacer_widgets_total{kind="a\\"b"} 1234.0' in scraped
        status, said = run("status")
        assert status == 0 and re.search(r'busy\n +1,234 widgets \(kind a"b\)', said), said
        assert re.search(r"(?m)^[\d-]{10}T[\d:]{8}Z pacer: metrics at", said)
        assert f'pid="{os.getpid()}"}} 1234.0' in run("status", "--prometheus", "secret")[1]
        assert run("status", "--prometheus", "public") == (0, "")
        problems.append("jammed")
        status, said = run("status", "--json")
        assert status == 1 and json.loads(said)["services"][0]["problems"] == ["jammed"]
    assert run("status")[0] == 1


def test_no_reload_ends_it(run, registry):
    faults, done = [MemoryError(), InputError("a.toml:3: wrong")], threading.Event()

    def reload():
        if faults:
            raise faults.pop()
        done.set()
        return "widgets: 1"

    with service.reporting("widgets", registry, reload=reload):
        assert [run("reload")[0] for _ in range(2)] == [2, 1]
        os.kill(os.getpid(), signal.SIGHUP)
        assert done.wait(60)
        assert "reloaded (widgets: 1)" in run("reload")[1]


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "pacer.demo.keys", None)
    status, said = run("demo", "keys")
    assert status == 1 and "pip install 'pacer-shaper[keys]'" in said
