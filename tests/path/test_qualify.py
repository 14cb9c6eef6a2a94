"""`pacer qualify`, on hosts that are made up, and through tcpdump on a real tunnel."""

import os

import numpy as np
import pytest

from pacer.attacks import qualify
from pacer.lab.namespaces import linked_namespaces
from pacer.lab.tunnel import Tunnel, pacer

EPOCH, BATCH, FRAME = 120e-6, 9, 12.1e-6
PROMISE = qualify.Promise(round(BATCH * 8 * 1440 / EPOCH), 1440, EPOCH, 10**9)


def verdict(windows=20, jitter=(0.3e-6, 0.3e-6), missed=(0, 0), drift=1 + 50e-6):
    """On a host at line rate. The pairs say how it behaves when idle and when loaded."""
    rng, loaded, rows = np.random.default_rng(1), [0, 1] * windows, []
    for busy in loaded:
        batches = np.arange(2000) * EPOCH * drift + rng.normal(0, jitter[busy], 2000)
        batches = batches[rng.random(2000) >= missed[busy]]
        rows.append(
            qualify.measure(np.sort(np.add.outer(batches, np.arange(BATCH) * FRAME), None), PROMISE)
        )
    return qualify.judge(np.array(rows), loaded, PROMISE)


def test_a_host_that_masks_passes_if_there_are_enough_windows():
    assert verdict().word == "passed"
    assert verdict(windows=4).word == "inconclusive"


@pytest.mark.parametrize(
    ("planted", "words"),
    [
        ({"jitter": (0.3e-6, 0.4e-6)}, "load shows in the median error"),
        ({"missed": (0, 0.002)}, "load shows in the rate"),
        ({"missed": (0.02, 0.02)}, "rate fell over 1% short"),
        ({"drift": 1.2}, "off the grid"),
    ],
)
def test_each_planted_fault_fails(planted, words):
    found = verdict(**planted)
    assert found.word == "failed" and words in "".join(found.lines[3:])


@pytest.mark.skipif(os.geteuid() != 0, reason="tcpdump needs root")
def test_a_live_tunnel_that_sends_less_than_was_promised_fails(tmp_path):
    with (
        linked_namespaces() as (near, far),
        Tunnel(tmp_path, 9, "--cover", "5mbit", between=(near, far)) as tunnel,
    ):
        words = ["qualify", f"{far.address}:{tunnel.server_port}", "--rate", "50mbit"]
        words += ["--epoch", "1ms", "--windows", 1, "--load"]
        done = pacer(*words, "sleep {seconds}", prefix=near.prefix)
        assert done.returncode == 1 and "short of 50" in done.stdout, done.stderr
        assert pacer(*words, "true").returncode == 2
