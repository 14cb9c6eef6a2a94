"""The last release's client and server each work with this checkout's, on a path that loses."""

import os

import pytest

from pacer.lab import servers
from pacer.lab.path import emulated_path
from pacer.lab.release import release_prefix
from pacer.lab.traffic import COVER, QUICK_SCHEDULE, assert_echoes
from pacer.lab.tunnel import Tunnel


def runs_the_release(end):
    return "/release-" in os.readlink(f"/proc/{end.daemons()['hypaced']}/exe")


@pytest.mark.parametrize("shape", ["cover", "exchanges"])
@pytest.mark.parametrize("old", ["client", "server"])
def test_streams_pass_between_old_and_new(tmp_path, old, shape):
    prefixes = [release_prefix() if end == old else () for end in ("client", "server")]
    flags, schedule = (COVER, None) if shape == "cover" else ((), QUICK_SCHEDULE)
    with (
        emulated_path(rtt=0.01, loss=0.01) as path,
        servers.tcp_server(servers.echo, listener=path.server.socket()) as echo,
        Tunnel(
            tmp_path,
            echo,
            *flags,
            schedule=schedule,
            between=(path.client, path.server),
            prefixes=prefixes,
        ) as tunnel,
    ):
        assert runs_the_release(tunnel.client) == (old == "client")
        assert runs_the_release(tunnel.server) == (old == "server")
        for _ in range(2):
            with path.client.dial(tunnel.port) as connection:
                for size in (1, 3000, 400_000):
                    assert_echoes(connection, size)
                connection.shutdown(1)
                assert connection.recv(1) == b""
        assert path.up.lost and path.down.lost
        for end in (tunnel.client, tunnel.server):
            assert not end.counters()["tunnels_lost"]
