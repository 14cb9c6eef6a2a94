"""The nginx and Apache modules, in Debian's servers."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

from pacer.abi import SIZE_MAX, size_class
from pacer.lab import servers, sites
from pacer.lab.tunnel import Tunnel

ODD_NAMES = [
    *("a b", 'q"uote', "it's", "semi;colon", "$uri", "${HOME}", "é日本", "back\\slash", "100%"),
    *("%41", "#hash", "{brace}", "~tilde", "default", "Case", "case", "new\nline", " edge "),
    *("x\n1 /planted", "sub/index.html", "l" * 255, os.fsdecode(b"\xff")),
]


@pytest.fixture(params=["nginx", "apache"])
def server(request):
    return getattr(sites, request.param)


@pytest.fixture
def site(tmp_path, command):
    """Each name is alone in its class, so a lookup that goes astray shows."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        root.chmod(0o755)
        for size, name in enumerate([*ODD_NAMES, "largest"], 1):
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_bytes(bytes(size))
        command("cluster", root, "--min-size", 1, "-o", tmp_path / "odd; $classes")
        yield root, tmp_path / "odd; $classes"


def indicated(web, target, headers=""):
    """Send one request, and return the class that the server logs for it."""
    seen = len(web.access.read_text().splitlines())
    with servers.dial(web.http) as connection:
        connection.sendall(f"GET {target} HTTP/1.0\r\n{headers}\r\n".encode())
        servers.read_all(connection)
    for _ in range(3000):
        if lines := web.access.read_text().splitlines()[seen:]:
            return int(lines[0])
        time.sleep(0.01)
    raise AssertionError("the request was not logged")


def test_odd_names_stay_text_and_all_else_gets_the_largest_class(server, site, tmp_path):
    classes = sites.classes_in(site[1])
    with server(tmp_path / "web", *site) as web:
        for name, class_id in classes.items():
            assert indicated(web, "/" + quote(os.fsencode(name))) == class_id, name
        for target in ("/sub/", "/sub/index.html?x=1", "//sub/../sub/%69ndex.html"):
            assert indicated(web, target) == classes["sub/index.html"], target
        for target in ("/planted", "/CASE", "/A", "/", "/%zz", "/../x"):
            assert indicated(web, target) == classes["largest"], target
        assert web.log.read_text().count("came through no tunnel") in range(1, 6)


def test_a_location_can_name_its_class(server, site, tmp_path):
    extra = {
        sites.nginx: "location /api { pacer_class 77; }",
        sites.apache: "<Location /api>\nPacerClass 77\n</Location>",
    }
    with server(tmp_path / "web", *site, extra[server]) as web:
        assert indicated(web, "/api/x") == 77


def upstream(connection):
    """Answers /HEADER with that header, and a body in two pieces."""
    header = unquote(connection.recv(4096).split()[1].decode().rpartition("/")[2])
    connection.sendall(f"HTTP/1.0 200 OK\r\n{header}\r\n\r\n".encode() + bytes(20_000))
    time.sleep(0.02)
    connection.sendall(bytes(20_000))


def test_a_reply_names_its_class_or_gives_its_size(server, site, tmp_path):
    with servers.tcp_server(upstream) as port:
        extra = {
            sites.nginx: f"""pacer_from_reply on;
                location /up/ {{ proxy_pass http://127.0.0.1:{port}; }}
                location /set/ {{ proxy_pass http://127.0.0.1:{port}; pacer_class 5; }}""",
            sites.apache: f"""PacerFromReply On
                LoadModule proxy_module /usr/lib/apache2/modules/mod_proxy.so
                LoadModule proxy_http_module /usr/lib/apache2/modules/mod_proxy_http.so
                ProxyPassMatch ^/(up|set)/ http://127.0.0.1:{port}
                <Location /set/>\nPacerClass 5\n</Location>""",
        }
        with server(tmp_path / "web", site[0], None, extra[server]) as web:
            for target, expected in {
                "/up/pacer-class:7": 7,
                "/up/Content-Length:40000": size_class(40_000),
                "/up/Pacer-Class:4294967296": size_class(SIZE_MAX),
                "/up/Other:1": size_class(SIZE_MAX),
                "/set/Content-Length:40000": 5,
                "/set/Pacer-Class:7": 7,
                "/case": size_class((site[0] / "case").stat().st_size),
            }.items():
                assert indicated(web, target, "Pacer-Class: 1\r\n") == expected, target
            assert size_class(0) < indicated(web, "/missing") < size_class(1000)
            with servers.dial(web.http) as connection:
                connection.sendall(b"GET /up/Pacer-Class:7 HTTP/1.0\r\n\r\n")
                assert b"pacer" not in servers.read_all(connection).lower()
            assert web.log.read_text().count("not a class number") == 1


def test_hits_of_apaches_quick_cache_get_their_class(site, tmp_path):
    root, classes = site[0], sites.classes_in(site[1])
    (root / "cache").mkdir()
    (root / "cache").chmod(0o777)
    modules = (
        f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so"
        for name in ("cache", "cache_disk", "headers")
    )
    extra = (
        "\n".join(modules)
        + f"""
        CacheQuickHandler on
        CacheRoot {root}/cache
        CacheEnable disk /
        Header set Cache-Control max-age=600
        <Location /case>\nPacerClass 77\n</Location>
        <Files Case>\nPacerClass 78\n</Files>
        CustomLog "{tmp_path}/cache.log" %{{cache-hit}}e
    """
    )
    expected = {"/a%20b": classes["a b"], "/case": 77, "/Case": 78}
    with sites.apache(tmp_path / "web", *site, extra) as web:
        for headers in "", "", "If-None-Match: *\r\n":
            assert {target: indicated(web, target, headers) for target in expected} == expected
    assert (tmp_path / "cache.log").read_text().splitlines()[3:6] == ["cache hit"] * 3


@pytest.mark.parametrize(
    ("line", "message"), [("7 no-slash", ':26: expected "CLASS /path"'), ("1 /case", "two classes")]
)
def test_a_bad_map_stops_the_server(server, site, tmp_path, line, message):
    with (site[1] / "classes.map").open("a") as file:
        file.write(f"\r\n{line}\r\n")
    with pytest.raises(AssertionError, match="has exited"), server(tmp_path / "web", *site):
        pass
    log = tmp_path / "web/error.log"
    assert message in log.read_text()


def test_http2_draws_a_warning_under_exchanges_only(server, site, tmp_path):
    with server(tmp_path / "web", *site) as web:
        for shape, warned in ((["--cover", "5mbit"], False), (["--learn"], True)):
            with Tunnel(tmp_path, web.h2, *shape) as tunnel:
                url = f"https://localhost:{tunnel.port}/case"
                curl = ["curl", "-sSf", "--noproxy", "*", "--http2", "--cacert", web.cert, url]
                assert subprocess.check_output(curl) == (site[0] / "case").read_bytes()
            assert ("HTTP/2 under exchanges" in web.log.read_text()) == warned
