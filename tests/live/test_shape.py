"""Can an observer of the wire tell the smallest page of a class from the largest?

A client fetches the two in random order, each as soon as it has the last. If nothing leaks, the
order is independent of all that is measured, however busy the machine is, so the rank test's
p-values are exact.
"""

import random
import statistics
import time

import numpy as np
import pytest

from pacer import abi
from pacer.attacks.ranktests import rank_test
from pacer.config import schedule
from pacer.demo import site
from pacer.lab.servers import PYTHON_DOCS
from pacer.lab.tunnel import Tunnel

FALSE_ALARM = 1e-6  # for each measure
FETCHES = 24  # of each page
MEASURES = ("cells", "end time", "next request")
CELLS = 96
SCHEDULE = f"""
[default]
grid = "20ms"
decide = "25ms"
delay = "30ms"
cells = 1
spacing = "{{spacing}}"

[class.1]
cells = {CELLS}
"""
connections = pytest.mark.parametrize("keep", [True, False], ids=["kept", "new"])


@pytest.fixture(scope="module")
def pages():
    room = CELLS * schedule.payload_bytes() - 512
    fitting = [page for page in PYTHON_DOCS.rglob("*.html") if page.stat().st_size <= room]
    fitting.sort(key=lambda page: page.stat().st_size)
    assert fitting[-1].stat().st_size > 10 * fitting[0].stat().st_size
    return {"/0": fitting[0].read_bytes(), "/1": fitting[-1].read_bytes()}


def browse(tunnel, pages, order, keep):
    """Return the time at which the client began each fetch."""
    connection, began = site.client(tunnel.port), []
    for label in order:
        began.append(time.time())
        if not keep:
            connection.close()
        assert site.fetch(connection, f"/{label}") == pages[f"/{label}"]
    connection.close()
    return began


def observe(tunnel, pages, keep):
    """Return the measures that tell the pages apart, and each page's median count of cells."""
    labels = [0, 1] * FETCHES
    random.Random(1).shuffle(labels)
    began = browse(tunnel, pages, [1, *labels, 0], keep)[1:]

    cells = [p for p in tunnel.relay.between(0, time.time()) if p.size > abi.SHORT_CELL]
    requests = [next(p.time for p in cells if p.upward and p.time > start) for start in began]
    rows = []
    for request, following in zip(requests, requests[1:], strict=False):
        reply = [p.time for p in cells if not p.upward and request < p.time < following]
        # In whole epochs: within one, masking is only best effort on a shared CPU.
        end = max(reply, default=request)
        rows.append([len(reply), round((end - request) * 1e3), round((following - request) * 1e3)])

    table, labels = np.array(rows, float), np.array(labels)
    p_values = rank_test(table, labels, np.random.default_rng(1))[0]
    medians = [np.median(table[labels == label], axis=0).tolist() for label in (0, 1)]
    print(f"{MEASURES}: medians {medians}, p-values {p_values}")
    told = {name for name, p in zip(MEASURES, p_values, strict=True) if p < FALSE_ALARM}
    return told, [statistics.median(table[labels == label, 0]) for label in (0, 1)]


@connections
def test_pages_of_a_class_look_alike(tmp_path, pages, keep):
    with (
        site.serving(pages, class_id=1) as port,
        Tunnel(tmp_path, port, schedule=SCHEDULE.format(spacing="500us"), relay=True) as tunnel,
    ):
        told, counts = observe(tunnel, pages, keep)
    assert told == set()
    assert min(counts) >= CELLS


@connections
def test_learn_mode_gives_them_away(tmp_path, pages, keep):
    with (
        site.serving(pages, class_id=1) as port,
        Tunnel(tmp_path, port, "--learn", relay=True) as tunnel,
    ):
        told, _ = observe(tunnel, pages, keep)
    assert "cells" in told


def test_each_measure_can_see_a_leak(tmp_path, pages):
    """Learn mode is so fast that noise may hide its times. Slow continuations show all three."""
    with (
        site.serving(pages, class_id=0) as port,
        Tunnel(tmp_path, port, schedule=SCHEDULE.format(spacing="1ms"), relay=True) as tunnel,
    ):
        told, _ = observe(tunnel, pages, keep=True)
        assert tunnel.server.departures()["overflows"] >= FETCHES
        tunnel.server.wait_for_log("departure: overflows")
        assert tunnel.server.log().count("departure: overflows") < 5
    assert told == set(MEASURES)
