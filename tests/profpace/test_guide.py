"""Follows the tenant's guide. Its commands are read from the page, so the two can't drift.

Real servers and clients run through live tunnels, which gives the bytes of each request and reply.
The simulator then gives the exact shape of those bytes under the guide's settings.
"""

import base64
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from pacer.attacks.defences import engine
from pacer.attacks.defences.engine import Op, Turn
from pacer.base import units
from pacer.config import schedule, shape
from pacer.lab import servers, sites
from pacer.lab.tunnel import CALM, Tunnel

GUIDE = Path(__file__).parents[2] / "Documentation/tenant-guide.md"
ROOT = servers.PYTHON_DOCS
LINUX_DOCS = Path("/usr/share/doc/linux-doc-6.1/html")
ROUND_TRIP = 20 * units.MS


def guide(*marks):
    """The words, after `pacer`, of the guide's first command that has all these."""
    lines = GUIDE.read_text().replace("/var/www/html", str(ROOT)).splitlines()
    commands = (shlex.split(line)[1:] for line in lines if line.startswith("pacer "))
    return next(words for words in commands if set(marks) <= set(words))


def after_key(words):
    """The flags that are not addresses and keys, which Tunnel supplies."""
    return words[words.index("--allow" if "--allow" in words else "--identity") + 2 :]


def closed(tunnel):
    counts = [end.counters() for end in (tunnel.server, tunnel.client)]
    return all(count["flows_opened"] == count["flows_closed"] for count in counts)


def fetch(tunnel, web, names):
    """For each page, the bytes of the stream that asked for it and that carried it."""
    turns = {}
    with sites.client(tunnel.port, web.cert) as get:
        get(names[0])  # the handshake and its tickets
        for name in names:
            before = tunnel.server.counters()
            assert get(name) == (ROOT / name).read_bytes()
            after = tunnel.server.counters()
            sizes = (after[count] - before[count] for count in ("bytes_received", "bytes_sent"))
            turns[name] = Turn(0, *sizes)
    tunnel.client.wait(lambda: closed(tunnel), "close its flow")
    return turns


def seen(result):
    return result.trace.times.tobytes(), result.trace.sizes.tobytes()


@pytest.mark.parametrize("server", [sites.nginx, sites.apache])
def test_learn_profile_enforce(server, tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command(*guide("cluster", "--min-size"))
    classes = sites.classes_in(tmp_path / "classes")
    members = {}
    for name in sorted(classes, key=lambda name: (ROOT / name).stat().st_size):
        members.setdefault(classes[name], []).append(name)
    pages = sorted(n for n in members if all(name.endswith(".html") for name in members[n]))
    # The smallest and largest pages of two classes, where that is a difference of many cells.
    pairs = [(members[n][0], members[n][-1]) for n in pages[-4:-2]]

    with server(tmp_path / "web", ROOT, tmp_path / "classes") as web:
        learn, logging = after_key(guide("--learn")), after_key(guide("connect", "--log"))
        with Tunnel(tmp_path, web.https, *learn, client_flags=logging) as tunnel:
            fetch(tunnel, web, [names[-1] for names in members.values()])
        assert Path("events.log").stat().st_mode & 0o777 == 0o600

        assert "held-out" in command(*guide("profile"))
        command(*guide("check"))
        with Tunnel(tmp_path, web.https, *after_key(guide("--schedules"))) as tunnel:
            turns = fetch(tunnel, web, pairs[0])
            command(*guide("--update"))
            command(*guide("reload"), tunnel.server.pid)
            assert sites.classes_in(tmp_path / "classes") == classes
            turns |= fetch(tunnel, web, pairs[1])
            counts = tunnel.server.counters()
    assert counts["indicators"] + counts["late_indicators"] >= len(turns)
    assert not counts["unknown_classes"]
    indicated = list(map(int, web.access.read_text().split()[-6:]))
    assert indicated == [classes[first] for first, _ in pairs for _ in range(3)]

    site = schedule.load(tmp_path / "classes/site.toml")
    largest = max(each.cells for each in site.classes.values())
    simulated = engine.Tunnel(shape.Exchanges(site), ROUND_TRIP, largest)

    def observe(name, class_id):
        # The first exchange stands for the handshake.
        visit = [Turn(0, 500, 2000), turns[name]]
        return engine.exchanges(simulated, visit, [0, class_id])

    for small, large in pairs:
        assert turns[small].reply + 5000 < turns[large].reply
        results = [observe(name, classes[name]) for name in (small, large)]
        assert seen(results[0]) == seen(results[1])
        assert not any(result.departures for result in results)
    # In a class that is too small for one of them, two pages do show.
    (fits, _), (_, overflows) = pairs
    assert seen(observe(fits, classes[fits])) != seen(observe(overflows, classes[fits]))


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
    done = subprocess.run(["chromium", *flags, url], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


# One page has only the logo. The other also has four figures, and goes by the other protocol.
BROWSED = {"process/howto.html": "socks5", "userspace-api/media/v4l/dev-subdev.html": "http"}


def browse(folder, flags):
    """For each page, the bytes of each request and reply that a browser made through the proxy."""
    log, loads = folder / "requests.log", []
    logging = {
        "http_block": 'log_format sizes "$request_length $bytes_sent $uri";',
        "server": f'access_log "{log}" sizes;',
    }
    proxy = ["--proxy", "127.0.0.1:0", *CALM]
    with (
        servers.nginx(folder / "web", LINUX_DOCS, **logging) as web,
        Tunnel(folder, web.https, *flags, *CALM, client_flags=proxy) as tunnel,
    ):
        tunnel.client.wait(lambda: tunnel.client.status()["tunnels"][0]["names"], "learn the names")
        address = tunnel.client.status()["tunnels"][0]["proxy"]
        for page, protocol in BROWSED.items():
            log.write_text("")
            url = f"https://{servers.HOST_NAME}/{page}"
            dom = chromium(folder / protocol, f"{protocol}://{address}", web.cert, url)
            assert "The Linux Kernel" in dom
            loads.append([line.split() for line in log.read_text().splitlines()])
        assert tunnel.server.counters()["bursts"]
    images = [sum("/_images/" in path for *_, path in load) for load in loads]
    assert images[0] < images[1]
    return [[(int(request), int(reply)) for request, reply, _ in load] for load in loads]


@pytest.mark.timeout(600)
def test_a_browser_under_burst_cover(tmp_path):
    words = [word.replace("www.example.org", servers.HOST_NAME) for word in guide("--burst")]
    loads = browse(tmp_path, after_key(words))
    down, up, step = (words[words.index(flag) + 1] for flag in ("--cover", "--cover-up", "--burst"))

    def observe(load, step):
        cover = shape.Cover(units.parse_rate(down), units.parse_rate(up), shape.parse_burst(step))
        client = [each for ask, reply in load for each in ((Op.WRITE, ask), (Op.READ, reply))]
        server = [each for ask, reply in load for each in ((Op.READ, ask), (Op.WRITE, reply))]
        return engine.Tunnel(cover, ROUND_TRIP).run(client, server)

    first, second = (observe(load, step) for load in loads)
    assert seen(first) == seen(second) and not first.departures
    # A step that is too short shows the page, and that is counted.
    first, second = (observe(load, "20ms") for load in loads)
    assert len(first.trace) != len(second.trace) and first.departures
