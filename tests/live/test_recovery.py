"""A daemon says what is wrong, and outlives what passes."""

import os
import re
import resource
import signal
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack

import pytest

from pacer.base.native import NATIVE
from pacer.lab.servers import dial, read_all, tcp_server
from pacer.lab.traffic import COVER, assert_echoes, assert_port_echoes
from pacer.lab.tunnel import Tunnel, connect, make_key, pacer, port_of, serve, up

# Runs `pacer` with a resolver that reads the addresses of one name from a file.
WITH_HOSTS = """
import pathlib, socket, sys
from pacer.main import main
def getaddrinfo(host, port, real=socket.getaddrinfo):
    if host != b"server.test":
        return real(host, port, flags=socket.AI_NUMERICHOST)
    if not (listed := pathlib.Path(sys.argv[1]).read_text().split()):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
    return [entry for ip in listed for entry in real(ip, port)]
socket.getaddrinfo = getaddrinfo
sys.exit(main(sys.argv[5:]))
"""


def with_hosts(path, addresses=""):
    path.write_text(addresses)
    return [sys.executable, "-c", WITH_HOSTS, path]


def assert_reset(port):
    with pytest.raises(ConnectionError), dial(port) as connection:
        read_all(connection)


def resets(instance):
    return {name: count for name, count in instance.status()["resets"].items() if count}


def server_file(folder, echo, *clients):
    config = folder / "pacer.toml"
    config.write_text(
        f'listen = "127.0.0.1:0"\nengine.priority = 0\nshape.one.schedules = "site.toml"\n'
        f'service.0.to = "127.0.0.1:{echo}"\n'
        + "".join(f'client.{name}.key = "{make_key(folder / name).name}"\n' for name in clients)
    )
    (folder / "site.toml").write_text("format = 1")
    return config


@pytest.mark.parametrize("shape", [["--learn"], COVER], ids=["exchanges", "cover"])
def test_a_backend_that_is_down_is_counted_logged_and_unhealthy(tmp_path, shape):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        with Tunnel(tmp_path, port, *shape) as tunnel:
            for _ in range(5):
                assert_reset(tunnel.port)
            assert resets(tunnel.server) == {"backend_failures": 5}
            assert resets(tunnel.client) == {"remote_resets": 5}
            tunnel.server.wait_for_log("reset: backend_failures")
            tunnel.client.wait_for_log("reset: remote_resets")
            status = pacer("status", tunnel.server.pid)
    assert status.returncode == 1 and f"backend at 127.0.0.1:{port}" in status.stdout


def test_each_reason_for_a_reset_has_its_counter(tmp_path):
    def abort(peer):
        peer.recv(1)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()

    with tcp_server(abort) as port, up(server_file(tmp_path, port, "ann")) as server:
        (tmp_path / "ann.toml").write_text(
            f'engine.priority = 0\n[server.site]\npeer = "127.0.0.1:{server.port}"\nkey = "ann"\n'
            'local.0 = "127.0.0.1:0"\nlocal.9 = "127.0.0.1:0"'
        )
        with up(tmp_path / "ann.toml") as client:
            local = client.status()["tunnels"][0]["local"]
            assert_reset(port_of(local["9"]))
            with pytest.raises(ConnectionResetError), dial(port_of(local["0"])) as connection:
                connection.sendall(b"?")
                read_all(connection)
            assert resets(server) == {"unknown_services": 1, "local_resets": 1}
            assert server.status()["problems"] == []
            for name in resets(server):
                server.wait_for_log(f"reset: {name} +1")


def test_a_client_waits_for_a_name_tries_each_address_and_follows_a_move(tmp_path, echo):
    key, hosts = make_key(tmp_path / "ann.key"), tmp_path / "hosts"
    with ExitStack() as stack:
        first = stack.enter_context(serve(tmp_path, key, echo, *COVER))
        port = first.port
        client = connect(tmp_path, key, f"server.test:{port}", prefix=with_hosts(hosts))
        stack.enter_context(client).wait_for_log("has no address yet")
        deaf = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        deaf.bind(("127.0.0.2", port))
        hosts.write_text("127.0.0.2 127.0.0.1")
        client.wait_until_up()
        hosts.write_text("")
        with dial(client.port) as connection:
            assert pacer("reload", client.pid).returncode == 0
            assert_echoes(connection)

        first.stop()
        stack.enter_context(serve(tmp_path, key, echo, *COVER, listen=f"127.0.0.3:{port}"))
        hosts.write_text("127.0.0.3")
        client.wait_for_log(f"trying 127.0.0.3:{port}")
        client.wait_until_up()
        assert_port_echoes(client.port)


def test_a_server_waits_for_its_backends_name(tmp_path, echo):
    config, hosts = server_file(tmp_path, echo, "ann"), tmp_path / "hosts"
    config.write_text(config.read_text().replace(f"127.0.0.1:{echo}", f"server.test:{echo}"))
    prefix = with_hosts(hosts)
    assert pacer("up", "--check", config, prefix=prefix).returncode == 1
    with up(config, prefix) as server:
        assert "waiting to start" in pacer("status", server.pid).stderr
        hosts.write_text("127.0.0.1")
        server.wait_for_log("listening for tunnels")


def test_a_tenant_waits_for_the_providers_hypaced(tmp_path, echo):
    path = tmp_path / "hypaced.sock"
    with serve(tmp_path, make_key(tmp_path / "k"), echo, *COVER, "--hypaced", path) as server:
        server.wait_for_log("waiting to start")
        words = [NATIVE / "hypaced", "--socket", path, "--priority", "0"]
        with subprocess.Popen(words) as hypaced:
            try:
                server.wait_for_log("listening for tunnels")
                assert server.stop() == 0
            finally:
                hypaced.terminate()


def test_sighup_reloads_and_no_file_ends_the_server(tmp_path, echo):
    with Tunnel(tmp_path, echo, schedule="format = 1") as tunnel, dial(tunnel.port) as connection:
        resource.prlimit(tunnel.server.pid, resource.RLIMIT_DATA, (1 << 29, 1 << 29))
        for text, words in (
            ("a." * 20_000 + "a = 1", "not reloaded: .*over 16 dotted parts"),
            ("[class.7]", r"reloaded \(peers: 1, classes: 1\)"),
        ):
            tunnel.schedule.write_text(text)
            os.kill(tunnel.server.pid, signal.SIGHUP)
            tunnel.server.wait(lambda w=words: re.search(w, tunnel.server.log()), "answer")
            assert_echoes(connection)
    assert re.match(r"[\d-]{10}T[\d:]{8}Z pacer: ", tunnel.server.log())


@pytest.mark.parametrize("how", ["serve", "up", "up with a bad schedule"])
def test_removing_a_key_file_revokes_its_client(tmp_path, echo, how):
    config = server_file(tmp_path, echo, "ann", "bob")
    ann, bob = tmp_path / "ann", tmp_path / "bob"
    with (
        serve(tmp_path, ann, echo, "--key", bob, *COVER)
        if how == "serve"
        else up(config) as server,
        connect(tmp_path, ann, server.port) as hers,
        connect(tmp_path, bob, server.port) as his,
        dial(hers.port) as cut,
        dial(his.port) as kept,
    ):
        assert_echoes(cut), assert_echoes(kept)
        ann.unlink()
        if "bad" in how:
            (tmp_path / "site.toml").write_text("cels = 1")
        assert pacer("reload", server.pid).returncode == (2 if "bad" in how else 0)
        assert [tunnel["name"] for tunnel in server.status()["tunnels"]] == ["bob"]
        with pytest.raises(ConnectionResetError):
            cut.sendall(b"still there?")
            read_all(cut)
        assert_echoes(kept)
    if how == "up":
        with up(config) as again:
            again.wait_for_log("ann is gone")


def test_a_server_with_one_key_takes_300(tmp_path, echo):
    folder = tmp_path / "keys"
    folder.mkdir()
    make_key(folder / "0.key")
    with serve(tmp_path, folder, echo, "--learn") as server:
        keys = [make_key(folder / f"{number}.key") for number in range(1, 300)]
        assert "peers: 300" in pacer("reload", server.pid).stdout
        with connect(tmp_path, keys[-1], server.port) as client:
            assert_port_echoes(client.port)


@pytest.mark.parametrize("hidden", [False, True])
def test_a_server_can_hide_its_clients_from_the_backend(tmp_path, hidden):
    with (
        tcp_server(lambda peer: peer.sendall(peer.getpeername()[0].encode())) as port,
        Tunnel(tmp_path, port, *COVER, *["--hide-clients"] * hidden) as tunnel,
        dial(tunnel.port) as connection,
    ):
        seen = read_all(connection).decode()
        assert (seen == "127.0.0.1") == hidden
        assert tunnel.server.status()["tunnels"][0].get("source") == (None if hidden else seen)


def test_a_client_sees_the_padding_that_it_downloads(tmp_path, echo):
    text = '[default]\ndecide = "400ms"\ndelay = "450ms"\ncells = 100\n'
    with Tunnel(tmp_path, echo, schedule=text) as tunnel, dial(tunnel.port) as connection:
        assert_echoes(connection)
        [theirs], [ours] = tunnel.server.status()["tunnels"], tunnel.client.status()["tunnels"]
        assert 100_000 < theirs["padding_sent"] <= ours["padding_received"]
        said = pacer("status", tunnel.client.pid).stdout
        assert re.search(r"received .* and \d+ kB of padding", said)


def test_a_daemons_own_lines_have_the_time(tmp_path, echo):
    with serve(tmp_path, make_key(tmp_path / "k"), echo, *COVER) as server:
        os.kill(server.pid, signal.SIGSTOP)  # or it might stop gpaced first
        os.kill(server.daemons()["hypaced"], signal.SIGKILL)
        try:
            server.wait_for_log("Z gpaced: hypaced has gone")
        finally:
            os.kill(server.pid, signal.SIGCONT)
