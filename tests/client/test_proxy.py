"""The Linux client on loopback, as curl and a reader meet it."""

import random
import subprocess
import threading
import time

import pytest

from pacer.base.errors import PacerError
from pacer.lab import client, servers, tunnel
from pacer.lab.client import Client

PAGE = "library/os.html"


@pytest.fixture(scope="module")
def reader(site, tmp_path_factory):
    with Client(tmp_path_factory.mktemp("reader") / "kept", "run", site.invitation) as running:
        yield running


def echoed(connection, data):
    writer = threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(1)))
    writer.start()
    back = servers.read_all(connection)
    writer.join()
    return back


@pytest.mark.parametrize(
    ("proxy", "origin"),
    [
        ("http", "https://docs.test"),
        ("socks5h", "https://DOCS.test"),
        ("socks5h", "http://plain.test"),
        ("http", "http://docs.test"),
    ],
)
def test_curl_fetches_a_page(proxy, origin, site, reader):
    words = f"curl -sSfL --noproxy none -x {proxy}://127.0.0.1:{reader.port} {origin}/{PAGE}"
    page = subprocess.check_output([*words.split(), "--cacert", site.web.cert])
    assert page == (site.web.root / PAGE).read_bytes()


def test_streams_arrive_whole_and_end_as_they_ended(reader):
    data = random.Random(1).randbytes(2_000_000)
    with reader.connect("echo.test:7") as connection:
        assert echoed(connection, data) == data
    with reader.dial() as connection:
        answer = echoed(connection, b"CONNECT a.wild.test:443 HTTP/1.0\n\nearly\0bytes")
        assert answer.endswith(b"established\r\n\r\nearly\0bytes")
    with reader.connect("closed.test:443") as connection, pytest.raises(ConnectionResetError):
        connection.recv(1)


@pytest.mark.parametrize(
    ("request_bytes", "answer"),
    [
        (b"CONNECT other.test:443 HTTP/1.1\r\n\r\n", b"HTTP/1.1 403"),
        (b"CONNECT docs.test:444 HTTP/1.1\r\n\r\n", b"HTTP/1.1 403"),
        (b"CONNECT a.b.wild.test:443 HTTP/1.1\r\n\r\n", b"HTTP/1.1 403"),
        (b"GET http://other.test/ HTTP/1.1\r\n\r\n", b"HTTP/1.1 403"),
        (b"GET /status.json HTTP/1.1\r\nHost: other.test\r\n\r\n", b"HTTP/1.1 404"),
        (b"CONNECT [::1 HTTP/1.1\r\n\r\n", b"HTTP/1.1 400"),
        (b"\x16\x03\x01\x00", b"HTTP/1.1 400"),
        (b"\n\n", b"HTTP/1.1 400"),
        (b"x" * 16384, b"HTTP/1.1 400"),
        (b"\x05\x01\x02", b"\x05\xff"),
        (b"\x05\x01\x00\x05\x01\x00\x03\x0aother.test\x01\xbb", b"\x05\x00\x05\x02"),
        (b"\x05\x01\x00\x05\x03\x00\x03\x09docs.test\x01\xbb", b"\x05\x00\x05\x07"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_all_else_is_refused(request_bytes, answer, reader):
    assert reader.ask(request_bytes).startswith(answer)


def test_status_says_what_was_used(reader):
    def status(port):
        words = [*client.NATIVE, "status", "--port", str(port)]
        return subprocess.run(words, capture_output=True, text=True)

    reader.connect("echo.test:7").close()
    now = reader.wait_for("up")
    assert now["via"] == "udp"
    assert now["bytes_today"] > 0
    shown = status(reader.port)
    assert shown.returncode == 0
    assert shown.stdout.startswith("Connected.\nUsed today: ")
    assert " of 500.0 MB." in shown.stdout
    assert "href='https://docs.test/'" in reader.page("/")
    assert status(*servers.free_ports(1)).returncode == 1


def test_idle_costs_nothing_and_a_visit_wakes_it(site, tmp_path):
    with Client(tmp_path / "kept", "run", site.invitation, "--idle", "1s") as reader:
        reader.wait_for_log("Connected.\nReady")
        time.sleep(1)
        before = reader.status()
        time.sleep(0.3)
        cpu = reader.cpu_seconds()
        time.sleep(1)
        assert reader.cpu_seconds() - cpu < 0.001
        assert reader.status() == before
        with reader.connect("echo.test:7") as connection:
            assert echoed(connection, b"again") == b"again"


def test_the_cap_stops_it_until_it_is_raised(site, tmp_path):
    with Client(tmp_path / "kept", "run", site.invitation, "--daily-cap", "1MB") as reader:
        with reader.connect("plain.test:80") as connection:
            connection.sendall(b"GET /searchindex.js HTTP/1.0\r\n\r\n")
            with pytest.raises(ConnectionResetError):
                servers.read_all(connection)
        assert reader.wait_for("capped")["bytes_today"] >= 1_000_000
    with Client(tmp_path / "kept", "run") as reader:
        with pytest.raises(PacerError, match=r"(?s)503.*daily cap; wait until tomorrow"):
            reader.connect("docs.test:443")
        assert reader.status()["bytes_sent"] == 0
    with Client(tmp_path / "kept", "run", "--daily-cap", "1GB") as reader:
        assert reader.wait_for("up")["bytes_today"] > 1_000_000
    (tmp_path / "kept/usage").write_text("pacer-usage-1 day=20200101 bytes=9000000 cap=1000000\n")
    with Client(tmp_path / "kept", "run") as reader:
        assert reader.wait_for("up")["daily_cap"] == 1_000_000


def test_it_will_not_go_unshaped(tmp_path, echo):
    service = f'[service.0]\nto = "127.0.0.1:{echo}"\nnames = ["echo.test:7"]'
    config = client.write_server(tmp_path, f"[shape.none]\nlearn = true\n{service}")
    invitation = client.invite(config, "alice")
    with tunnel.up(config) as server, Client(tmp_path / "kept", "run", invitation) as reader:
        with pytest.raises(PacerError, match="learn mode, which hides nothing"):
            reader.connect("echo.test:7")
        assert server.counters()["connections_made"] == 0


def test_it_makes_visits_and_rests_after_them(tmp_path, echo):
    (tmp_path / "visits.toml").write_text("[visits]")
    body = f"""
        [shape.pages]
        visits = "visits.toml"
        [service.0]
        to = "127.0.0.1:{echo}"
        names = ["echo.test:7"]
    """
    config = client.write_server(tmp_path, body)
    words = ["run", client.invite(config, "alice"), "--idle", "2s"]
    with tunnel.up(config) as server, Client(tmp_path / "kept", *words) as reader:
        with reader.connect("echo.test:7") as connection:
            assert echoed(connection, page := random.Random(0).randbytes(50_000)) == page
        assert server.counters()["visits"]
        assert reader.wait_for("idle")["departures"]["added_rounds"]
