"""What the wire shows of the portable client, by UDP and by TCP, and what the TCP port takes."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from pacer.lab import client, servers, tunnel
from pacer.lab.client import Client

STEP = 3  # seconds; a cell of 1,440 bytes leaves each 8 ms
STEP_CELLS = 375
PER_NETWORK = 64


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """It sends as many kB as a connection asks for."""

    def serve(connection):
        connection.sendall(bytes(1000 * int(connection.recv(9))))
        connection.recv(1)

    with servers.tcp_server(serve) as port:
        body = f"""
            [shape.bursts]
            cover = "1440kbit"
            burst = "{STEP}s"
            [service.0]
            to = "127.0.0.1:{port}"
            names = ["sizes.test:1"]
        """
        config = client.write_server(tmp_path_factory.mktemp("shape"), body)
        invitation = client.invite(config, "alice")
        with tunnel.up(config) as server:
            server.invitation = invitation
            server.tcp = tunnel.port_of(server.status()["bridges"][0]["address"])
            yield server


def steps_of(host, folder, via, size):
    """Of a whole visit, by the bytes that came. Keep-alives and acknowledgements round away."""
    with Client(folder, "run", host.invitation, "--via", via, "--idle", "1s") as reader:
        with reader.connect("sizes.test:1") as connection:
            connection.sendall(b"%d" % size)
            servers.read_exactly(connection, 1000 * size)
            status = reader.wait_for("idle")
            # It hung up by what the wire showed, though a connection was open.
            with pytest.raises(ConnectionResetError):
                connection.recv(1)
        return status["bytes_received"] // (STEP_CELLS * 1440)


def test_sizes_that_fit_look_alike_and_a_planted_one_does_not(host, tmp_path):
    visits = [(tmp_path / f"{via}{n}", via, n) for via in ("udp", "tcp") for n in (1, 30, 300)]
    with ThreadPoolExecutor(len(visits)) as pool:
        steps = list(pool.map(lambda visit: steps_of(host, *visit), visits))
    assert [min(count, 2) for count in steps] == [1, 1, 2] * 2


def closes(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_strangers_get_no_byte_and_few_connections(host):
    for junk in (b"GET / HTTP/1.1\r\n\r\n", b"IKETCP\x00\x01", b"IKETCP\x00\x00"):
        with servers.dial(host.tcp) as connection:
            connection.sendall(junk)
            assert closes(connection)

    def call(source):
        return stack.enter_context(socket.create_connection(address, 60, (source, 0)))

    address, junk = ("127.0.0.1", host.tcp), host.counters()["junk_packets"]
    with ExitStack() as stack:
        held = [call("127.0.0.2") for _ in range(PER_NETWORK)]
        assert closes(call("127.0.0.2"))
        assert host.status()["bridges"][0]["connections_refused"] == 1
        for byte in b"IKETCP\x00\x82" + bytes(range(128)):
            held[0].send(bytes([byte]))
            time.sleep(0.001)
        host.wait(lambda: host.counters()["junk_packets"] == junk + 1, "get the cell")
        assert closes(held[0])  # in silence, after 10 s
