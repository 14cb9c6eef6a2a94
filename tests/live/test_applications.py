"""Unmodified clients and servers, through a live tunnel."""

import hashlib
import re
import socket
import struct
import subprocess
import time

import pytest

from pacer.abi import eventlog
from pacer.lab import servers
from pacer.lab.servers import dial, read_all, read_exactly, tcp_server
from pacer.lab.traffic import COVER, QUICK_SCHEDULE, assert_port_echoes, curl, noise
from pacer.lab.tunnel import Tunnel, connect, make_key, serve

PAGES = sorted(servers.PYTHON_DOCS.rglob("*.html"))
both_modes = pytest.mark.parametrize(
    "shape", [{"schedule": "format = 1"}, {"flags": COVER}], ids=["exchanges", "cover"]
)


def tunnel_of(tmp_path, port, shape):
    return Tunnel(tmp_path, port, *shape.get("flags", ()), schedule=shape.get("schedule"))


def fetch_pages(tmp_path, base, pages, *flags):
    """Check each page against its file, and return what --write-out printed."""
    lines = [
        f'url = "{base}/{page.relative_to(servers.PYTHON_DOCS)}"\noutput = "{tmp_path}/{n}.got"\n'
        for n, page in enumerate(pages)
    ]
    (tmp_path / "urls").write_text("".join(lines))
    done = curl("--parallel", "--parallel-max", 24, "--config", tmp_path / "urls", *flags)
    for number, page in enumerate(pages):
        intact = (tmp_path / f"{number}.got").read_bytes() == page.read_bytes()
        assert intact, page
        (tmp_path / f"{number}.got").unlink()
    return done.stdout.decode().split()


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_every_page_arrives_intact(tmp_path, web, scheme):
    assert len(PAGES) > 400
    with Tunnel(tmp_path, getattr(web, scheme), schedule=QUICK_SCHEDULE) as tunnel:
        base = f"{scheme}://127.0.0.1:{tunnel.port}"
        fetch_pages(tmp_path, base, PAGES, "--cacert", web.cert, "--tlsv1.3")
        assert tunnel.server.counters()["exchanges"] >= len(PAGES)


def test_wrk_with_64_connections(tmp_path, web):
    with Tunnel(tmp_path, web.http, schedule=QUICK_SCHEDULE) as tunnel:
        url = f"http://127.0.0.1:{tunnel.port}/index.html"
        said = subprocess.check_output(
            ["wrk", "-t1", "-c64", "-d3s", "--timeout=30s", url], text=True
        )
        assert int(re.search(r"(\d+) requests in", said)[1]) > 64, said
        assert "errors" not in said and "Non-2xx" not in said, said
        # wrk makes one more, to try the address.
        assert tunnel.client.counters()["connections_accepted"] <= 65


def test_http2_under_cover(tmp_path, web):
    with Tunnel(tmp_path, web.h2, "--cover", "100mbit", "--cover-up", "5mbit") as tunnel:
        base, flags = f"https://127.0.0.1:{tunnel.port}", ["--http2", "--cacert", web.cert]
        versions = fetch_pages(tmp_path, base, PAGES[::8], *flags, "-w", "%{http_version}\n")
        assert set(versions) == {"2"}
        assert tunnel.client.counters()["connections_accepted"] < len(versions)


def test_memcached_under_cover(tmp_path):
    values = {b"key%d" % n: noise(37 * n * n, seed=n) for n in range(1, 40)}
    with (
        servers.memcached() as port,
        Tunnel(tmp_path, port, *COVER) as tunnel,
        dial(tunnel.port) as writer,
        dial(tunnel.port) as reader,
    ):
        for key, value in values.items():
            writer.sendall(b"set %s 0 0 %d\r\n%s\r\n" % (key, len(value), value))
            assert read_exactly(writer, 8) == b"STORED\r\n"
        reader.sendall(b"get %s\r\n" % b" ".join(values))
        items = [b"VALUE %s 0 %d\r\n%s\r\n" % (k, len(v), v) for k, v in values.items()]
        expected = b"".join(items) + b"END\r\n"
        assert read_exactly(reader, len(expected)) == expected


@both_modes
def test_a_client_that_half_closes(tmp_path, shape):
    with (
        tcp_server(lambda peer: peer.sendall(read_all(peer)[::-1])) as port,
        tunnel_of(tmp_path, port, shape) as tunnel,
        dial(tunnel.port) as connection,
    ):
        connection.sendall(noise(30_000))
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == noise(30_000)[::-1]


@both_modes
def test_a_server_that_speaks_first_and_half_closes(tmp_path, shape):
    heard = []

    def greet(peer):
        peer.sendall(b"220 ready\r\n")
        peer.shutdown(socket.SHUT_WR)
        heard.append(read_all(peer))

    with tcp_server(greet) as port, tunnel_of(tmp_path, port, shape) as tunnel:
        with dial(tunnel.port) as connection:
            assert read_all(connection) == b"220 ready\r\n"
            connection.sendall(noise(30_000))
        assert tunnel.client.wait(lambda: heard, "deliver") == [noise(30_000)]


@both_modes
def test_resets_and_refusals_arrive_as_resets(tmp_path, shape):
    def hang_up(peer):
        peer.recv(1)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def assert_reset():
        with pytest.raises(ConnectionResetError), dial(tunnel.port) as connection:
            connection.sendall(b"?")
            read_all(connection)

    listener = socket.socket()
    with tcp_server(hang_up, listener=listener) as port, tunnel_of(tmp_path, port, shape) as tunnel:
        assert_reset()
        listener.shutdown(socket.SHUT_RDWR)
        assert_reset()


def test_100_mb_each_way_in_learn_mode(tmp_path):
    size, data = 100_000_000, noise(1_000_000)

    def send(connection):
        digest = hashlib.sha256()
        for turn in range(size // len(data)):
            piece = data[turn:] + data[:turn]
            connection.sendall(piece)
            digest.update(piece)
        return digest.digest()

    def receive(connection):
        digest = hashlib.sha256()
        for _ in range(size // len(data)):
            digest.update(read_exactly(connection, len(data)))
        return digest.digest()

    def store_then_send(peer):
        uploaded = receive(peer)
        send(peer)
        peer.sendall(uploaded)

    log = tmp_path / "events.log"
    with (
        tcp_server(store_then_send) as port,
        Tunnel(tmp_path, port, "--learn", "--log", log) as tunnel,
        dial(tunnel.port) as connection,
    ):
        sent = send(connection)
        assert receive(connection) == sent
        assert read_all(connection) == sent
        assert "hides nothing" in tunnel.server.log() and "hides nothing" in tunnel.client.log()
        assert "learn_exchanges" in tunnel.server.departures()

    assert log.stat().st_mode & 0o777 == 0o600
    events = list(eventlog.read(log))
    assert sum(e.value for e in events if e.kind == eventlog.Kind.RELEASE) == size
    assert sum(e.value for e in events if e.kind == eventlog.Kind.WRITE) == size + len(sent)


def test_a_burst_stops(tmp_path, echo):
    with Tunnel(tmp_path, echo, "--cover", "2mbit", "--burst", "400ms") as tunnel:
        assert tunnel.client.counters()["bursts"] == 0
        assert_port_echoes(tunnel.port)

        def is_quiet():
            before = tunnel.server.counters()["cells_sent"]
            time.sleep(0.5)
            return tunnel.server.counters()["cells_sent"] == before

        tunnel.server.wait(is_quiet, "fall quiet")
        assert tunnel.server.counters()["cells_sent"] > 20  # the echo needs one


def test_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("loopback has no IPv6")
    key = make_key(tmp_path / "client.key")
    with (
        tcp_server(lambda peer: peer.sendall(b"six"), "::1") as port,
        serve(tmp_path, key, f"[::1]:{port}", *COVER, listen="[::1]:0") as server,
        connect(tmp_path, key, f"[::1]:{server.port}", local="[::1]:0") as client,
        dial(client.port, "::1") as connection,
    ):
        assert read_all(connection) == b"six"


@pytest.mark.parametrize("cell", [512, 4000])
def test_a_client_learns_the_size_of_cells(tmp_path, echo, cell):
    with Tunnel(tmp_path, echo, *COVER, "--cell", cell, relay=True) as tunnel:
        began = time.time()
        assert_port_echoes(tunnel.port, 100_000)
        assert max(packet.size for packet in tunnel.relay.between(began, time.time())) == cell
