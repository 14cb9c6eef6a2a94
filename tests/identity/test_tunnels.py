"""Tunnels with identities, made with the commands that a user would run."""

import socket
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress
from copy import copy

import pytest

from pacer.abi import handshake
from pacer.lab.namespaces import linked_namespaces
from pacer.lab.servers import dial, tcp_server
from pacer.lab.servers import echo as echo_back
from pacer.lab.traffic import assert_echoes, assert_port_echoes
from pacer.lab.tunnel import Tunnel, connect, make_key, pacer, serve

COVER = ("--cover", "5mbit")
HANDSHAKE = "X25519 + ML-KEM-768" if handshake.library().hs_has_kem() else "X25519"


@pytest.mark.parametrize("flags", [("--learn",), COVER], ids=["exchanges", "cover"])
def test_a_flow_outlives_its_sessions(tmp_path, echo, flags):
    options = {"client_flags": ("--renew", "1s"), "relay": True, "identities": True}
    with Tunnel(tmp_path, echo, *flags, **options) as tunnel, dial(tunnel.port) as connection:
        tunnel.relay.loss = 0.02
        tunnel.server.wait(
            lambda: assert_echoes(connection, 50_000) or tunnel.server.counters()["renewals"] >= 3,
            "replace its sessions",
        )
        assert_echoes(connection)
        for end in (tunnel.server, tunnel.client):
            status = end.status()
            assert [each["handshake"] for each in status["tunnels"]] == [HANDSHAKE]
            assert (status["counters"]["handshakes"], status["counters"]["tunnels_lost"]) == (1, 0)
        assert "tunnel from alice is up" in tunnel.server.log()


def test_both_kinds_share_a_port_and_neither_stands_in_for_the_other(tmp_path, ids, echo):
    shared, stranger = make_key(tmp_path / "bob.key"), copy(ids)
    stranger.calling = ["--server-key", ids.server_key, "--identity", ids.make("eve", tmp_path)]
    # Alice's own 32 bytes, as if they were a shared key.
    disguised = tmp_path / "disguised.key"
    disguised.write_text(ids.alice.read_text().replace("identity", "key"))
    with ExitStack() as stack:
        server = stack.enter_context(serve(tmp_path, ids, echo, "--learn", "--key", shared))
        alice, bob, *refused = (
            stack.enter_context(connect(tmp_path, key, server.port))
            for key in (ids, shared, stranger, disguised)
        )
        for client in (alice, bob):
            client.wait_until_up()
            assert_port_echoes(client.port)
        for client in refused:
            client.wait_for_log("no answer from")
            assert client.counters()["junk_packets"] == client.counters()["handshakes"] == 0
        tunnels = {each["name"]: each["handshake"] for each in server.status()["tunnels"]}
        assert tunnels == {"alice": HANDSHAKE, "bob": "a shared key"}
        assert f"turned away {(tmp_path / 'eve.pub').read_text().strip()}" in server.log()


def test_a_preshared_key_must_match(tmp_path, ids, echo):
    psk = ("--preshared", make_key(tmp_path / "server.psk"))
    with (
        serve(tmp_path, ids, echo, "--learn", *psk) as server,
        connect(tmp_path, ids, server.port, *psk) as right,
        connect(tmp_path, ids, server.port) as wrong,
    ):
        wrong.wait_for_log("compare the pre-shared keys")
        assert_port_echoes(right.port)
        assert "+ pre-shared key" in pacer("status", right.pid).stdout
        assert server.counters()["handshakes"] == 1


def test_requiring_ml_kem(tmp_path, ids, echo):
    required = ("--post-quantum", "required")
    words = ["connect", "--peer=127.0.0.1:9", "--local=127.0.0.1:0", "--cell=1200"]
    done = pacer(*words, *ids.calling, *required)
    assert done.returncode == 2 and "ML-KEM is required" in done.stderr
    if HANDSHAKE != "X25519":
        with (
            serve(tmp_path, ids, echo, "--learn", *required) as server,
            connect(tmp_path, ids, server.port, "--post-quantum", "off") as client,
        ):
            server.wait_for_log("turned away alice, which has no ML-KEM")
            assert client.counters()["handshakes"] == 0


def test_a_client_follows_a_server_with_larger_cells(tmp_path, echo):
    with Tunnel(tmp_path, echo, "--learn", "--cell", 4000, identities=True) as tunnel:
        assert tunnel.client.status()["limits"]["cell"] == 4000
        assert_port_echoes(tunnel.port, 100_000)


def test_a_client_that_moves_takes_nothing_along(tmp_path):
    with ExitStack() as stack:
        ends = near, far = stack.enter_context(linked_namespaces())
        listener = stack.enter_context(far.socket())
        backend = stack.enter_context(tcp_server(echo_back, listener=listener))
        tunnel = stack.enter_context(
            Tunnel(tmp_path, backend, *COVER, between=ends, identities=True)
        )
        connection = stack.enter_context(near.dial(tunnel.port))
        assert_echoes(connection)
        watcher = stack.enter_context(far.socket(socket.SOCK_DGRAM, socket.AF_PACKET))
        watcher.bind(("wire", 0x0800))
        watcher.settimeout(60)
        seen = defaultdict(set)

        def watch(address):
            while not any(any(spi) for _, spi in seen[address]):
                packet = watcher.recv(100)
                if packet[9] == socket.IPPROTO_UDP:
                    seen[socket.inet_ntoa(packet[12:16])].add((packet[20:22], packet[28:32]))

        watch(near.address)
        near.sysctl("net.ipv4.conf.wire.promote_secondaries", 1)
        near.run("ip address add 192.0.2.99/24 dev wire")
        near.run(f"ip address del {near.address}/24 dev wire")
        watch("192.0.2.99")
        assert_echoes(connection)
        for field in (0, 1):  # ports, and SPIs
            before, after = (
                {each[field] for each in seen[at]} for at in (near.address, "192.0.2.99")
            )
            assert before & after <= {bytes(4)}


def test_an_identity_from_a_socket_is_ours_only_while_it_is_served(tmp_path, ids, echo):
    secret = [ids.server.read_bytes()]

    def node():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    connection.sendall(secret[0])

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(ids_path := str(tmp_path / "s.secret"))
        listener.listen()
        threading.Thread(target=node, daemon=True).start()
        ids.serving[1] = ids_path
        with (
            serve(tmp_path, ids, echo, "--learn") as server,
            connect(tmp_path, ids, server.port) as client,
        ):
            assert_port_echoes(client.port)
            secret[0] = ids.make("next", tmp_path).read_bytes()
            public = (tmp_path / "next.pub").read_text().strip()
            server.wait(lambda: server.status()["identity"]["public_key"] == public, "change keys")
            secret[0] = b""
            assert server.process.wait(60) == 1
        listener.shutdown(socket.SHUT_RDWR)
