"""A real Chromium learns a small site, and visits it over HTTP/2 on a path that loses cells."""

import json
import os
from dataclasses import replace

import pytest

from pacer.base.units import MS
from pacer.config import visits
from pacer.lab import pages, tunnel
from pacer.lab.release import release_prefix
from pacer.lab.sites import classes_in
from pacer.lab.tunnel import pacer
from pacer.profpace import browser

SIZES = {"small.html": 100, "large.html": 60_000}
# What is asserted must hold however long a busy machine keeps the browser or nginx waiting.
PATIENT = (visits.Round(80, 250 * MS, 3),) * 16


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("www")
    for name, size in SIZES.items():
        (root / name).write_text(f'<script src="a.js"></script><p>{"x " * (size // 2)}')
    (root / "a.js").write_text("document.write('<img src=\"a.svg\">')")
    (root / "a.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    (root / "planted.html").write_text(f"<!--{'x' * 3_000_000}-->")
    return root


@pytest.fixture(scope="module")
def classes(tmp_path_factory, root):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "urls.txt").write_text("\n".join(f"{pages.ORIGIN}/{name}" for name in SIZES))
    with pages.site(folder, root) as site:
        words = ["--browser", pages.chromium(site.direct), "--save-har", "har", "--min-size", 2]
        prefix = site.path.client.prefix
        done = pacer("cluster", "urls.txt", *words, "-o", "classes", cwd=folder, prefix=prefix)
    assert done.returncode == 0, done.stderr
    with (folder / "classes/classes.map").open("a") as file:
        file.write("1 /planted.html\n")
    return folder / "classes"


def patient(classes, rounds=PATIENT):
    made = replace(visits.load(classes / "visits.toml"), classes={0: PATIENT, 1: rounds})
    (classes / "patient.toml").write_text(visits.dumps(made))
    return classes / "patient.toml"


def test_a_browser_teaches_the_classes(classes):
    assert classes_in(classes) == dict.fromkeys(SIZES, 1)
    made = visits.load(classes / "visits.toml").classes[1]
    assert 46 <= made[0].down <= 49
    # The page, its script, the script's image, and then those two again.
    assert len(made) >= 5
    saved = classes.with_name("har")
    again = pacer("cluster", saved, "--min-size", 2, "-o", classes.with_name("again"))
    assert again.returncode == 0, again.stderr
    assert visits.load(classes.with_name("again") / "visits.toml").classes[1] == made


def test_pages_take_the_rounds_of_their_class_and_timers_none(tmp_path, root, classes):
    with (
        pages.site(tmp_path, root, classes, "keepalive_timeout 5s;", rtt=0.02, loss=0.005) as site,
        site.tunnel(patient(classes)) as ends,
        browser.launch(site.inside(pages.chromium(f"127.0.0.1:{ends.port}")), 60) as chromium,
    ):
        for number, (name, size) in enumerate(SIZES.items(), 1):
            chromium.fresh()
            assert chromium.go(f"{pages.ORIGIN}/{name}")["bytes"] > size
            # nginx says goodbye, on a timer that ran from the page's last request.
            ends.server.wait(lambda: not ends.server.status()["tunnels"][0]["flows"], "close")
            counters = ends.server.counters()
            assert counters["visits"] == counters["indicators"] == number
            assert counters["added_rounds"] == counters["unnamed_visits"] == 0
        assert "pacer:" not in site.web.log.read_text()


@pytest.mark.skipif(os.geteuid() != 0, reason="tcpdump needs root")
def test_verify_finds_a_page_that_outruns_its_class(tmp_path, root, classes):
    (tmp_path / "urls.txt").write_text(f"{pages.ORIGIN}/small.html\n{pages.ORIGIN}/planted.html")
    with (
        pages.site(tmp_path, root, classes, rtt=0.01) as site,
        site.tunnel(patient(classes, PATIENT[:2])) as ends,
    ):
        words = ["--browser", pages.chromium(f"127.0.0.1:{ends.port}"), "--repeat", 1, "--json"]
        words += ["--connect-to", f"127.0.0.1:{ends.port}", "--duration", "1s"]
        done = pacer("verify", tmp_path / "urls.txt", *words, prefix=site.path.client.prefix)
    assert done.returncode == 1, done.stdout + done.stderr
    departures = json.loads(done.stdout)["departures"]
    assert departures["client"]["added_rounds"] and departures["server"]["added_rounds"]


def test_the_last_release_refuses_visits(tmp_path):
    (tmp_path / "visits.toml").write_text("[visits]")
    key = tunnel.make_key(tmp_path / "client.key")
    with (
        tunnel.serve(tmp_path, key, 1, "--visits", tmp_path / "visits.toml") as server,
        tunnel.connect(tmp_path, key, server.port, prefix=release_prefix()) as client,
    ):
        client.wait_for_log("its shape needs a later Pacer")
        assert client.status()["tunnels"][0]["state"] != "up"
