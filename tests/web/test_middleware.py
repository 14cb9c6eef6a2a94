"""The WSGI and ASGI middleware under real servers, and GPace's rounding of sizes."""

import errno
import http.client
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pacer import abi, web
from pacer.abi import eventlog
from pacer.lab import servers
from pacer.lab.checkout import REPOSITORY
from pacer.lab.tunnel import CALM, Tunnel
from web import apps

HERE = Path(__file__).parent
SERVERS = {
    "gunicorn": ["--threads=2", "--keep-alive=600", "--chdir", HERE, "apps:wsgi", "-b127.0.0.1:{}"],
    "uvicorn": ["--lifespan=off", "--timeout-keep-alive=600", "--app-dir", HERE, "apps:asgi"]
    + ["--port={}"],
}
SITE = """
[default]
decide = "30ms"
delay = "32ms"
[class.7]
cells = 30
[size.1000]
[size.20000]
"""
# Each path, and the class that it asks for.
ASKED = {
    "/999/gathered": abi.size_class(999),
    "/1000/length": abi.size_class(1000),
    "/1001/written": abi.size_class(1001),
    "/30000/named": 7,
    "/50000/gathered": abi.size_class(50000),
}


@pytest.mark.parametrize("server", SERVERS)
def test_each_reply_is_indicated(server, tmp_path):
    [port], log = servers.free_ports(1), tmp_path / "events.log"
    words = [sys.executable, "-m", server, *(str(word).format(port) for word in SERVERS[server])]
    with (
        servers.program(words, port),
        Tunnel(tmp_path, port, *CALM, "--log", log, schedule=SITE, client_flags=CALM) as tunnel,
        closing(http.client.HTTPConnection("127.0.0.1", tunnel.port, timeout=60)) as client,
    ):
        for path in ASKED:
            client.request("GET", path)
            reply = client.getresponse()
            assert reply.read() == b"".join(apps.reply_to(path)[1])
            assert not reply.getheader("Pacer-Class")
        assert not tunnel.server.counters()["unknown_classes"]
    logged = [each.value for each in eventlog.read(log) if each.kind == eventlog.Kind.INDICATE]
    assert logged == list(ASKED.values())


def test_the_engine_is_told_a_class_and_never_a_size(tmp_path):
    core, program = REPOSITORY / "gpace/core", tmp_path / "rounding"
    sources = [HERE / "rounding.c", *core.glob("*.c")]
    subprocess.run(
        ["cc", f"-I{core}", f"-I{REPOSITORY}/include", "-o", program, *sources], check=True
    )

    def told(*numbers):
        return tuple(map(int, subprocess.check_output([program, *map(str, numbers)]).split()))

    small, large = abi.size_class(1000), abi.size_class(20_000)
    classes = 7, small, large, 2**32 - 1
    for size, expected in {0: small, 1000: small, 1001: large, 10**12: large}.items():
        assert told(abi.size_class(size), *classes) == (0, expected)
    assert told(7, *classes) == (0, 7)
    assert told(8, *classes) == (-errno.ENOENT, 8)
    assert told(abi.size_class(1234), 7, 2**32 - 1) == (-errno.ENOENT, abi.size_class(0))


def call(app, path="/5/gathered"):
    heads = []
    body = app({"PATH_INFO": path}, lambda *head: heads.append(head) or print)
    return b"".join(body), heads, body


def test_behind_a_proxy_the_class_goes_in_a_header():
    body, heads, _ = call(web.WSGI(apps.bare_wsgi, proxy=True))
    assert (body, heads) == (b"abbbb", [("200 OK", [("pacer-class", "4000000005")])])


def test_a_request_that_came_through_no_tunnel_is_served_and_logged_once(caplog):
    assert [call(apps.wsgi)[0] for _ in range(2)] == [b"abbbb"] * 2
    assert caplog.text.count("came through no tunnel") == 1


def test_an_error_replaces_what_was_gathered_and_the_body_is_closed():
    class Body(list):
        def close(self):
            closed.append(True)

    def app(environ, start_response):
        start_response("200 OK", [])(b"secret")
        start_response("500 Oops", [], (OSError, OSError(), None))
        return Body([b"no"])

    closed = []
    text, heads, body = call(web.WSGI(app, proxy=True))
    body.close()
    assert (text, heads, closed) == (b"no", [("500 Oops", [("pacer-class", "4000000002")])], [True])
