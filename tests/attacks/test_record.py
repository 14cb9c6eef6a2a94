"""`pacer record` and `pacer verify`, against a web server on loopback."""

import gzip
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pacer.abi import counters
from pacer.attacks import formats
from pacer.attacks.recording import urls
from pacer.base.errors import InputError
from pacer.lab.tunnel import Tunnel
from support.traces import run

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="capturing needs root")


@pytest.fixture
def site():
    """Answers /N with N bytes, and /N?gzip with those compressed if it may. /fails works twice."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            name, _, coding = self.path[1:].partition("?")
            body = bytes(int(name) if name.isdecimal() else 0)
            if coding and coding in self.headers["Accept-Encoding"]:
                body = gzip.compress(body)
            self.send_response(404 if asked.count("/fails") > 2 else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_list_as_people_write_it(tmp_path):
    path = tmp_path / "urls.txt"
    path.write_bytes(
        b"\xef\xbb\xbfLabel;URL\r\n\r\n# a note\r\n"
        b'"My page";"HTTP://a.test/x?next=http://b"\r\n'
        b"https://a.test:8443/caf\xc3\xa9#top\r\n"
        b"film http://a.test/1 http://a.test/2  # two segments\r\nfilm,http://a.test/3,\r\n"
    )
    found = {
        label: [[(url.port, url.target) for url in visit] for visit in visits]
        for label, visits in urls.read(path).items()
    }
    assert found == {
        "My page": [[(80, "/x?next=http://b")]],
        "a.test_8443_café_top": [[(8443, "/caf%C3%A9")]],
        "film": [[(80, "/1"), (80, "/2")], [(80, "/3")]],
    }


@pytest.mark.parametrize(
    "line", ["a.test/page", "http://a.test:x/", "http://u:p@a.test/", "a,http://a.test/,note"]
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "urls.txt").write_text(f"\n{line}\nhttp://a.test/\n")
    with pytest.raises(InputError, match="urls.txt:2: "):
        urls.read(tmp_path / "urls.txt")


@needs_root
@pytest.mark.parametrize("client", ["built-in", "curl"])
def test_visits_are_interleaved_and_labelled(tmp_path, capsys, site, client):
    host, extra = "pages.test", ["--connect-to", site]
    if client == "curl":
        host, extra = site, ["--command", "curl -fsS --noproxy * {url}"]
    (tmp_path / "urls").write_text(f"../small http://{host}/10000\nlarge http://{host}/90000\n")
    out = tmp_path / "out"
    assert run(capsys, "record", tmp_path / "urls", "-o", out, "--repeat", 3, *extra)[0] == 0
    order = [visit["label"] for visit in json.loads((out / "record.json").read_text())["visits"]]
    assert all(set(order[n : n + 2]) == {"../small", "large"} for n in (0, 2, 4))
    assert order != order[:2] * 3
    dataset = formats.load(out)
    assert dataset.counts.tolist() == [3, 3]
    for label, trace in dataset.items():
        body = 90000 if label == "large" else 10000
        assert body < trace.way(-1).volume < 2 * body


@needs_root
def test_an_error_page_stops_the_recording_and_loses_nothing(tmp_path, capsys, site):
    (tmp_path / "urls").write_text(f"page http://{site}/fails\n")
    status, _, errors = run(capsys, "record", tmp_path / "urls", "-o", tmp_path / "out")
    assert status == 1 and "/fails: the server answered 404" in errors
    assert len(formats.load(tmp_path / "out")) == 1


SCHEDULE = '[default]\ngrid = "20ms"\ndecide = "30ms"\ndelay = "40ms"\ncells = 16\n'


def verify(tmp_path, capsys, sizes, *flags):
    (tmp_path / "urls").write_text("".join(f"http://pages.test/{size}\n" for size in sizes))
    return run(capsys, "verify", tmp_path / "urls", "--json", *flags)


def allowing_all_but(name):
    """A busy machine causes most kinds of departure."""
    return [f"--allow={each.name}" for each in counters.DEPARTURES if each.name != name]


@needs_root
def test_verify_passes_pages_that_fit_their_class(tmp_path, capsys, site):
    with Tunnel(tmp_path, site, schedule=SCHEDULE):
        flags = ["--repeat=16", "--duration=300ms", "--alpha=1e-3", *allowing_all_but(None)]
        status, result, _ = verify(tmp_path, capsys, (100, 18000), *flags, "-o", tmp_path / "out")
    assert (status, result["verdict"]) == (0, "no-leak-found")
    assert result["passed"] and result["server_counters_seen"]
    sizes = {abs(size) for trace in formats.load(tmp_path / "out").traces for size in trace.sizes}
    assert sizes == {1440 + 28, 128 + 28}


@needs_root
def test_verify_fails_on_a_departure_that_the_audit_cannot_see(tmp_path, capsys, site):
    with Tunnel(tmp_path, site, schedule=SCHEDULE):
        flags = ["--repeat=2", *allowing_all_but("overflows")]
        status, result, _ = verify(tmp_path, capsys, (100, 60000), *flags)
    assert (status, result["verdict"], result["passed"]) == (1, "inconclusive", False)
    assert result["departures"]["server"]["overflows"] > 0


@needs_root
@pytest.mark.parametrize("flags", [[], ["--accept-encoding=identity"]], ids=["stock", "plain"])
def test_verify_asks_for_compression_as_browsers_do(tmp_path, capsys, site, flags):
    with Tunnel(tmp_path, site, schedule=SCHEDULE.replace("40ms", "200ms")) as tunnel:
        verify(tmp_path, capsys, ("50000?gzip", "60000?gzip"), "--repeat=1", *flags)
        assert (tunnel.server.counters()["bytes_sent"] > 200_000) == bool(flags)


@needs_root
def test_verify_refuses_fetches_that_miss_the_tunnel(tmp_path, capsys, site):
    status, _, errors = verify(tmp_path, capsys, (1, 2))
    assert status == 1 and "no tunnel" in errors
    with Tunnel(tmp_path, site, "--cover", "1mbit"):
        status, _, errors = verify(
            tmp_path, capsys, (9000, 9001), "--repeat=1", "--connect-to", site
        )
    assert status == 1 and "did not go through the tunnel" in errors
