import pytest

from pacer.lab import servers


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    with servers.nginx(tmp_path_factory.mktemp("nginx")) as running:
        yield running


@pytest.fixture(scope="session")
def echo():
    with servers.tcp_server(servers.echo) as port:
        yield port
