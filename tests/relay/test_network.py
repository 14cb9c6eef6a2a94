"""Real relays and real programs, in a network namespace that has only loopback."""

import json
import random
import re
import socket
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import dpkt
import pytest

from pacer.base.address import split
from pacer.config import keys
from pacer.lab import servers
from pacer.lab.instance import PACER
from pacer.lab.namespaces import two_namespaces
from pacer.relay.testbed import Testbed
from pacer.runtime import instances

SITE = servers.HOST_NAME  # only the exit can resolve it
OTHERS = [f"site{number}.test" for number in range(8)]
SMALL, LARGE = random.Random(1).randbytes(40_000), 200 << 20
FAST = {"keys": "clients", "max_rate": "10gbit"}


@pytest.fixture(scope="module")
def space():
    with two_namespaces() as (space, _):
        yield space


@pytest.fixture(scope="module")
def web(space, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    (folder / "small").write_bytes(SMALL)
    with (folder / "large").open("wb") as file:
        file.truncate(LARGE)
    (folder / "index.html").write_text('<p id=p>waiting</p><script src="page.js"></script>')
    (folder / "page.js").write_text("p.textContent = 'seen ' + 6 * 7")
    (folder / "hosts").write_text(f"127.0.0.1 {SITE} {' '.join(OTHERS)}\n127.0.0.2 hidden.test\n")
    with servers.nginx(folder, folder, namespace=space) as web:
        web.rules = [f"127.0.0.1:{port}" for port in (web.http, web.https, 9)] + [f"*:{web.http}"]
        yield web


class Network(Testbed):
    def __init__(self, folder, space, web):
        super().__init__(folder, space.prefix)
        self.space, self.web = space, web
        mount = ["sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', str(web.root / "hosts")]
        self.prefixes["oak"] = [*space.prefix, "unshare", "--mount", *mount]

    def curl(self, url, scheme="socks5h", client="ursula"):
        words = ["curl", "-sS", "-m", "100", "--noproxy", "", "--cacert", self.web.cert, url]
        proxy = f"{scheme}://{self.settings[client]['proxy']}"
        return subprocess.run([*self.space.prefix, *words, "-x", proxy], capture_output=True)

    def fetches(self, site=SITE, client="ursula"):
        return self.curl(f"http://{site}:{self.web.http}/small", client=client).stdout == SMALL

    def open(self, site, client="ursula"):
        connection = self.space.dial(split(self.settings[client]["proxy"])[1])
        connection.sendall(f"CONNECT {site}:{self.web.http} HTTP/1.1\r\n\r\n".encode())
        assert servers.read_exactly(connection, 39).startswith(b"HTTP/1.1 200")
        return connection

    def download(self, site):
        """A large one, which has begun."""
        connection = self.open(site)
        connection.sendall(b"GET /large HTTP/1.0\r\n\r\n")
        servers.read_exactly(connection, 20_000)
        return connection

    def count(self, name, what, reason=None):
        samples = self.nodes[name].status()["samples"]
        wanted = f"pacer_relay_{what}", reason
        return sum(s["value"] for s in samples if (s["name"], s["labels"].get("reason")) == wanted)

    def reload(self, name, **settings):
        self.change(name, **settings)
        assert "error" not in instances.ask(self.nodes[name].pid, "reload")


def five(folder, space, web, shaped):
    with Network(folder, space, web) as network:
        network.add_five(web.rules, shaped, show_circuits=True)
        for name, first in (("ursula", "ash"), ("bob", "birch")):
            network.add_client(name, first=[first], unshaped=not shaped, spares=2)
        network.publish()
        network.start()
        yield network


@pytest.fixture(scope="module")
def shaped(tmp_path_factory, space, web):
    yield from five(tmp_path_factory.mktemp("shaped"), space, web, True)


@pytest.fixture(scope="module")
def unshaped(tmp_path_factory, space, web):
    yield from five(tmp_path_factory.mktemp("unshaped"), space, web, False)


@pytest.mark.parametrize("scheme", ["socks5h", "http"])
def test_curl(shaped, web, scheme):
    assert shaped.curl(f"https://{SITE}:{web.https}/small", scheme).stdout == SMALL


@pytest.mark.parametrize("scheme", ["socks5", "http"])
def test_chromium(shaped, space, web, tmp_path, scheme):
    words = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]
    words += ["--ignore-certificate-errors", f"--user-data-dir={tmp_path}"]
    words += [f"--proxy-server={scheme}://{shaped.settings['ursula']['proxy']}"]
    command = [*space.prefix, *words, f"https://{SITE}:{web.https}/"]
    assert "seen 42" in subprocess.run(command, capture_output=True, text=True, timeout=200).stdout


def test_a_sites_streams_share_a_circuit_and_sites_do_not(shaped):
    with ExitStack() as stack:
        for site in [OTHERS[0]] * 5 + [OTHERS[1]]:
            stack.enter_context(shaped.open(site))
        used = [line.partition(": ")[2] for line in shaped.circuits("ursula") if "to site" in line]
        assert sorted(used) == [f"1 streams to {OTHERS[1]}", f"5 streams to {OTHERS[0]}"]


def knowledge(network, name):
    """All that a relay has: its files, its status and its tunnels', and its own memory."""
    node = network.nodes[name]
    children = Path(f"/proc/{node.pid}/task").glob("*/children")
    pids = [node.pid, *(int(pid) for path in children for pid in path.read_text().split())]
    found = [json.dumps(instances.ask(pid, "status")).encode() for pid in pids]
    files = [network.folder / f"{name}.log", *(network.folder / f"{name}.state").rglob("*.*")]
    found += [path.read_bytes() for path in files]
    for pid in pids:
        spans = re.findall(r"(?m)^(\w+)-(\w+) rw-p", Path(f"/proc/{pid}/maps").read_text())
        with open(f"/proc/{pid}/mem", "rb", 0) as memory:
            for start, end in spans:
                with suppress(OSError):  # it was freed meanwhile
                    memory.seek(int(start, 16))
                    found.append(memory.read(int(end, 16) - int(start, 16)))
    return found


def test_no_relay_has_both_ends(shaped):
    site, client = OTHERS[2], [b"ursula", keys.Identity.load(shaped.folder / "ursula.key").public]
    with shaped.download(site):
        knew = []
        for name in shaped.path("ursula", site):
            found = knowledge(shaped, name)
            has = [any(word in each for each in found) for word in (*client, site.encode())]
            knew.append((has[0] or has[1], has[2]))
    assert knew == [(True, False), (False, False), (False, True)]
    assert not [name for name, node in shaped.nodes.items() if site in node.log()]


def test_the_exit_refuses_what_is_not_listed(unshaped, web):
    def refusal(target):
        done = unshaped.curl(f"http://{target}/", client="bob")
        return done.returncode, re.findall(rb"\((\d)\)$", done.stderr.strip())

    assert refusal(f"{SITE}:{web.h2}") == (97, [b"2"])  # the directory shows that none allows it
    assert refusal(f"hidden.test:{web.http}")[0] in (55, 56)  # a reset, after the early answer
    unshaped.reload("bob", confirm=True)
    assert refusal(f"hidden.test:{web.http}") == (97, [b"2"])
    assert refusal(f"unknown.test:{web.http}") == (97, [b"4"])
    assert refusal(f"{SITE}:9") == (97, [b"5"])
    assert unshaped.count("oak", "streams_refused_total", "forbidden") == 2


WINDOW, TRIALS = 0.25, 64


def traces(capture, trials, network, folder):
    """A trace holds each link's packets of one trial, link after link. Returns their number."""
    hosts = [
        split(s.get("tunnel") or s.get("unshaped"))
        for s in network.settings.values()
        if "name" in s
    ]
    relays, links = {(socket.inet_aton(host), port) for host, port in hosts}, defaultdict(list)
    with capture.open("rb") as file:
        for at, frame in dpkt.pcap.Reader(file):
            ip = dpkt.ethernet.Ethernet(frame).data
            source, to = (ip.src, ip.data.sport), (ip.dst, ip.data.dport)
            if to in relays:
                links[to, source].append((at, ip.len))
            elif source in relays:
                links[source, to].append((at, -ip.len))
    for number, (began, label) in enumerate(trials):
        (folder / label).mkdir(parents=True, exist_ok=True)
        lines = [
            f"{place * WINDOW + at - began:.6f}\t{size}\n"
            for place, link in enumerate(sorted(links))
            for at, size in sorted(links[link])
            if began <= at < began + WINDOW
        ]
        (folder / label / str(number)).write_text("".join(["0\t1500\n", *lines]))
    return len(links)


def test_an_observer_of_all_links_learns_who_downloads_only_from_unshaped_ones(
    shaped, unshaped, space, tmp_path
):
    labels, trials, capture = ["ursula", "bob"] * (TRIALS // 2), [], tmp_path / "links.pcap"
    random.Random(1).shuffle(labels)
    networks = {"shaped": shaped, "unshaped": unshaped}

    def download(connection):
        connection.sendall(b"GET /small HTTP/1.1\r\nHost: site\r\n\r\n")
        got = b""
        while not got.endswith(SMALL):
            got += connection.recv(1 << 16) or pytest.fail("the stream ended")

    with ExitStack() as stack:
        opened = {
            label: [stack.enter_context(each.open(OTHERS[3], label)) for each in networks.values()]
            for label in ("ursula", "bob")
        }
        words = ["tcpdump", "-i", "lo", "-s", "80", "-B", "16384", "--immediate-mode", "-w", "-"]
        tcpdump = subprocess.Popen(
            [*space.prefix, *words, "net 127.0.77.0/24 and (tcp or udp)"],
            stdout=stack.enter_context(capture.open("wb")),
            stderr=subprocess.PIPE,
        )
        stack.enter_context(tcpdump)
        stack.callback(tcpdump.terminate)
        assert b"listening" in tcpdump.stderr.readline()
        pool = stack.enter_context(ThreadPoolExecutor(2))
        for label in labels:
            trials.append((began := time.time(), label))
            list(pool.map(download, opened[label]))
            time.sleep(max(0, began + WINDOW - time.time()))

    verdicts = {}
    for name, network in networks.items():
        assert traces(capture, trials, network, tmp_path / name) >= (8 if name == "shaped" else 6)
        words = ["audit", tmp_path / name, "--alpha", "1e-6", "--no-shuffle", "--json"]
        done = subprocess.run([*PACER, *words], capture_output=True)
        result = json.loads(done.stdout)
        print(name, {key: result[key] for key in ("verdict", "accuracy", "p_value", "reasons")})
        verdicts[name] = done.returncode
    assert verdicts == {"shaped": 0, "unshaped": 1}


def test_a_stalled_reader_stops_its_site_and_no_other_stream(unshaped, space):
    def written():
        sockets = space.run(f"ss -Htni state established sport = :{unshaped.web.http}")
        return max(map(int, re.findall(r"bytes_acked:(\d+)", sockets)))

    unshaped.reload("ash", clients=FAST)
    with unshaped.download(OTHERS[4]) as stalled:
        before = 0
        while before != (before := written()):
            assert unshaped.fetches(OTHERS[4]) and unshaped.fetches(OTHERS[5])
        assert before < LARGE // 4  # nearly all of it is in the kernel's buffers at the two ends
        servers.read_exactly(stalled, before + (2 << 20))


def test_caps_on_rate_circuits_and_hops(unshaped):
    unshaped.reload("ash", clients=FAST | {"max_rate": "800kbit"})
    began = time.monotonic()
    with unshaped.download(OTHERS[6]) as connection:
        servers.read_exactly(connection, 400_000)
    # A second's worth is free, and so is the last read of each direction.
    assert time.monotonic() - began > 1.5

    def refuses(name, reason):
        unshaped.nodes[name].wait(lambda: unshaped.count(name, "refused_total", reason), "refuse")

    unshaped.reload("ash", clients=FAST | {"max_circuits": 1})
    unshaped.reload("ursula", spares=5)
    refuses("ash", "clients.max_circuits")
    for name in ("cedar", "elm"):
        unshaped.reload(name, max_hops=2)
    unshaped.reload("ash", clients=FAST)
    for name in ("cedar", "elm"):
        refuses(name, "max_hops")
    for name in ("cedar", "elm"):
        unshaped.reload(name, max_hops=3)
    assert unshaped.fetches(OTHERS[7])


def test_a_revoked_client_loses_its_unshaped_circuits(unshaped):
    with unshaped.open(SITE, "bob") as connection:
        (unshaped.folder / "clients/bob.pub").unlink()
        with pytest.raises(ConnectionResetError):
            connection.recv(1)
    birch = unshaped.nodes["birch"]
    birch.wait(lambda: unshaped.count("birch", "refused_total", "unknown_caller"), "refuse")


# A middle relay that changes one byte in the midst of a download.
MEDDLING = """
import sys, pacer.main
from pacer.relay import wire
send, total = wire.Layer.send, 0
async def meddle(self, data):
    global total
    if total < 300_000 <= total + len(data):
        data = bytes([data[0] ^ 1]) + data[1:]
    total += len(data)
    await send(self, data)
wire.Layer.send = meddle
sys.exit(pacer.main.main(sys.argv[4:]))
"""


def test_a_changed_byte_ends_the_circuit_in_a_partly_unshaped_network(tmp_path, space, web):
    with Network(tmp_path, space, web) as network:
        network.add_relay("ash", first=True)
        network.add_relay("cedar", links=["oak"])
        network.add_relay("oak", shaped=False, exit=web.rules)
        network.add_client("ursula", spares=1)
        network.publish()
        refusal = subprocess.run([*PACER, "relay", "connect", tmp_path / "ursula.toml"])
        assert refusal.returncode == 2
        network.change("ursula", unshaped=True)
        network.prefixes["cedar"] = [*space.prefix, sys.executable, "-c", MEDDLING]
        network.start()
        got = b""
        with network.download(SITE) as connection, pytest.raises(ConnectionResetError):
            while data := connection.recv(1 << 16):
                got += data
        assert got == bytes(len(got)) and len(got) < 300_000
        assert network.count("ursula", "broken_total") == 1
        assert network.fetches()


@pytest.mark.parametrize("hop", [1, 0])
def test_a_killed_relay_gives_a_reset_and_then_a_new_circuit(shaped, hop):
    site = OTHERS[6 + hop]
    shaped.reload("ursula", first=["ash", "birch"])
    with closing(shaped.download(site)) as connection:
        old = shaped.path("ursula", site)
        shaped.nodes[old[hop]].process.kill()
        with pytest.raises(ConnectionResetError):
            servers.read_all(connection)
    assert shaped.fetches(site)
    new = shaped.path("ursula", site)
    assert old[hop] not in new and (new[0] == old[0]) == bool(hop)


def test_nothing_has_raised(shaped, unshaped):
    assert not [
        n
        for each in (shaped, unshaped)
        for n, node in each.nodes.items()
        if "Traceback" in node.log()
    ]


def test_demo():
    shown = subprocess.run([*PACER, "demo", "relay"], capture_output=True, text=True, check=True)
    assert len(re.findall(r"circuit from", shown.stdout)) == 3
    assert "both alice and the site: none" in shown.stdout
