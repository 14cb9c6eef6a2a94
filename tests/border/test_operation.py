"""Starting, stopping, dying, reloading, names, and the secret's sources."""

import json
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from pacer.config import keys
from pacer.lab.campus import CLIENTS, CONFIG, SERVER4, SERVER6, UNMAPPED, counters
from pacer.lab.hypaced import eventually
from pacer.lab.tunnel import pacer

QUICK = 'rotation = "2s"' + CONFIG
SLOW = 'rotation = "60s"' + CONFIG


class Talk:
    """A client, and a server that hears both families."""

    def __init__(self, campus):
        self.client = campus.udp(campus.client, CLIENTS[0])
        self.server = campus.udp(campus.server, "::", 7)

    def seen_as(self, to=SERVER4):
        """The source, or None if the packet was dropped. A marker follows it, to tell which."""
        self.client.sendto(b"packet", (to, 7))
        self.client.sendto(b"marker", ("10.9.0.1", 7))
        source = None
        while (heard := self.server.recvfrom(9))[0] != b"marker":
            source = heard[1]
        return source

    def is_hidden(self, to=SERVER4):
        return (self.seen_as(to) or [""])[0].startswith("2001:db8:b0:")

    def answer(self, source):
        self.server.sendto(b"reply", source)
        assert self.client.recv(9) == b"reply"


@pytest.fixture
def talk(campus):
    talk = Talk(campus)
    # With neighbours known, no marker overtakes its packet.
    talk.seen_as()
    probe = campus.udp(campus.borders[0], "::")
    probe.sendto(b"marker", (SERVER6, 7))
    talk.server.recv(9)
    return talk


def command(campus, *words, prefix=()):
    return pacer(*words, prefix=[*campus.borders[0].prefix, *prefix], cwd=campus.folder)


def test_a_killed_controller_leaks_nothing_and_its_keys_lapse(campus, talk):
    border = campus.start(QUICK)
    assert talk.is_hidden()
    border.process.kill()
    border.process.wait()
    lapsed = time.monotonic() + 2 * 2 + 0.1
    while time.monotonic() < lapsed:
        assert CLIENTS[0] not in str(talk.seen_as())
        time.sleep(0.05)
    assert talk.seen_as() is None
    campus.start(QUICK)
    assert talk.is_hidden()


def test_restart_and_detach(campus, talk):
    router = campus.borders[0]
    before = router.run("tc qdisc show")
    with campus.start(SLOW) as border:
        source = talk.seen_as()
        for words in (["detach"], ["run", "border0.toml"]):
            refused = command(campus, "border", *words)
            assert refused.returncode == 1 and "a border is running" in refused.stderr
    assert border.process.returncode == 0 and talk.seen_as() is None
    with campus.start(SLOW):
        talk.answer(source)
    assert command(campus, "border", "detach").stdout == "Detached from lan, wan.\n"
    assert router.run("tc qdisc show") == before and CLIENTS[0] in talk.seen_as()[0]


def test_detach_leaves_others_filters(campus):
    router = campus.borders[0]
    campus.start().stop()
    bytecode = ["bpf", "bytecode", "1,6 0 0 0"]
    subprocess.run(
        [*router.prefix, *["tc", "filter", "add", "dev", "lan", "egress"], *bytecode], check=True
    )
    command(campus, "border", "detach")
    assert "bytecode" in router.run("tc filter show dev lan egress")
    assert not router.run("tc filter show dev lan ingress")


def test_reload_status_and_metrics(campus, talk):
    config = 'metrics = "127.0.0.1:9100"\n' + SLOW
    border, path = campus.start(config), campus.folder / "border0.toml"
    source = talk.seen_as()
    path.write_text(config.replace("/64", "/65"))
    assert pacer("reload", border.pid).returncode == 2 and talk.is_hidden()

    assert not talk.is_hidden(UNMAPPED)
    path.write_text(config.replace(f'"{SERVER4}"', str([SERVER4, UNMAPPED])))
    (campus.folder / "border.key").write_text(keys.generate())
    fingerprint = border.status()["description"][2]
    assert pacer("reload", border.pid).returncode == 0 and talk.is_hidden(UNMAPPED)
    assert border.status()["description"][2] != fingerprint
    talk.answer(source)

    shown = pacer("status", border.pid)
    assert shown.returncode == 0 and "3 border_hidden" in shown.stdout
    with campus.borders[0].dial(9100) as scraper:
        scraper.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert b"\npacer_border_hidden_total 3.0\n" in scraper.makefile("rb").read()


def test_lost_filters_are_put_back(campus, talk):
    border = campus.start()
    campus.borders[0].run("tc qdisc del dev lan clsact")
    eventually(lambda: "had lost the program outbound" in border.log())
    eventually(talk.is_hidden)


def test_what_the_machine_lacks_is_named(campus):
    path, router = campus.folder / "b.toml", campus.borders[0]

    def said(*prefix):
        done = command(campus, "border", "check", path, prefix=prefix)
        return done.returncode, done.stdout + done.stderr

    path.write_text(CONFIG.replace('"lan"', '["lo", "lan7"]'))
    status, text = said()
    assert status == 1 and "lo is not Ethernet" in text and "no interface lan7" in text
    path.write_text(CONFIG)
    assert said()[0] == 0 and not router.run("tc filter show dev lan ingress")
    status, text = said("setpriv", "--bounding-set=-all")
    assert status == 1 and "needs root, or CAP_BPF" in text
    assert said("setpriv", "--bounding-set=-all,+bpf,+net_admin,+perfmon")[0] == 0
    router.sysctl("net.ipv6.conf.all.forwarding", 0)
    assert said()[0] == 1 and "IPv6 is not forwarded" in said()[1]
    router.run("tc qdisc add dev wan ingress")
    assert "has an ingress qdisc" in command(campus, "border", "run", path).stderr


def test_names_are_kept_fresh(campus, talk):
    hosts = campus.folder / "hosts"
    named = CONFIG[: CONFIG.index("ipv4 =")] + 'name = "dns.example"'
    border = campus.start('resolver = "10.9.0.1"\nlocal = "10.9.0.1"' + named)
    assert "has never resolved" in border.status()["problems"][0] and talk.seen_as() is None

    hosts.write_text(f"{SERVER4} dns.example\n{SERVER6} dns.example\n")
    with campus.dns_server(hosts) as dnsmasq:
        eventually(talk.is_hidden)
        assert not border.status()["problems"] and not talk.is_hidden(UNMAPPED)
        hosts.write_text(f"{UNMAPPED} dns.example\n{SERVER6} dns.example\n")
        dnsmasq.send_signal(signal.SIGHUP)
        eventually(lambda: talk.is_hidden(UNMAPPED))
    eventually(lambda: border.status()["problems"])
    assert talk.is_hidden() and talk.is_hidden(UNMAPPED)


def test_the_state_stands_in_for_the_secret(campus, talk):
    config = 'state = "state"\n' + SLOW
    with campus.start(config):
        source = talk.seen_as()
    (campus.folder / "border.key").unlink()
    campus.start(config)
    talk.answer(source)
    state = campus.folder / "state"
    assert state.stat().st_mode & 0o077 == 0
    assert json.loads(state.read_text())["first"] > 1000 * (time.time() - 300)


def test_a_secret_from_a_node(campus, talk):
    """The node is a stand-in, which writes the secret to whoever connects."""
    offered = [(campus.folder / "border.key").read_bytes()]
    with campus.start() as border:
        fingerprint = border.status()["description"][2]
    border = campus.start(CONFIG.replace("border.key", "border.secret"))
    assert border.status()["problems"] and talk.seen_as() is None

    def serve():
        with suppress(OSError):
            while True:
                with node.accept()[0] as connection:
                    connection.sendall(offered[0])

    path = str(campus.folder / "border.secret")
    with socket.create_server(path, family=socket.AF_UNIX) as node:
        threading.Thread(target=serve, daemon=True).start()
        eventually(talk.is_hidden)
        assert border.status()["description"][2] == fingerprint
        offered[0] = bytes(range(32))
        eventually(lambda: border.status()["description"][2] != fingerprint)
        talk.answer(talk.seen_as())
        offered[0] = b""
        eventually(lambda: talk.seen_as() is None)
        eventually(lambda: "withholds" in str(border.status()["problems"]))
        assert counters(border)["no_key"]
        node.shutdown(socket.SHUT_RDWR)
