"""A tunnel whose schedule asks for ten times what a link can carry.

The simulator tests how it yields, and `make bench-path` how it shares a link with TCP.
"""

import json
from contextlib import ExitStack

from pacer.lab.namespaces import routed_namespaces
from pacer.lab.tunnel import connect, make_key, serve


def test_the_tunnel_backs_off(tmp_path):
    key = make_key(tmp_path / "client.key")
    with routed_namespaces() as (near, router, far), ExitStack() as stack:
        router.run("tc qdisc add dev wire root tbf rate 20mbit burst 16kb latency 30ms")
        shape = ["--cover", "200mbit", "--cover-up", "100kbit"]
        address = f"{far.address}:4500"
        server = serve(tmp_path, key, 9, *shape, listen=address, prefix=far.prefix)
        stack.enter_context(server)
        client = stack.enter_context(connect(tmp_path, key, address, prefix=near.prefix))
        client.wait(lambda: client.counters()["cells_received"] > 5000, "fill the link")
        queue = json.loads(router.run("tc -json -stats qdisc show dev wire"))[0]
        assert queue["overlimits"] > 0
        assert queue["drops"] < server.counters()["cells_sent"] / 4
