"""Gates and agents, across namespaces."""

import os
import re
import signal
import socket
import ssl
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from pacer.lab.instance import PACER, Instance
from pacer.lab.servers import read_all
from pacer.lab.tunnel import CALM, POLITE, Identities, make_key
from pacer.pseudonyms import gate, hello, names

RANDOM = re.compile(
    r"(?i)[0-9a-f]{12}|([0-9a-f]{2}[: ]){2}|length|\b[0-9a-f]{4} - |^ *[0-9a-f:]+$"
    r"|^\S{20,64}$|^\S*=$|bytes|time"
)
POWERLESS = ["setpriv", "--bounding-set=-net_admin"]


def client_hello(context, name):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_hostname=name)
    with suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    return outgoing.read()


def request(tls, holder, path="/"):
    tls.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\nCookie: {holder.cookie}\r\n\r\n".encode())
    return tls.recv(1 << 16)


def alert(world, holder, name):
    """Why the handshake fails. In TLS 1.3 the client learns that only when it reads."""
    context = world.context(holder)
    with (
        pytest.raises(ssl.SSLError) as refusal,
        context.wrap_socket(world.dial(), server_hostname=name.name) as tls,
    ):
        tls.recv(1)
    return str(refusal.value)


def test_a_connection_is_handed_off(world, alice):
    before = world.figure(world.gate, "handed_off")
    assert "<h1>clinic.test" in world.get(alice).stdout
    assert world.figure(world.gate, "handed_off") == before + 1
    assert world.requests["clinic.test"][-1].headers["X-Forwarded-For"] == "192.0.2.1"


def test_the_tenant_has_the_options_that_were_agreed(world, alice):
    with world.context(alice).wrap_socket(world.dial(), server_hostname=alice.name) as tls:
        assert request(tls, alice).startswith(b"HTTP/1.1 200")
        listed = world.hosts.tenants[0].run("ss -Htinpo state established dst 10.0.0.2")
    [line] = [each for each in listed.replace("\n\t", " ").splitlines() if "haproxy" in each]
    assert {"ts", "sack", "mss:1448"} <= set(line.split()) and "wscale:" in line


def test_killing_the_gate_does_not_cut_a_download(world, alice):
    second = world.cloud.start_gate(["192.0.2.3:443"], world.hosts.gates[1].prefix)
    command = world.curl(alice, "/large", gate="192.0.2.3:443")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as download:
        first = download.stdout.read(1000)  # the rest is more than all buffers hold
        second.process.kill()
        second.process.wait()
        assert world.get(alice, gate="192.0.2.3:443").returncode == 7
        assert world.get(alice).returncode == 0  # the gate beside it
        middle = download.stdout.read(1 << 20)
        third = world.cloud.start_gate(["192.0.2.3:443"], world.hosts.gates[1].prefix)
        assert first + middle + download.stdout.read() == world.large
    assert download.returncode == 0
    third.stop()


def test_without_privilege_the_gate_proxies_and_says_so(world, alice):
    weak = world.cloud.start_gate(["192.0.2.3:444"], [*world.hosts.gates[1].prefix, *POWERLESS])
    command = world.curl(alice, "/large", gate="192.0.2.3:444")
    assert subprocess.check_output(command) == world.large
    assert world.requests["clinic.test"][-1].headers["X-Forwarded-For"] == "192.0.2.1"
    assert "proxying every connection, because it lacks CAP_NET_ADMIN" in weak.log()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as download:
        download.stdout.read(1000)
        weak.process.kill()
        assert len(download.stdout.read()) < len(world.large) - 1000
    assert download.returncode


def test_ipv6_is_proxied_to_an_ipv4_tenant(world, alice):
    before = world.figure(world.gate, "proxied")
    assert world.get(alice, gate="[2001:db8::2]:443").returncode == 0
    assert world.figure(world.gate, "proxied") == before + 1
    assert world.requests["clinic.test"][-1].headers["X-Forwarded-For"] == "2001:db8::1"


def test_a_new_tenant_on_ipv6_that_outgrows_its_haproxy(world):
    cloud, clinic = world.cloud, world.cloud.sites[0]
    site = replace(
        clinic, names=["new.test"], agent="[fd00::11]:4700", settings={"names_loaded": 2}
    )
    make_key(cloud.folder / "new.test.key")
    table = f'[tenant.9]\nnames = "new.test"\nagent = "{site.agent}"\nkey = "new.test.key"\n'
    cloud.config.write_text(cloud.config.read_text() + table)
    subprocess.run([*PACER, "reload", str(world.store.pid)], check=True)
    del cloud.registry
    [agent] = cloud.start_agents([site])
    world.until(lambda: world.figure(world.gate, "tenants") == 4)

    before = world.figure(world.gate, "handed_off")
    visitors = [cloud.register("new.test") for _ in range(3)]
    command = world.curl(visitors[0], "/large", gate="[2001:db8::2]:443")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as download:
        first = download.stdout.read(1000)
        for each in (*visitors[1:], visitors[0]):
            assert "<h1>new.test" in world.get(each, gate="[2001:db8::2]:443").stdout
        assert (world.figure(agent, "fetches_total"), world.figure(agent, "loaded")) == (4, 2)
        assert first + download.stdout.read() == world.large
    assert world.figure(world.gate, "handed_off") == before + 4

    # The gate finds an agent that has started again, this time without privilege.
    agent.stop()
    assert "unrecognized name" in world.get(visitors[0], gate="[2001:db8::2]:443").stderr
    [agent] = cloud.start_agents([replace(site, prefix=[*site.prefix, *POWERLESS])])
    assert "<h1>new.test" in world.get(visitors[0], gate="[2001:db8::2]:443").stdout
    assert "lacks CAP_NET_ADMIN" in agent.log()
    agent.stop()


def test_a_hello_in_pieces(world, alice):
    message = client_hello(world.context(), alice.name)[5:]
    parts = message[:3], message[3:200], message[200:]
    records = b"".join(b"\x16\x03\x01" + len(part).to_bytes(2) + part for part in parts)
    with world.dial() as connection:
        for at in range(0, len(records), 37):
            connection.sendall(records[at : at + 37])
            time.sleep(0.005)
        assert connection.recv(6)[::5] == b"\x16\x02"  # a ServerHello


def test_junk_and_unknown_names_get_one_answer_each(world, alice):
    for junk in (
        b"GET / HTTP/1.1\r\n\r\n",
        b"\x16\x03\x01\xff\xff",
        client_hello(world.context(), "::1"),
    ):
        with world.dial() as connection, pytest.raises(ConnectionResetError):
            connection.sendall(junk)
            connection.recv(1)
    unissued = names.new_label(world.cloud.registry.name_keys()[0], 1)
    no_tenant = names.new_label(world.cloud.registry.name_keys()[0], 77)
    for label in ("clinic", "a" * 48, unissued, no_tenant):
        with world.dial() as connection:
            connection.sendall(client_hello(world.context(), f"{label}.pop.test"))
            assert read_all(connection) == hello.UNRECOGNIZED_NAME


def test_slow_hellos_are_bounded_in_number_and_time(world, alice):
    count, before = gate.MAX_WAITING + 50, world.figure(world.gate, "slow")
    script = f"""
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = []
for _ in range({count}):
    held.append(socket.create_connection(("192.0.2.2", 443)))
    held[-1].send(bytes([22, 3, 1, 2, 0, 1]))
print(flush=True)
sys.stdin.read()"""
    command = [*world.hosts.visitor.prefix, PACER[0], "-Sc", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as slow:
        slow.stdout.readline()
        assert world.get(alice).returncode == 0
        assert world.figure(world.gate, "waiting") <= gate.MAX_WAITING
        world.until(lambda: world.figure(world.gate, "slow") == before + count)
        assert world.figure(world.gate, "waiting") == 0


def test_an_agent_tells_another_tenant_nothing(world, alice):
    with world.hosts.tenants[1].dial(4600, "10.0.0.11") as connection:
        connection.sendall((65).to_bytes(4) + b"P" + alice.pseudonym.label.encode() + bytes(16))
        assert len(read_all(connection)) == 29  # the greeting
    assert "does not have this tenant's key" in world.agents[0].log()


def test_only_her_certificate_completes_a_handshake(world, alice):
    bob, carol = world.cloud.register("clinic.test"), world.cloud.register("library.test")
    assert [world.get(each).returncode for each in (alice, bob, carol)] == [0, 0, 0]
    seen = len(world.requests["clinic.test"])
    assert "alert certificate required" in alert(world, None, alice)
    for other in (bob, carol):
        assert "alert unknown ca" in alert(world, other, alice)
    assert "alert protocol version" in world.get(alice, "/", "--tls-max", "1.2").stderr
    assert len(world.requests["clinic.test"]) == seen


def test_a_session_does_not_resume_under_another_name(world, alice):
    bob = world.cloud.register("clinic.test")
    context = world.context(bob)
    with context.wrap_socket(world.dial(), server_hostname=bob.name) as tls:
        assert request(tls, bob).startswith(b"HTTP/1.1 200")
        session = tls.session
    with context.wrap_socket(world.dial(), server_hostname=alice.name, session=session) as tls:
        assert not tls.session_reused
        with pytest.raises(ssl.SSLError, match="unknown ca"):
            tls.recv(1)


def test_a_prober_sees_two_tenants_alike(world):
    def probe(holder):
        words = ["-connect", "192.0.2.2:443", "-servername", holder.name, "-trace", "-ign_eof"]
        command = [*world.hosts.visitor.prefix, "openssl", "s_client", *words, "-alpn", "h2"]
        text = subprocess.run(command, input="", capture_output=True, text=True).stdout
        label, issue = holder.pseudonym.label, holder.pseudonym.issue
        assert "CertificateRequest" in text and "clinic" not in text and "library" not in text
        text = text.replace(issue, "ISSUE").replace(label, "LABEL")
        # What is left is the same but for random bytes, times, and the lengths of signatures.
        lines = [line for line in text.splitlines() if not RANDOM.search(line)]
        return lines, re.search(r"pub:\n(.*\n){5}", text)[0]

    visitors = [
        world.cloud.register(site) for site in ("clinic.test", "clinic.test", "library.test")
    ]
    views, keys = zip(*map(probe, visitors), strict=True)
    assert len(views[0]) > 100 and views[0] == views[1] == views[2]
    assert len(set(keys)) == 3


def test_revoking_and_renewing_reach_open_connections(world, alice):
    def is_cut(tls, holder):
        with suppress(OSError):
            return not request(tls, holder)
        return True

    registry = world.cloud.registry
    with world.context(alice).wrap_socket(world.dial(), server_hostname=alice.name) as tls:
        assert not is_cut(tls, alice)
        renewed = world.cloud.unpack(*registry.renew(alice.pseudonym))
        world.until(lambda: is_cut(tls, alice))
    assert renewed.bookmark == alice.bookmark
    assert "alert unknown ca" in alert(world, alice, alice)
    with world.context(renewed).wrap_socket(world.dial(), server_hostname=alice.name) as tls:
        assert not is_cut(tls, renewed)
        before = world.figure(world.gate, "revoked")
        revoke = [*PACER, "pseudonyms", "revoke", world.cloud.config, alice.bookmark]
        subprocess.run(revoke, check=True)
        world.until(lambda: is_cut(tls, renewed) and world.figure(world.gate, "revoked") > before)
    assert "unrecognized name" in world.get(renewed).stderr


def test_the_agent_replaces_a_haproxy_that_died(world):
    carol, agent = world.cloud.register("library.test"), world.agents[1]
    [child] = subprocess.check_output(["pgrep", "-P", str(agent.pid)]).split()
    os.kill(int(child), signal.SIGKILL)
    world.until(lambda: world.get(carol).returncode == 0)
    assert "HAProxy has exited" in agent.log()


def test_through_a_tunnel_only_cells_cross(world, tmp_path):
    """The provider runs one tunnel for all tenants, and the visitor has only its public key."""
    visitor, provider, ids = world.hosts.visitor, world.hosts.gates[0], Identities(tmp_path)
    serve = ["serve", "--listen", "192.0.2.2:4500", "--identity", ids.server, "--allow-anyone"]
    serve += ["--to", "192.0.2.2:443", "--publish", "*.pop.test", "--cover", "2mbit"]
    serve += ["--publish", "pop.test=192.0.2.10:443", "--hide-clients", *POLITE, *CALM]
    connect = ["connect", "--peer", "192.0.2.2:4500", "--server-key", ids.server_key]
    connect += ["--proxy", "127.0.0.1:1080", *POLITE, *CALM]
    proxied = ["--noproxy", "", "--proxy", "socks5h://127.0.0.1:1080"]

    def fetch(name):
        return world.get(None, "/", *proxied, name=name, gate=":", cookie=False)

    with (
        Instance(serve, tmp_path / "serve.log", provider.prefix),
        Instance(connect, tmp_path / "connect.log", visitor.prefix) as client,
        world.capture() as packets,
    ):
        client.wait_until_up()
        assert "Which site?" in fetch(SimpleNamespace(name="pop.test")).stdout
        for site in ("clinic.test", "library.test"):
            holder = world.cloud.register(site)
            assert f"<h1>{site}" in world.get(holder, "/", *proxied, gate=":").stdout
        assert fetch(SimpleNamespace(name=f"two.{holder.name}")).returncode == 97  # the proxy's
    assert {(packet.p, 4500 in (packet.data.sport, packet.data.dport)) for packet in packets} == {
        (socket.IPPROTO_UDP, True)
    }
    assert not any(b"pop.test" in bytes(p) for p in packets)


def test_a_new_key_breaks_no_bookmark(world, alice, monkeypatch):
    done = subprocess.check_output([*PACER, "pseudonyms", "rotate", world.cloud.config], text=True)
    assert done.startswith("2 keys")
    monkeypatch.setattr("pacer.pseudonyms.registry.NEW_KEY_AFTER", 0)
    bob, (new, old) = world.cloud.register("clinic.test"), world.cloud.registry.name_keys()
    made_by = [names.Keyring([key]).tenant(bob.pseudonym.label) for key in (new, old)]
    assert made_by == [1, None]
    world.until(lambda: world.get(bob).returncode == 0)
    assert "<h1>clinic.test" in world.get(alice).stdout
