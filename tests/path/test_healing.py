"""A tunnel on a path that breaks in part: it finds a way round, or says what is wrong."""

from contextlib import ExitStack, contextmanager

import pytest

from pacer.lab.path import emulated_path
from pacer.lab.servers import echo, read_exactly, tcp_server
from pacer.lab.tunnel import connect, make_key, pacer, serve


@contextmanager
def tunnel_over(path, folder, *shape):
    key, far = make_key(folder / "client.key"), path.server
    address = f"{far.address}:4500"
    with ExitStack() as stack:
        port = stack.enter_context(tcp_server(echo, "127.0.0.1", far.socket()))
        server = serve(folder, key, port, *shape, listen=address, prefix=far.prefix)
        stack.enter_context(server)
        client = stack.enter_context(connect(folder, key, address, prefix=path.client.prefix))
        client.wait_until_up()
        yield client, server


def tunnel_of(end):
    return end.status()["tunnels"][0]


def test_a_client_whose_flow_is_blackholed_tries_a_new_port(tmp_path):
    with (
        emulated_path(rtt=0.02) as path,
        tunnel_over(path, tmp_path, "--cover", "2mbit") as (client, server),
        path.client.dial(client.port) as connection,
    ):
        connection.sendall(b"before")
        assert read_exactly(connection, 6) == b"before"
        old = tunnel_of(server)["peer"]
        path.set(blocked_port=int(old.rpartition(":")[2]))
        connection.settimeout(28)
        connection.sendall(b"after")
        assert read_exactly(connection, 5) == b"after"
        assert tunnel_of(server)["peer"] != old
        assert server.counters()["handshakes"] == 1


@pytest.mark.parametrize("direction", ["up", "down"])
def test_status_names_the_mtu_when_large_packets_are_dropped_one_way(tmp_path, direction):
    with emulated_path(rtt=0.02) as path, tunnel_over(path, tmp_path, "--cover", "2mbit") as ends:
        getattr(path, direction).max_size = 1300
        for end in ends:
            end.wait(lambda end=end: tunnel_of(end)["troubles"], "notice")
            assert tunnel_of(end)["state"] == "silent"
            assert "MTU" in pacer("status", end.pid).stdout
        assert pacer("status", ends[0].pid).returncode == 1


def test_both_ends_say_when_the_path_cannot_carry_the_cover(tmp_path):
    with (
        emulated_path(rtt=0.02, rate=4e6) as path,
        tunnel_over(path, tmp_path, "--cover", "20mbit", "--cover-up", "500kbit") as ends,
    ):
        for end, trouble in zip(ends, ["slow_in", "slow_out"], strict=True):
            end.wait(lambda e=end, t=trouble: t in tunnel_of(e)["troubles"], "notice")
            assert "can't carry" in pacer("status", end.pid).stdout
