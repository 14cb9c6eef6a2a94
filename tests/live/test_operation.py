"""Running tunnels: status, reloads, configuration files, metrics and limits."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from pacer.abi import counters, eventlog
from pacer.base.native import NATIVE
from pacer.config import schedule
from pacer.demo import site
from pacer.lab.servers import dial, read_all, read_exactly, tcp_server
from pacer.lab.traffic import COVER, assert_echoes, assert_port_echoes, curl
from pacer.lab.tunnel import POLITE, Tunnel, connect, make_key, pacer, port_of, serve, up

ENGINE = "[engine]\npriority = 0\n"
PATIENT = '[default]\ndecide = "400ms"\ndelay = "450ms"\n'


def test_status_and_a_clean_stop(tmp_path, echo):
    with Tunnel(tmp_path, echo, *COVER, "--cover-up", "5mbit") as tunnel:
        assert_port_echoes(tunnel.port, 5000)
        text, as_json = pacer("status"), pacer("status", "--json")
        daemons = [*tunnel.server.daemons().values(), *tunnel.client.daemons().values()]
        assert (tunnel.client.stop(), tunnel.server.stop()) == (0, 0)

    assert text.returncode == as_json.returncode == 0
    assert "tunnel from client: up, cover at 20mbit down and 5mbit up" in text.stdout
    assert "masking of single packets best effort" in text.stdout
    status = json.loads(as_json.stdout)
    assert status["healthy"] and len(status["instances"]) == 2
    for instance in status["instances"]:
        [peer] = instance["tunnels"]
        assert peer["bytes_sent"] == peer["bytes_received"] == 5000
        assert 0 < peer["padding_sent"] <= peer["cells_sent"] * schedule.payload_bytes()

    assert len(daemons) == 4 and not any(Path(f"/proc/{pid}").exists() for pid in daemons)
    assert pacer("status").returncode == 1


def test_strict_health_and_the_alert_leave_out_what_a_shared_cpu_causes(tmp_path, echo):
    with Tunnel(tmp_path, echo, "--cover", "2mbit") as tunnel:
        server = tunnel.server
        os.kill(server.daemons()["hypaced"], signal.SIGSTOP)
        time.sleep(0.05)
        os.kill(server.daemons()["hypaced"], signal.SIGCONT)
        server.wait(lambda: "late_batches" in server.status()["recent_departures"], "be late")
        strict = pacer("status", "--strict", server.pid)
        assert strict.returncode == 0 and "late_batches (to be expected" in strict.stdout
        metrics = pacer("status", "--prometheus", "secret", server.pid).stdout
        late = [line.split("{")[0] for line in metrics.splitlines() if '"late_batches"' in line]
        assert late == ["pacer_departures_total"]
        assert 'pacer_avoidable_departures_total{kind="overflows"' in metrics


def test_strict_health_fails_on_a_departure(tmp_path, echo):
    with Tunnel(tmp_path, echo, "--learn") as tunnel:
        assert_port_echoes(tunnel.port)
        assert pacer("status").returncode == 0
        strict = pacer("status", "--strict", tunnel.server.pid)
        assert strict.returncode == 1 and "learn_exchanges (the last within" in strict.stdout


@pytest.mark.parametrize("learn", [True, False])
def test_a_miss_is_counted_always_and_logged_outside_learn_mode(tmp_path, learn):
    flags, text = (["--learn"], None) if learn else ([], "format = 1\n[default]\ncells = 4\n")
    with (
        tcp_server(lambda peer: peer.recv(1) and peer.sendall(bytes(200_000))) as port,
        Tunnel(tmp_path, port, *flags, schedule=text) as tunnel,
        dial(tunnel.port) as connection,
    ):
        connection.sendall(b"?")
        read_all(connection)
        misses = {"overflows", "late_writes"} & set(tunnel.server.departures())
    assert misses
    assert all((f"departure: {name}" in tunnel.server.log()) != learn for name in misses)


def test_a_port_that_is_taken(tmp_path, echo):
    with Tunnel(tmp_path, echo, *COVER) as tunnel:
        udp, tcp = f"127.0.0.1:{tunnel.server_port}", f"127.0.0.1:{tunnel.port}"
        for words, address in (
            (["serve", "--listen", udp, "--to", tcp, *COVER], udp),
            (["connect", "--peer", udp, "--local", tcp], tcp),
            (["connect", "--peer", udp, "--proxy", tcp], tcp),
        ):
            done = pacer(*words, "--key", make_key(tmp_path / "other.key"), *POLITE)
            assert done.returncode == 1 and f"can't listen at {address}" in done.stderr


def test_reload_swaps_a_schedule_under_an_open_flow(tmp_path):
    def slots_for_a_page():
        def sent():
            peer = tunnel.server.status()["tunnels"][0]
            return (peer["bytes_sent"] + peer["padding_sent"]) // schedule.payload_bytes()

        before = sent()
        assert site.fetch(connection, "/") == b"page"
        return sent() - before

    many = "".join(f"[class.{number}]\n" for number in range(1, 200))
    with (
        site.serving({"/": b"page"}, class_id=200) as port,
        Tunnel(tmp_path, port, schedule=f"{PATIENT}[class.200]\ncells = 10") as tunnel,
        closing(site.client(tunnel.port)) as connection,
    ):
        assert slots_for_a_page() == 10

        tunnel.schedule.write_text(f"{PATIENT}{many}[class.200]\ncells = 30")
        assert pacer("reload").returncode == 0
        assert slots_for_a_page() == 30

        for bad, cure in (("cels = 50", "did you mean cells"), ("cells = 99999", "1 to 34952")):
            tunnel.schedule.write_text(f"{PATIENT}[class.200]\n{bad}")
            refused = pacer("reload", tunnel.server.pid)
            assert refused.returncode == 2 and cure in refused.stderr
        assert slots_for_a_page() == 30
        assert tunnel.client.counters()["connections_accepted"] == 1


def test_reload_changes_keys_and_keeps_the_others_flows(tmp_path, echo):
    keys = tmp_path / "keys"
    keys.mkdir()
    with ExitStack() as stack:
        make_key(keys / "ann.key"), make_key(keys / "bob.key")
        server = stack.enter_context(serve(tmp_path, keys, echo, "--learn"))

        def join(key):
            client = stack.enter_context(connect(tmp_path, key, server.port))
            connection = stack.enter_context(dial(client.port))
            assert_echoes(connection)
            return connection

        ann, bob = join(keys / "ann.key"), join(keys / "bob.key")
        (keys / "ann.key").unlink()
        peer = f"127.0.0.1:{server.port}"
        assert pacer("invite", "cy", "--keys", keys, "--peer", peer, cwd=tmp_path).returncode == 0
        assert pacer("reload", server.pid).returncode == 0

        join(tmp_path / "cy/cy.key")
        assert_echoes(bob)
        with pytest.raises(ConnectionResetError):
            ann.sendall(b"still there?")
            read_all(ann)
        assert {tunnel["name"] for tunnel in server.status()["tunnels"]} == {"bob", "cy"}


def test_reload_begins_a_log_that_was_moved_away(tmp_path, echo):
    log, old = tmp_path / "events.log", tmp_path / "events.log.1"
    with Tunnel(tmp_path, echo, "--learn", "--log", log) as tunnel:
        assert_port_echoes(tunnel.port, 100)
        log.rename(old)
        assert pacer("reload", tunnel.server.pid).returncode == 0
        assert_port_echoes(tunnel.port, 200)
    for path, size in ((old, 100), (log, 200)):
        assert sum(e.value for e in eventlog.read(path) if e.kind == eventlog.Kind.WRITE) == size


def test_an_invited_client_reaches_a_front_end_and_its_backend(tmp_path, echo):
    """The front end is a server and a client at once."""

    def ask_the_backend(peer):
        with dial(port_of(front.status()["tunnels"][0]["local"]["0"])) as connection:
            connection.sendall(read_exactly(peer, 5))
            peer.sendall(b"backend: " + read_exactly(connection, 5))

    with (
        serve(tmp_path, make_key(tmp_path / "db.key"), echo, *COVER) as database,
        tcp_server(ask_the_backend) as port,
    ):
        config = tmp_path / "pacer.toml"
        config.write_text(f"""
            listen = "127.0.0.1:0"
            {ENGINE}
            [shape.site]
            learn = true
            [service.0]
            to = "127.0.0.1:{port}"
            [service.7]
            to = "127.0.0.1:{echo}"
            [server.db]
            peer = "127.0.0.1:{database.port}"
            key = "db.key"
            local = "127.0.0.1:0"
        """)
        with up(config) as front:
            invited = pacer("invite", "ann", "--peer", f"127.0.0.1:{front.port}", cwd=tmp_path)
            assert invited.returncode == 0, invited.stderr
            assert pacer("reload", front.pid).returncode == 0
            theirs = tmp_path / "ann/pacer.toml"
            theirs.write_text(re.sub(r':900\d"', ':0"', theirs.read_text()) + ENGINE)
            with up(theirs) as ann:
                local = ann.status()["tunnels"][0]["local"]
                with dial(port_of(local["0"])) as connection:
                    connection.sendall(b"hello")
                    assert read_all(connection) == b"backend: hello"
                assert_port_echoes(port_of(local["7"]))

                config.write_text(config.read_text() + "services = [0]\n")
                assert pacer("reload", front.pid).returncode == 0
                with pytest.raises(ConnectionResetError):
                    assert_port_echoes(port_of(local["7"]))


def test_reload_moves_a_client_to_another_shape(tmp_path, echo):
    key, config = make_key(tmp_path / "ann.key"), tmp_path / "pacer.toml"

    def write(shape, rate, engine=""):
        config.write_text(
            f'listen = "127.0.0.1:0"\n{ENGINE}{engine}\n[shape.{shape}]\ncover = "{rate}"\n'
            f'[service.0]\nto = "127.0.0.1:{echo}"\n[client.ann]\nkey = "ann.key"\n'
        )

    write("slow", "1mbit")
    with (
        up(config) as server,
        connect(tmp_path, key, server.port) as client,
        dial(client.port) as connection,
    ):
        assert_echoes(connection)
        for shape, rate in (("fast", "8mbit"), ("fast", "4mbit"), ("slow", "2mbit")):
            write(shape, rate)
            assert pacer("reload", server.pid).returncode == 0
            client.wait(lambda r=rate: r in client.status()["tunnels"][0]["shape"], "follow")
            assert_echoes(connection)
        write("slow", "2mbit", "flows = 9")
        refused = pacer("reload", server.pid)
        assert refused.returncode == 2 and "`flows` can't change" in refused.stderr


def test_the_providers_metrics_hold_no_secret(tmp_path, echo):
    flags = "--metrics", "127.0.0.1:0", "--secret-metrics", "127.0.0.1:0"
    with Tunnel(tmp_path, echo, *COVER, *flags) as tunnel:
        assert_port_echoes(tunnel.port, 1234)
        status = tunnel.server.status()

        def scrape(which):
            return curl(f"http://{status[which]}/metrics").stdout.decode()

        wanted = 'pacer_peer_bytes_sent_total{peer="client",tunnel="0"} 1234.0\n'
        tunnel.server.wait(lambda: wanted in scrape("secret_metrics"), "count the bytes")
        secret = [scrape("secret_metrics"), pacer("status", "--prometheus", "secret").stdout]
        public = [scrape("metrics"), pacer("status", "--prometheus", "public").stdout]

    for text in secret + public:
        samples = [line for line in text.splitlines() if not line.startswith("#")]
        assert all(re.fullmatch(r'pacer_\w+(\{(\w+="[^"]*",?)+\})? [\d.e+-]+', s) for s in samples)
        assert all(f"pacer_{counter.name}_total" in text for counter in counters.PUBLIC)
    hidden = [counter.name for counter in counters.SECRET + counters.GUEST] + ['"client"']
    for name in hidden:
        assert all(name in text for text in secret)
        assert not any(name in text for text in public)


@pytest.mark.parametrize(
    ("shape", "flag", "low", "enough", "words"),
    [
        (COVER, "--max-rate", "19mbit", "20mbit", "it sends at 20mbit"),
        (["--learn"], "--max-part", 1023, 1024, "up to 1,024 cells"),
        (["--learn"], "--memory", "1MiB", "4MiB", "set --memory"),
    ],
)
def test_a_client_caps_what_a_server_imposes(tmp_path, echo, shape, flag, low, enough, words):
    key = make_key(tmp_path / "client.key")
    with serve(tmp_path, key, echo, *shape) as server:
        with connect(tmp_path, key, server.port, flag, low) as client:
            client.wait_for_log(words)
            with pytest.raises(ConnectionResetError):
                assert_port_echoes(client.port)
        with connect(tmp_path, key, server.port, flag, enough) as client:
            assert_port_echoes(client.port)


@pytest.mark.parametrize("side", ["server", "client"])
@pytest.mark.parametrize("shape", [["--learn"], COVER], ids=["exchanges", "cover"])
def test_a_flow_past_the_limit_is_reset(tmp_path, echo, side, shape):
    limit = {"server": [], "client": []} | {side: ["--flows", 2]}
    with (
        Tunnel(tmp_path, echo, *shape, *limit["server"], client_flags=limit["client"]) as tunnel,
        dial(tunnel.port) as first,
        dial(tunnel.port) as second,
    ):
        assert_echoes(first), assert_echoes(second)
        with pytest.raises(ConnectionError):
            assert_port_echoes(tunnel.port)
        getattr(tunnel, side).wait_for_log("a larger `flows` setting")
        assert_echoes(first), assert_echoes(second)


def test_on_a_providers_hypaced(tmp_path, echo):
    path, (ready, told) = tmp_path / "hypaced.sock", os.pipe()
    words = f"--priority 0 --epoch-us 5000 --tenant-flows 1000 --ready-fd {told}".split()
    with subprocess.Popen(
        [NATIVE / "hypaced", "--socket", path, *words], pass_fds=[told]
    ) as hypaced:
        try:
            os.close(told)
            assert os.read(ready, 1)
            shared = ["--hypaced", path]
            with Tunnel(tmp_path, echo, "--cover=200mbit", *shared, client_flags=shared) as tunnel:
                assert_port_echoes(tunnel.port, 100_000)
                assert list(tunnel.server.daemons()) == ["gpaced"]
                assert tunnel.server.status()["limits"]["cells_per_epoch"] > 87
                words = f"--peer 127.0.0.1:{tunnel.server_port} --local 127.0.0.1:0 --flows 1001"
                greedy = pacer("connect", *words.split(), "--key", tunnel.key, *shared, *POLITE)
                assert greedy.returncode == 1
                assert "`flows` comes to 1,001, and 1,000 is left" in greedy.stderr
        finally:
            os.close(ready)
            hypaced.terminate()


def test_reload_to_another_mode_resets_flows_and_goes_on(tmp_path, echo):
    key, config = make_key(tmp_path / "ann.key"), tmp_path / "pacer.toml"
    rest = (
        f'listen = "127.0.0.1:0"\nservice.0.to = "127.0.0.1:{echo}"\nclient.ann.key = "ann.key"\n'
    )
    config.write_text(f"{rest}shape.one.learn = true\n{ENGINE}")
    with (
        up(config) as server,
        connect(tmp_path, key, server.port) as client,
        dial(client.port) as cut,
    ):
        assert_echoes(cut)
        config.write_text(f'{rest}shape.one.cover = "1mbit"\n{ENGINE}')
        assert pacer("reload", server.pid).returncode == 0
        with pytest.raises(ConnectionResetError):
            read_all(cut)
        client.wait_for_log("is up: cover at 1mbit")
        assert_port_echoes(client.port)


def test_a_class_that_is_due_before_the_first_decide_draws_a_warning(tmp_path, echo):
    text = '[first]\ndecide = "20ms"\ndelay = "30ms"\n[class.3]\ndelay = "21ms"\n[class.7]\n'
    with Tunnel(tmp_path, echo, schedule=text) as tunnel:
        assert "warning: the delay of class 7 leaves no room" in tunnel.server.log()
