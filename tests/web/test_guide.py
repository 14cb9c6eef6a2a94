"""Follows Documentation/dynamic-sites.md. Its commands are read from the page."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from pacer.config import schedule
from pacer.lab import servers, wiki
from pacer.lab.checkout import REPOSITORY
from pacer.lab.postgres import postgres
from pacer.lab.tunnel import CALM, Tunnel, pacer
from pacer.profpace import visits

GUIDE = (REPOSITORY / "Documentation/dynamic-sites.md").read_text()
EXAMPLE = REPOSITORY / "examples/clinic"
# Shorter than the stock run, and forgiving of a busy machine.
BRIEF = (
    "--seconds 1 --connections 8 --miss-rate 4% --slack 25ms --epoch 5ms --repeat 20 --alpha 1e-4"
)


@pytest.fixture
def clinic(monkeypatch):
    """Yields the guide's commands that start with a word, for a running copy of its site."""
    [port] = servers.free_ports(1)

    def commands(start):
        lines = GUIDE.replace(":8000", f":{port}").splitlines()
        return [line.removesuffix("&") for line in lines if line.startswith(start)]

    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    with postgres() as url:
        monkeypatch.setenv("DATABASE_URL", url)
        subprocess.run(shlex.split(*commands("flask ")), cwd=EXAMPLE, check=True)
        words = [*shlex.split(*commands("gunicorn ")), "--chdir", EXAMPLE]
        with servers.program(words, port):
            yield commands, port


@pytest.mark.skipif(os.geteuid(), reason="the audit captures packets")
def test_from_nothing_to_verified(clinic, tmp_path):
    commands, port = clinic
    subprocess.run(["bash", "-ec", "\n".join(commands("printf "))], cwd=tmp_path, check=True)
    words = [*shlex.split(*commands("pacer tune ")), *BRIEF.split(), "--json"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert result["audit"]["verdict"] == "no-leak-found", result["audit"]["reasons"]
    # How often replies are late is up to the machine, and for the benchmark to say.
    assert done.returncode == (not result["miss_rate_kept"])
    assert not any(step["overflows"] or step["outcome"]["errors"] for step in result["shaped"])
    site = schedule.load(tmp_path / "site.toml")
    assert site.load.interval_ns and len(site.size_limits()) > 3

    # A search that finds more than any that was seen still fits its class.
    [serve] = map(shlex.split, commands("pacer serve "))
    with Tunnel(
        tmp_path, port, serve[-2], tmp_path / serve[-1], *CALM, client_flags=CALM
    ) as tunnel:
        url = f"http://127.0.0.1:{tunnel.port}/search?q=Visit+1"
        with build_opener(ProxyHandler({})).open(url, timeout=60) as reply:
            assert len(reply.read()) > 2 * site.size_limits()[-2]
        count = tunnel.server.counters()
    assert count["indicators"] + count["late_indicators"] == 1
    assert count["overflows"] == count["unknown_classes"] == 0


def test_a_url_that_fails_is_named_and_nothing_is_written(tmp_path):
    def not_found(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 404 Not Found\r\n\r\n")

    (tmp_path / "urls.txt").write_text("http://site.test/gone\n")
    with servers.tcp_server(not_found) as port:
        done = pacer("tune", "urls.txt", "--to", f"127.0.0.1:{port}", "-o", "out", cwd=tmp_path)
    assert done.returncode == 2 and "/gone: the server answered 404" in done.stderr
    assert not (tmp_path / "out").exists()


def test_an_access_log_gives_only_what_is_safe_to_repeat(tmp_path):
    requests = ['"GET /a?q=1 HTTP/1.1" 200', '"POST /pay HTTP/1.1" 200', '"GET /b HTTP/1.1" 404']
    (tmp_path / "access.log").write_text("".join(f"::1 - - [x] {r} 5\r\n" for r in requests * 2))
    assert visits.targets(tmp_path / "access.log") == ["/a?q=1"] * 2


def test_the_benchmark_runs_the_guides_php():
    assert wiki.MEASURE in GUIDE
