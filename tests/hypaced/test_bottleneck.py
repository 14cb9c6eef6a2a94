"""A tunnel whose schedule asks for ten times what a link can carry, beside TCP.

The bottleneck is on a router, as on a real path: TCP would keep a queue on its own host short.
"""

import json
import socket
from contextlib import ExitStack, suppress

from pacer.lab.namespaces import routed_namespaces
from pacer.lab.servers import read_exactly, tcp_server
from pacer.lab.tunnel import connect, make_key, serve

SAMPLE = 3_000_000


def pour(connection):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    with suppress(OSError):
        while True:
            connection.sendall(bytes(1 << 16))


def test_the_tunnel_backs_off_and_tcp_keeps_a_third(tmp_path):
    key = make_key(tmp_path / "client.key")
    with routed_namespaces() as (near, router, far), ExitStack() as stack:
        router.run("tc qdisc add dev wire root tbf rate 20mbit burst 16kb latency 30ms")
        shape = ["--cover", "200mbit", "--cover-up", "100kbit"]
        address = f"{far.address}:4500"
        server = serve(tmp_path, key, 9, *shape, listen=address, prefix=far.prefix)
        stack.enter_context(server)
        client = stack.enter_context(connect(tmp_path, key, address, prefix=near.prefix))
        client.wait(lambda: client.counters()["cells_received"] > 1000, "fill the link")
        port = stack.enter_context(tcp_server(pour, far.address, far.socket()))
        connection = stack.enter_context(near.dial(port, far.address))

        def carried():
            return json.loads(router.run("tc -json -stats qdisc show dev wire"))[0]["bytes"]

        def share():
            """Of bytes, which a stall of the whole machine does not change."""
            before = carried()
            read_exactly(connection, SAMPLE)
            return SAMPLE / (carried() - before)

        # TCP starts against a full queue, and may need a while to win its share.
        assert any(share() >= 1 / 3 for _ in range(5))
        counters = server.counters()
        assert counters["congestion_events"] > 0
        assert counters["retransmissions"] < counters["cells_sent"] / 4
