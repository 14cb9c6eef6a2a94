"""Tunnels with identities, made with the commands that a user would run."""

import pytest

from pacer.abi import handshake
from pacer.lab.servers import dial
from pacer.lab.traffic import assert_echoes
from pacer.lab.tunnel import Tunnel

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
