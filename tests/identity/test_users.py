"""Inviting, listing and revoking clients, and serving anyone."""

import json
import os
import time
from contextlib import ExitStack

import pytest

from pacer.config import keys
from pacer.lab.servers import dial, read_all, read_exactly, tcp_server
from pacer.lab.traffic import assert_echoes, assert_port_echoes
from pacer.lab.tunnel import connect, pacer, serve, up
from pacer.runtime.reception import REST

SERVER = """
listen = "127.0.0.1:0"
identity = "server.key"
max_devices = 2
[shape.flat]
cover = "1mbit"
[service.0]
to = "127.0.0.1:%d"
[allow.staff]
keys = "staff.txt"
"""


def assert_cut(connection):
    with pytest.raises(ConnectionResetError):
        read_all(connection)


def present(server):
    return sorted(tunnel["name"] for tunnel in server.status()["tunnels"])


def test_from_invitation_to_revocation(tmp_path, ids, echo):
    def run(*words, status=0):
        done = pacer(*words, cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def start(name):
        path = tmp_path / "out" / name / "pacer.toml"
        path.write_text(path.read_text().replace(":9000", ":0"))
        return stack.enter_context(up(path))

    (config := tmp_path / "pacer.toml").write_text(SERVER % echo)
    (staff := tmp_path / "staff.txt").write_text("# Staff\n")
    (tmp_path / "names.csv").write_text("\ufeffName;Team\r\nbob;web\r\n\r\n")
    with ExitStack() as stack:
        server = stack.enter_context(up(config))
        peer = f"--peer=127.0.0.1:{server.port}"
        run("invite", "ann", "--names=names.csv", "--expires=30d", peer, "-o", "out")
        assert "it has ann already" in run("invite", "cy", "Ann", status=2)
        assert not (tmp_path / "cy").exists()
        clients = [start(name) for name in ("ann", "ann", "bob")]
        for client in clients:
            client.wait_until_up()
        *anns, bobs = flows = [stack.enter_context(dial(client.port)) for client in clients]
        for flow in flows:
            assert_echoes(flow)
        start("ann")
        server.wait_for_log("turned away ann, at the limit of 2 in `max_devices`")
        listed = json.loads(run("clients", "--json"))["clients"]
        assert [(each["name"], each["tunnels"]) for each in listed] == [("ann", 2), ("bob", 1)]
        assert len({each["source"] for each in server.status()["tunnels"]}) == 2

        # Neither a line that is wrong nor a reload disturbs anyone, or holds up a revocation.
        staff.write_text(staff.read_text() + ids.alice.read_text())
        server.wait_for_log("staff.txt:4: this is a private identity")
        run("reload", server.pid)
        assert "anne is not listed" in run("revoke", "bob", "anne", status=2)
        run("revoke", "ann")
        for flow in anns:
            assert_cut(flow)
        assert_echoes(bobs)
        assert present(server) == ["bob"] and staff.read_text().startswith("# Staff\n")
        server.wait_for_log("tunnel from ann is down: it was revoked")

        staff.write_text(staff.read_text().replace("expires=2", "expires=1"))
        assert_cut(bobs)
        assert "expired" in run("clients")
        assert ids.alice.read_text()[20:40] not in server.log()


def name_the_client(connection):
    header = read_exactly(connection, 16)
    connection.sendall(read_exactly(connection, int.from_bytes(header[14:]))[15:])


def test_anyone_may_come_within_the_caps(tmp_path, ids):
    flags = ["--allow-anyone", "--cover=1mbit", "--proxy-protocol", "--max-per-address=1"]
    with ExitStack() as stack:
        backend = stack.enter_context(tcp_server(name_the_client))
        server = stack.enter_context(
            serve(tmp_path, ids, backend, *flags, "--max-total-rate=3mbit")
        )

        def come(identity):
            ids.calling = [
                "--server-key",
                ids.server_key,
                *(["--identity", identity] * bool(identity)),
            ]
            return stack.enter_context(connect(tmp_path, ids, server.port))

        def name_of(client):
            client.wait_until_up()
            with dial(client.port) as connection:
                return read_all(connection).decode()

        first = come(None)
        assert name_of(first).startswith("anyone-") and server.counters()["cookies_sent"]
        second = come(None)
        server.wait_for_log("in `max_per_address`")
        left_after = time.monotonic()
        first.stop()
        assert name_of(second).startswith("anyone-")
        # Else an address that kept leaving would hold many tunnels' numbers at once.
        assert time.monotonic() - left_after > REST
        assert [name_of(come(ids.alice)) for _ in "12"] == ["alice"] * 2
        come(ids.alice)
        server.wait_for_log("alice, at the limit in `max_total_rate`")
        assert len(present(server)) == 3


def test_a_tunnel_passes_from_one_client_to_the_next(tmp_path, ids):
    bob = ids.make("bob", ids.clients)
    with (
        tcp_server(name_the_client) as backend,
        serve(tmp_path, ids, backend, "--learn", "--tunnels=1", "--proxy-protocol") as server,
    ):
        for name, identity in (("alice", ids.alice), ("bob", bob)):
            ids.calling[-1] = identity
            with connect(tmp_path, ids, server.port) as client:
                client.wait_until_up()
                with dial(client.port) as connection:
                    assert read_all(connection).decode() == name


def test_a_proxy_learns_the_published_names(tmp_path, ids, echo):
    with (
        serve(tmp_path, ids, echo, "--learn", "--publish=site.example") as server,
        connect(tmp_path, ids, server.port, "--proxy=127.0.0.1:0") as client,
    ):
        client.wait(lambda: client.status()["tunnels"][0]["names"], "learn the names")
        assert_port_echoes(client.port)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serve --identity server.pub --allow clients", "server.pub:1: this is a public key"),
        (
            "serve --identity server.key --allow alice.key",
            "alice.key:1: this is a private identity",
        ),
        ("serve --identity server.key --allow nobody", "nobody: No such file"),
        ("serve --identity server.key", "add --allow"),
        ("serve --key alice.key", "alice.key:1: this is a private identity"),
        ("serve --allow clients", "--allow belongs with --identity"),
        ("connect --server-key server.key", "server.key:1: this is a private identity"),
        ("connect --key alice.key --identity alice.key", "--identity belongs with --server-key"),
    ],
)
def test_a_wrong_file_is_named_and_never_shown(line, message, tmp_path, ids):
    rest = {
        "serve": "--listen=127.0.0.1:0 --to=127.0.0.1:9 --learn",
        "connect": "--peer=127.0.0.1:9 --local=127.0.0.1:0",
    }
    done = pacer(*line.split(), *rest[line.split()[0]].split(), cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not any(key.read_text()[20:40] in done.stderr for key in (ids.server, ids.alice))


def test_an_identity_may_come_through_a_pipe(ids):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as file:
        file.write(ids.alice.read_text())
        file.close()
        path = ids.folder / f"/dev/fd/{reader}"
        assert keys.Identity.load(path) == keys.Identity.load(path) == keys.Identity.load(ids.alice)
