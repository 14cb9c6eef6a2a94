from types import SimpleNamespace

import pytest

from pacer.lab import client, servers, tunnel


@pytest.fixture(scope="session")
def echo():
    with servers.tcp_server(servers.echo) as port:
        yield port


@pytest.fixture(scope="session")
def site(tmp_path_factory, echo):
    """A server on loopback, in bursts of cover, and alice's invitation to it."""
    folder = tmp_path_factory.mktemp("site")
    [closed] = servers.free_ports(1)
    with servers.nginx(folder / "web") as web:
        config = client.write_server(
            folder,
            f"""
            [shape.bursts]
            cover = "20mbit"
            burst = "400ms"
            [service]
            0 = {{ to = "127.0.0.1:{web.h2}", names = ["docs.test"] }}
            1 = {{ to = "127.0.0.1:{web.http}", names = ["plain.test:80"] }}
            2 = {{ to = "127.0.0.1:{echo}", names = ["echo.test:7", "*.wild.test"] }}
            3 = {{ to = "127.0.0.1:{closed}", names = ["closed.test"] }}
            """,
        )
        invitation = client.invite(config, "alice")
        with tunnel.up(config) as server:
            yield SimpleNamespace(web=web, config=config, server=server, invitation=invitation)
