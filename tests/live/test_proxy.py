"""The HTTP CONNECT and SOCKS5 listener, which reaches only what its server publishes."""

import socket
from contextlib import contextmanager

import pytest

from pacer.lab.servers import HOST_NAME, dial, read_all, read_exactly, tcp_server
from pacer.lab.traffic import COVER, assert_echoes, curl
from pacer.lab.tunnel import Tunnel, connect, make_key, pacer, port_of, up

PROXY = ["--proxy", "127.0.0.1:0"]


def proxy_port(client):
    return port_of(client.status()["tunnels"][0]["proxy"])


@pytest.fixture(scope="module")
def tunnel(tmp_path_factory, web, echo):
    names = "--publish", HOST_NAME, "--publish", f"Echo.Test:7=127.0.0.1:{echo}"
    folder = tmp_path_factory.mktemp("proxy")
    with Tunnel(folder, web.https, *COVER, *names, client_flags=PROXY) as running:
        yield running


@contextmanager
def asking(client, name, early=b""):
    """Yields the connection and the status code."""
    with dial(proxy_port(client)) as connection:
        connection.sendall(b"CONNECT %s HTTP/1.1\r\n\r\n%s" % (name, early))
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += read_exactly(connection, 1)
        yield connection, int(head.split()[1])


@pytest.mark.parametrize("scheme", ["http", "socks5h"])
def test_a_site_keeps_its_name_and_certificate(tunnel, web, scheme):
    proxy = f"{scheme}://127.0.0.1:{proxy_port(tunnel.client)}"
    done = curl("--proxy", proxy, "--cacert", web.cert, f"https://{HOST_NAME}/library/os.html")
    assert done.stdout == (web.root / "library/os.html").read_bytes()


def test_early_bytes_and_half_close(tunnel):
    with asking(tunnel.client, b"ECHO.test.:7", early=b"early") as (connection, code):
        connection.shutdown(socket.SHUT_WR)
        assert (code, read_all(connection)) == (200, b"early")


def test_other_names_go_nowhere(tunnel):
    reached = []
    with tcp_server(reached.append) as port:
        tunnel.client.wait(lambda: tunnel.client.status()["tunnels"][0]["names"], "get names")
        before = tunnel.client.counters()["connections_accepted"]
        for name in (b"other.test:443", b"echo.test:8", b"127.0.0.1:%d" % port):
            with asking(tunnel.client, name) as (_, code):
                assert code == 403
        with dial(proxy_port(tunnel.client)) as connection:
            connection.sendall(b"\5\1\0" + b"\5\1\0\1\x7f\0\0\1" + port.to_bytes(2))
            assert read_all(connection)[:4] == b"\5\0\5\2"
    assert not reached and tunnel.client.counters()["connections_accepted"] == before


@pytest.mark.parametrize(
    ("request_", "answer"),
    [
        (b"GET http://docs.test/ HTTP/1.1\r\n\r\n", b"HTTP/1.1 405"),
        (b"CONNECT \xff\xfe HTTP/1.1\r\n\r\n", b"HTTP/1.1 400"),
        (b"\r\n\r\n", b"HTTP/1.1 400"),
        (b"x" * 16385, b"HTTP/1.1 400"),
        (b"\5\1\2", b"\5\xff"),  # wants a password
        (b"\5\1\0\5\3\0\1\0\0\0\0\0\0", b"\5\0\5\7"),  # wants UDP
        (b"\5\1\0\5\1\0\3\0\0\7", b"\5\0\5\1"),  # an empty name
    ],
    ids=range(7),
)
def test_what_it_cannot_do_gets_an_answer(tunnel, request_, answer):
    with dial(proxy_port(tunnel.client)) as connection:
        connection.sendall(request_)
        assert read_all(connection).startswith(answer)
    assert "Traceback" not in tunnel.client.log()


def test_names_follow_a_reload_and_a_restart(tmp_path, echo):
    key, config = make_key(tmp_path / "ann.key"), tmp_path / "pacer.toml"

    def write(port, services):
        config.write_text(f"""
            listen = "127.0.0.1:{port}"
            engine.priority = 0
            shape.slow.cover = "2mbit"
            service.1 = {{ to = "127.0.0.1:{echo}", names = "one.test" }}
            service.2 = {{ to = "127.0.0.1:{echo}", names = "two.test" }}
            client.ann = {{ key = "ann.key", services = {services} }}
        """)

    def wait_for_names(*names):
        client.wait(lambda: client.status()["tunnels"][0]["names"] == list(names), "get names")

    write(0, [1])
    with up(config) as server, connect(tmp_path, key, port := server.port, *PROXY) as client:
        wait_for_names("one.test:443")
        write(0, [1, 2])
        assert pacer("reload").returncode == 0
        wait_for_names("one.test:443", "two.test:443")
        with asking(client, b"two.test:443") as (cut, _):
            assert_echoes(cut)
            server.stop()
            write(port, [2])
            with up(config):
                with pytest.raises(ConnectionResetError):
                    read_all(cut)
                wait_for_names("two.test:443")
                with asking(client, b"two.test:443") as (connection, _):
                    assert_echoes(connection)
        assert client.stop() == 0
        assert "Traceback" not in client.log()
