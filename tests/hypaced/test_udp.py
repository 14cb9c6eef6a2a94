"""Addresses, offloads, path sizes, and silence."""

import errno
import random
import socket
from pathlib import Path

import pytest

from pacer import abi
from pacer.lab.hypaced import (
    UDP_SEGMENT,
    Hypaced,
    Tap,
    compile_c,
    eventually,
    flood,
    limits,
    observer,
)
from pacer.lab.namespaces import linked_namespaces

TRAINS = 200_000  # a spacing that puts several cells in each batch


@pytest.fixture(scope="module")
def hosts():
    with linked_namespaces(mtu=1400) as (near, far):
        far.run("ip address add 192.0.2.3/24 dev wire")
        if Path("/proc/sys/net/ipv6").exists():
            for side, last in ((near, 1), (far, 2), (far, 3)):
                side.run(f"ip address add 2001:db8::{last}/64 dev wire nodad")
        yield near, far


@pytest.fixture
def daemons(hosts, tmp_path):
    with (
        Hypaced(tmp_path, name="near", prefix=hosts[0].prefix) as near,
        Hypaced(tmp_path, "--cipher", "openssl", name="far", prefix=hosts[1].prefix) as far,
    ):
        yield near, far


def skip_without_ipv6(address):
    if "[" in address and not Path("/proc/sys/net/ipv6").exists():
        pytest.skip("this kernel has no IPv6")


@pytest.mark.parametrize(
    ("listen", "called"),
    [("0.0.0.0", "192.0.2.{}"), ("[::]", "192.0.2.{}"), ("[::]", "[2001:db8::{}]")],
)
def test_a_server_answers_from_the_address_that_was_called(hosts, daemons, listen, called):
    skip_without_ipv6(called)
    server = daemons[1].attach(limits(cell=1200))
    port = server.serve(f"{listen}:0", TRAINS)
    for last in (2, 3):
        # As a NAT would, the client's host drops all that comes from the other address.
        version = "-6" if "[" in called else "-4"
        other = called.format(5 - last).strip("[]")
        hosts[0].run(f"ip {version} rule add priority 1 from {other} blackhole")
        hosts[0].run(f"ip {version} rule add priority 2 lookup local")
        hosts[0].run(f"ip {version} rule delete priority 0")
        try:
            client = daemons[0].attach(limits(cell=1200))
            client.connect(f"{called.format(last)}:{port}", "[::]:0")
            client.receive(200)
            client.detach()
        finally:
            hosts[0].run(f"ip {version} rule add priority 0 lookup local")
            hosts[0].run(f"ip {version} rule delete priority 1")
            hosts[0].run(f"ip {version} rule delete priority 2")


@pytest.mark.parametrize("server", ["192.0.2.2:4500", "[2001:db8::2]:4500"])
def test_a_cell_is_never_fragmented(daemons, server):
    skip_without_ipv6(server)
    client = daemons[0].attach()
    client.connect(server, "[::]:0")
    assert eventually(lambda: client.host().last_send_errno) == errno.EMSGSIZE
    eventually(lambda: "too large for the interface's MTU" in daemons[0].log())


def test_gso_that_fails_with_eio_falls_back_and_says_so(tmp_path):
    shim = compile_c(tmp_path / "shim.so", "-shared", Path(__file__).with_name("refuse_gso.c"))
    with (
        Hypaced(tmp_path, name="near") as near,
        Hypaced(tmp_path, name="far", prefix=["env", f"LD_PRELOAD={shim}"]) as far,
    ):
        server, client = far.attach(), near.attach()
        port = server.serve(spacing_ns=TRAINS)
        assert server.host().flags & abi.Host.GSO
        client.connect(port)
        client.receive(200)
        eventually(lambda: "GSO failed with EIO" in far.log())
        assert not server.host().flags & abi.Host.GSO
        assert client.host().flags & abi.Host.GSO
        assert server.host().send_errors == 0


def test_junk_and_replays_get_no_answer(tmp_path):
    with Hypaced(tmp_path) as daemon, observer() as stranger:
        server, client = daemon.attach(), daemon.attach()
        port = server.serve(spacing_ns=5_000_000)
        with Tap(port) as tap:
            client.connect(tap.port)
            server.receive()
            peer, handshakes = server.peer, server.count("handshakes")
            replays = [data for upward, data in tap.payloads[:] if upward][:20]
            noise = random.Random(1)
            junk = [noise.randbytes(size) for size in (0, 1, 127, 128, 1440, 1444, 9000, 65507)]
            # Real headers, with a forged MAC or a new number.
            junk += [data[:9] + b"\xff" + data[10:] for data in replays]
            junk += [data[:-4] for data in replays]

            def dropped():
                return server.count("junk_packets") + server.count("replayed_packets")

            goal = dropped() + len(replays + junk)
            for data in replays + junk:
                stranger.sendto(data, ("127.0.0.1", port))
            eventually(lambda: dropped() >= goal)
            client.receive()
            assert server.count("replayed_packets") >= len(replays)
            assert (server.peer, server.count("handshakes")) == (peer, handshakes)
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.recv(1)


def test_a_backlog_is_taken_whole_and_in_budgets(tmp_path):
    """Trains and single packets of every size, more than fit one epoch, must all be counted."""
    noise = random.Random(2)
    with Hypaced(tmp_path, "--epoch-us", 5000) as daemon, observer() as stranger:
        # A client's server is never filtered, however much junk it sends.
        client = daemon.attach()
        client.connect(stranger.getsockname()[1])
        stranger.connect(stranger.recvfrom(2048)[1])
        sent = 0
        for _ in range(20):
            for _ in range(12):
                size, count = noise.choice([(1, 64), (128, 64), (1440, 8), (1440, 1), (9000, 1)])
                stranger.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, size)
                stranger.send(noise.randbytes(size * count))
                sent += count
            eventually(lambda sent=sent: client.count("junk_packets") == sent)


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_under_a_flood_a_tunnel_loses_nothing_and_memory_is_flat(tmp_path, host):
    skip_without_ipv6(host)
    # With long epochs the budget is small, so even a starved sender floods it.
    with Hypaced(tmp_path, "--epoch-us", 20_000) as daemon:
        server, client = daemon.attach(), daemon.attach()
        port = server.serve("[::]:0", spacing_ns=5_000_000)
        client.connect(f"{host}:{port}", "[::]:0")
        server.receive(5)
        before = daemon.memory()

        def clean_stretch():
            lost = client.count("retransmissions")
            server.receive(50)
            return client.count("retransmissions") == lost

        with flood(host.strip("[]"), port, pause=0.0005) as sent:
            eventually(lambda: sent[0] > 50_000)
            eventually(clean_stretch)
            assert 0 < server.count("junk_packets") < sent[0] / 2
        assert daemon.memory() - before < 1 << 20
        assert server.count("tunnels_lost") == 0
