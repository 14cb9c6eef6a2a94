"""What goes wrong on real paths. None of it may lose data silently."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from pacer.lab.faults import FaultyRelay
from pacer.lab.namespaces import linked_namespaces
from pacer.lab.servers import dial, read_all, read_exactly, tcp_server
from pacer.lab.servers import echo as echo_back
from pacer.lab.traffic import COVER, assert_echoes, assert_port_echoes, noise
from pacer.lab.tunnel import Tunnel, connect, make_key, pacer, serve

both_modes = pytest.mark.parametrize("flags", [("--learn",), COVER], ids=["exchanges", "cover"])


def works(port):
    try:
        assert_port_echoes(port)
    except ConnectionError:
        return False
    return True


def assert_cut(connection):
    with pytest.raises(ConnectionResetError):
        read_all(connection)


@both_modes
def test_five_percent_loss(tmp_path, echo, flags):
    with Tunnel(tmp_path, echo, *flags, relay=True) as tunnel:
        tunnel.relay.loss = 0.05
        assert_port_echoes(tunnel.port, 1_000_000)
        assert tunnel.relay.dropped > 20
        assert tunnel.server.counters()["retransmissions"] > 0
        assert tunnel.client.counters()["retransmissions"] > 0


@both_modes
def test_a_nat_changes_the_port_in_mid_transfer(tmp_path, flags):
    data = noise(2_000_000)

    def send_in_halves(peer):
        peer.sendall(data[:1_000_000])
        peer.recv(1)
        peer.sendall(data[1_000_000:])

    with (
        tcp_server(send_in_halves) as port,
        Tunnel(tmp_path, port, *flags, client_flags=["--keepalive=300ms"], relay=True) as tunnel,
        dial(tunnel.port) as connection,
    ):
        start = read_exactly(connection, 100_000)
        tunnel.relay.rebind()
        start += read_exactly(connection, 900_000)
        connection.sendall(b".")
        intact = start + read_all(connection) == data
        assert intact
        counters = tunnel.server.counters()
        assert (counters["migrations"], counters["tunnels_lost"]) == (1, 0)


@pytest.mark.parametrize(
    ("flags", "ending"), [(["--learn"], "crash"), (COVER, "crash"), (["--learn"], "stop")]
)
def test_a_server_restarts(tmp_path, echo, flags, ending):
    with Tunnel(tmp_path, echo, *flags) as tunnel, dial(tunnel.port) as cut:
        assert_echoes(cut)
        getattr(tunnel.server, ending)()
        tunnel.start_server()
        restarted = time.monotonic()
        tunnel.client.wait(lambda: works(tunnel.port), "recover")
        assert time.monotonic() - restarted < 10
        assert_cut(cut)


def test_a_short_suspension_loses_nothing(tmp_path, echo):
    with Tunnel(tmp_path, echo, *COVER) as tunnel, dial(tunnel.port) as connection:
        assert_echoes(connection)
        connection.sendall(noise(50_000))
        with tunnel.client.suspended():
            time.sleep(2.5)
        assert read_exactly(connection, 50_000) == noise(50_000)


def test_a_client_wakes_after_its_server_has_given_up(tmp_path):
    endings = []

    def note_the_end(peer):
        try:
            echo_back(peer)
            endings.append("FIN")
        except ConnectionResetError:
            endings.append("RST")

    with (
        tcp_server(note_the_end) as port,
        Tunnel(tmp_path, port, *COVER, "--timeout", "3s") as tunnel,
        dial(tunnel.port) as cut,
    ):
        assert_echoes(cut)
        with tunnel.client.suspended():
            assert tunnel.server.wait(lambda: endings, "give up") == ["RST"]
        tunnel.client.wait(lambda: works(tunnel.port), "recover")
        assert_cut(cut)


@contextmanager
def across_a_link(tmp_path, *flags, mtu=1500):
    key = make_key(tmp_path / "client.key")
    with (
        linked_namespaces(mtu) as (near, far),
        tcp_server(echo_back, listener=far.socket()) as port,
    ):
        address = f"{far.address}:4500"
        with (
            serve(tmp_path, key, port, *COVER, *flags, listen=address, prefix=far.prefix),
            connect(tmp_path, key, address, *flags, prefix=near.prefix) as client,
        ):
            yield near, client


def test_no_route_for_a_while(tmp_path):
    with across_a_link(tmp_path) as (near, client), near.dial(client.port) as connection:
        assert_echoes(connection)
        near.run("ip route del 192.0.2.0/24")
        connection.sendall(noise(50_000))
        client.wait_for_log("Network is unreachable")
        client.wait_for_log("fallen silent")
        assert pacer("status", client.pid).returncode == 1
        near.run("ip route add 192.0.2.0/24 dev wire")
        assert read_exactly(connection, 50_000) == noise(50_000)


def test_a_link_with_a_small_mtu(tmp_path):
    with across_a_link(tmp_path, mtu=1280) as (_, client):
        client.wait_for_log("lower --cell")


def test_a_path_that_drops_large_packets(tmp_path, echo):
    key = make_key(tmp_path / "client.key")
    with (
        serve(tmp_path, key, echo, *COVER, "--cell", 1200) as server,
        FaultyRelay(server.port) as relay,
    ):
        relay.max_size = 1252
        with connect(tmp_path, key, relay.port) as client:
            client.wait_for_log("try --cell 1200")
        with connect(tmp_path, key, relay.port, "--cell", 1200) as client:
            assert_port_echoes(client.port, 100_000)


def test_a_wrong_key(tmp_path, echo):
    right, wrong = make_key(tmp_path / "right.key"), make_key(tmp_path / "wrong.key")
    with (
        serve(tmp_path, right, echo, *COVER) as server,
        FaultyRelay(server.port) as relay,
        connect(tmp_path, wrong, relay.port) as client,
    ):
        client.wait_for_log(f"it has the key in {wrong}")
        server.wait_for_log("no key opens")
        status = pacer("status", client.pid)
        assert status.returncode == 1 and "no answer from" in status.stdout
        assert all(packet.upward for packet in relay.packets)
        secret = wrong.read_text().strip().split(":")[1]
        assert secret not in client.log() + status.stdout


def test_two_clients_share_a_key(tmp_path, echo):
    with (
        Tunnel(tmp_path, echo, *COVER) as tunnel,
        connect(tmp_path, tunnel.key, tunnel.server_port),
    ):
        tunnel.server.wait_for_log("no two clients share a key")


@pytest.mark.parametrize("daemon", ["hypaced", "gpaced"])
def test_a_daemon_dies(tmp_path, echo, daemon):
    with Tunnel(tmp_path, echo, *COVER) as tunnel, dial(tunnel.port) as cut:
        assert_echoes(cut)
        os.kill(tunnel.client.daemons()[daemon], signal.SIGKILL)
        assert_cut(cut)
        assert tunnel.client.process.wait(60) == 1
        assert "the engine has stopped" in tunnel.client.log()
