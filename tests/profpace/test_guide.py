"""Follows the tenant's guide. Its commands are read from the page, so the two can't drift."""

import base64
import hashlib
import itertools
import os
import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from pacer import abi
from pacer.lab import servers, sites
from pacer.lab.tunnel import CALM, Tunnel

GUIDE = Path(__file__).parents[2] / "Documentation/tenant-guide.md"
ROOT = servers.PYTHON_DOCS
LINUX_DOCS = Path("/usr/share/doc/linux-doc-6.1/html")
ATTEMPTS = 6
# Keep-alives would add cells at times that have nothing to do with a page.
QUIET = ["--keepalive", "600s", "--timeout", "1800s"]


def guide(*marks):
    """The words, after `pacer`, of the guide's first command that has all these."""
    lines = GUIDE.read_text().replace("/var/www/html", str(ROOT)).splitlines()
    commands = (shlex.split(line)[1:] for line in lines if line.startswith("pacer "))
    return next(words for words in commands if set(marks) <= set(words))


def after_key(words):
    """The flags of `pacer serve` that are not addresses and keys, which Tunnel supplies."""
    return words[words.index("--key") + 2 :]


def retransmissions(tunnel):
    return np.array([end.counters()["retransmissions"] for end in (tunnel.server, tunnel.client)])


def full_cells(tunnel, start):
    return [p for p in tunnel.relay.between(start, time.time()) if p.size == abi.CELL_STOCK]


def shape_of_fetch(tunnel, web, name):
    """The runs of full cells, by direction, that carry one request and its reply."""
    with sites.client(tunnel.port, web.cert) as get:
        start = time.time()
        assert get(name) == (ROOT / name).read_bytes()
        runs = itertools.groupby(cell.upward for cell in full_cells(tunnel, start))
        shape = tuple((upward, len(list(run))) for upward, run in runs)
    tunnel.client.wait(lambda: closed(tunnel), "close its flow")
    return shape


def closed(tunnel):
    counts = [end.counters() for end in (tunnel.server, tunnel.client)]
    return all(count["flows_opened"] == count["flows_closed"] for count in counts)


def one_shape(tunnel, observe, pages):
    """Return the shape that all pages have in one round, or None.

    A stall of this machine adds cells, which is why there are several rounds. A difference that
    comes from the pages is there in every round.
    """
    for _ in range(ATTEMPTS):
        shapes = {observe(page) for page in pages}
        if len(shapes) == 1:
            return shapes.pop()
        print(shapes, tunnel.server.departures(), tunnel.client.departures())
    return None


@pytest.mark.parametrize("server", [sites.nginx, sites.apache])
def test_learn_profile_enforce(server, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command(*guide("cluster", "--min-size"))
    classes = sites.classes_in(tmp_path / "classes")
    members = {}
    for name in sorted(classes, key=lambda name: (ROOT / name).stat().st_size):
        members.setdefault(classes[name], []).append(name)
    # The smallest and largest pages of two classes, where that is a difference of many cells.
    pairs = [(members[n][0], members[n][-1]) for n in sorted(members)[-4:-2]]

    with server(tmp_path / "web", ROOT, tmp_path / "classes") as web:
        learn, logging = after_key(guide("--learn")), after_key(guide("connect", "--log"))
        with Tunnel(tmp_path, web.https, *learn, client_flags=logging, relay=True) as tunnel:
            with sites.client(tunnel.port, web.cert) as get:
                for names in members.values():
                    get(names[-1])
            tunnel.client.wait(lambda: closed(tunnel), "close its flow")
            # Learn mode hides nothing, which shows that this test can see a leak.
            small, large = members[min(members)][0], members[max(members)][-1]
            cells = [sum(n for _, n in shape_of_fetch(tunnel, web, x)) for x in (small, large)]
            assert cells[0] < cells[1]
        assert Path("events.log").stat().st_mode & 0o777 == 0o600

        assert "held-out" in command(*guide("profile"), "--slack", "60ms")
        command(*guide("check"))
        enforce = after_key(guide("--schedules"))
        with Tunnel(tmp_path, web.https, *enforce, client_flags=QUIET, relay=True) as tunnel:

            def observe(name):
                return shape_of_fetch(tunnel, web, name)

            shapes = [one_shape(tunnel, observe, pair) for pair in pairs]
            assert None not in shapes
            assert shapes[0] != shapes[1]
            command(*guide("--update"))
            command(*guide("reload"), tunnel.server.pid)
            assert sites.classes_in(tmp_path / "classes") == classes
            assert one_shape(tunnel, observe, pairs[0])


def chromium(folder, proxy, cert, url):
    """Load a page with a new profile, and return its DOM."""
    key = subprocess.check_output(["openssl", "x509", "-in", cert, "-pubkey", "-noout"], text=True)
    pin = hashlib.sha256(base64.b64decode("".join(key.splitlines()[1:-1]))).digest()
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--dump-dom"),
        *(["--no-sandbox"] if not os.geteuid() else []),
        f"--user-data-dir={folder}",
        f"--proxy-server={proxy}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--ignore-certificate-errors-spki-list={base64.b64encode(pin).decode()}",
    ]
    shutil.rmtree(folder, ignore_errors=True)
    done = subprocess.run(["chromium", *flags, url], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


# One page has only the logo. The other also has four figures, and goes by the other protocol.
BROWSED = {"process/howto.html": "socks5", "userspace-api/media/v4l/dev-subdev.html": "http"}


@contextmanager
def browser(folder, step):
    """Yields the tunnel, and a function that loads a page and counts the cells down and up."""
    flags = [word.replace("www.example.org", servers.HOST_NAME) for word in guide("--burst")]
    flags = [*after_key(flags), "--burst", step, *CALM]
    log, images = folder / "requests.log", {}
    proxy = ["--proxy", "127.0.0.1:0", *QUIET, *CALM]
    with (
        servers.nginx(folder / "web", LINUX_DOCS, server=f'access_log "{log}";') as web,
        Tunnel(folder, web.https, *flags, client_flags=proxy, relay=True) as tunnel,
    ):

        def wait_for_silence():
            tunnel.client.wait(
                lambda: not full_cells(tunnel, time.time() - 1), "end its burst", 200
            )

        def observe(page):
            log.write_text("")
            address = tunnel.client.status()["tunnels"][0]["proxy"]
            url = f"https://{servers.HOST_NAME}/{page}"
            start, resent = time.time(), retransmissions(tunnel)
            dom = chromium(folder / "chromium", f"{BROWSED[page]}://{address}", web.cert, url)
            assert "The Linux Kernel" in dom
            images[page] = log.read_text().count("GET /_images/")
            wait_for_silence()
            upward = [cell.upward for cell in full_cells(tunnel, start)]
            cells = [upward.count(False), upward.count(True)] - (retransmissions(tunnel) - resent)
            return tuple(cells.tolist())

        tunnel.client.wait(lambda: tunnel.client.status()["tunnels"][0]["names"], "learn the names")
        wait_for_silence()
        yield tunnel, observe
        assert len(set(images.values())) == 2, images


@pytest.mark.timeout(900)
def test_a_browser_under_burst_cover(tmp_path):
    # A longer step than the guide's, for a browser that shares its CPU.
    with browser(tmp_path, "6s") as (tunnel, observe):
        assert one_shape(tunnel, observe, BROWSED)


def test_a_step_that_is_too_short_shows_the_page(tmp_path):
    with browser(tmp_path, "20ms") as (tunnel, observe):
        assert any(len(set(map(observe, BROWSED))) == 2 for _ in range(ATTEMPTS))
        assert tunnel.client.departures()["renewed_bursts"]
