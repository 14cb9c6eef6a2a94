"""Each system's build, across an emulated path of 60 ms, with and without UDP."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from pacer.lab import client, servers, tunnel
from pacer.lab.client import BUILT, Client
from pacer.lab.path import emulated_path

UDP, TCP = 4500, 443
PAGE = "library/json.html"


@pytest.fixture(scope="module")
def far(tmp_path_factory):
    folder = tmp_path_factory.mktemp("far")
    with (
        emulated_path(0.060, rate=100e6) as path,
        servers.nginx(folder / "web", namespace=path.server) as web,
    ):
        body = f"""
            [shape.bursts]
            cover = "8mbit"
            cover_up = "1mbit"
            burst = "1s"
            [service.0]
            to = "127.0.0.1:{web.h2}"
            names = ["docs.test"]
            [service.1]
            to = "127.0.0.1:{web.http}"
            names = ["plain.test:80"]
        """
        config = client.write_server(folder, body, path.server.address, (UDP, TCP))
        invitation = client.invite(config, "alice")
        with tunnel.up(config, path.server.prefix) as server:
            yield SimpleNamespace(path=path, web=web, server=server, invitation=invitation)


@pytest.fixture(scope="module")
def wine(far):
    """Its server opens the sockets of Windows programs, so it too runs in the namespace."""
    cache = os.environ.get("PACER_CACHE") or os.path.expanduser("~/.cache/pacer")
    settings = ["env", f"WINEPREFIX={cache}/client/wine", "WINEDEBUG=-all", "DISPLAY="]
    settings += ["WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe="]
    yield [*settings, "wine", BUILT / "pacer-client-windows-x86_64.exe"]
    subprocess.run([*far.path.client.prefix, *settings, "wineserver", "--kill"], timeout=60)


def fetch(far, reader):
    words = f"curl -sSf --noproxy none -x 127.0.0.1:{reader.port} https://docs.test/{PAGE}"
    command = [*far.path.client.prefix, *words.split(), "--cacert", far.web.cert]
    assert subprocess.check_output(command) == (far.web.root / PAGE).read_bytes()


def visit(far, folder, program, via):
    far.path.set(blocked_port=UDP if via == "tcp" else 0)
    # A slow machine may miss the first hellos, and the client would then rightly go on to TCP.
    only = ["--via", "udp"] if via == "udp" else []
    words = ["run", far.invitation, *only]
    with Client(folder / "kept", *words, program=program, namespace=far.path.client) as reader:
        reader.wait_for("up")
        fetch(far, reader)
        status = reader.status()
        assert (status["via"], "by TCP" in status["text"]) == (via, via == "tcp")
        assert via in [each["via"] for each in far.server.status()["tunnels"]]


@pytest.mark.parametrize("via", ["udp", "tcp"])
def test_windows_under_wine(via, far, wine, tmp_path):
    visit(far, tmp_path, wine, via)


def test_arm64_under_qemu(far, tmp_path):
    visit(
        far,
        tmp_path,
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", BUILT / "pacer-client-linux-arm64"],
        "udp",
    )


def test_a_connection_goes_on_when_udp_is_cut(far, tmp_path):
    far.path.set(blocked_port=0)
    with (
        Client(tmp_path / "kept", "run", far.invitation, namespace=far.path.client) as reader,
        reader.connect("plain.test:80") as connection,
    ):
        far.path.set(blocked_port=UDP)
        connection.sendall(f"GET /{PAGE} HTTP/1.0\r\n\r\n".encode())
        assert servers.read_all(connection).endswith((far.web.root / PAGE).read_bytes())
        assert reader.wait_for("up")["via"] == "tcp"
        shown = tunnel.pacer("status", far.server.pid).stdout
        assert "peer by TCP" in shown
        assert f":{TCP} (TCP)" in shown


@pytest.mark.parametrize(
    ("system", "magic"),
    [
        ("linux-x86_64", b"\x7fELF"),
        ("linux-arm64", b"\x7fELF"),
        ("windows-x86_64.exe", b"MZ"),
        ("macos-arm64", b"\xcf\xfa\xed\xfe\x0c\x00\x00\x01"),
    ],
)
def test_each_is_one_small_file(system, magic):
    program = (BUILT / f"pacer-client-{system}").read_bytes()
    assert program.startswith(magic)
    assert len(program) < 10_000_000
