import pytest

from pacer.lab import servers
from pacer.lab.tunnel import Identities


@pytest.fixture(scope="session")
def echo():
    with servers.tcp_server(servers.echo) as port:
        yield port


@pytest.fixture
def ids(tmp_path):
    return Identities(tmp_path)
