"""Each kind of revocation stops whom it names, and nobody else.

Leases last five minutes unless a test says otherwise, so it is not their end that stops a node.
"""

import json
import shutil
import signal
import subprocess

import pytest

from pacer.keycentre import admin, lab
from pacer.keycentre.node import agent
from pacer.lab import tunnel
from pacer.lab.postgres import postgres
from pacer.lab.servers import echo, tcp_server
from pacer.lab.traffic import assert_port_echoes
from pacer.runtime import keynode
from pacer.service import certificates
from pacer.service.web import Refusal
from support.keys import log

STORES = "process", "tpm"


def test_each_kind(world):
    home = world.home().start()
    records, groups = home.records, ["east", "west"]
    world.fresh_policy(home)
    names = {f"{n}-{store}": store for n in ("a", "b", "c") for store in STORES}
    trusted = {n: world.lease(home, n, certificates.new_key(), s, groups) for n, s in names.items()}
    hosts = [world.node(home, number, group) for number, group in enumerate(groups)]
    webs = [world.nginx(host, *names) for host in hosts]

    def serving(number):
        return {
            name for name, port in webs[number].ports.items() if lab.serves(port, trusted[name])
        }

    def expect(first, second):
        for number, letters in enumerate((first, second)):
            wanted = {name for name in names if name[0] in letters}
            lab.until(lambda: serving(number) == wanted, f"only {letters!r}")  # noqa: B023

    def invite_again():
        hosts[1].agent.stop()
        hosts[1].configure(admin.invite(records, "edge1", "west", None))
        hosts[1].agent.start()
        expect("ab", "a")

    expect("abc", "abc")
    for store in STORES:
        admin.revoke(records, "key", f"c-{store}")
    expect("ab", "ab")
    changes = hosts[0].agent.log.read_text().count("holding")
    for store in STORES:
        admin.revoke(records, "key", f"b-{store}", "west")
    expect("ab", "a")

    admin.revoke(records, "node", "edge1")
    expect("ab", "")
    hosts[1].agent.wait_to_say("(check: revoked)")
    invite_again()
    admin.revoke(records, "credential", log(home, "grant")[-1]["credential"][:8])
    expect("ab", "")
    invite_again()
    admin.revoke(records, "group", "west")
    expect("ab", "")
    hosts[1].agent.wait_to_say("(check: group)")

    assert "refused" not in hosts[0].agent.log.read_text()
    # It may log the last of its own changes late.
    assert hosts[0].agent.log.read_text().count("holding") <= changes + 1
    kinds = {kind for entry in log(home, "revocation") for kind in entry}
    assert kinds == {"key", "from", "node", "credential", "group"}


def test_a_cut_off_node_stops_when_its_lease_ends(world):
    home = world.home(lines='lease = "6s"').start()
    world.fresh_policy(home)
    trusted = {s: world.lease(home, s, certificates.new_key(), s) for s in STORES}
    host = world.node(home, 0)
    web = world.nginx(host, *STORES)

    def serving():
        return [lab.serves(web.ports[store], trusted[store]) for store in STORES]

    lab.until(lambda: len(log(home, "renewal")) >= 2 and all(serving()), "two renewals")
    home.daemon.stop()
    lab.until(lambda: not any(serving()), "the lease to end")
    home.start()
    lab.until(lambda: all(serving()), "a new lease")

    # The process store keeps time by itself.
    host.agent.process.send_signal(signal.SIGSTOP)
    world.stack.callback(host.agent.process.send_signal, signal.SIGCONT)
    lab.until(lambda: not lab.serves(web.ports["process"], trusted["process"]), "the lease to end")


def test_secrets_rotate_and_are_withdrawn(world):
    home = world.home().start()
    world.fresh_policy(home)

    def add(secret):
        (world.folder / "secret").write_bytes(secret)
        admin.add_secret(home.records, "shared", world.folder / "secret")

    add(first := b"\xef\xbb\xbf first\r\n\0")
    admin.grant(home.records, "shared", "edge", ["v1"], "process")
    host = world.node(home, 0)
    host.agent.wait_to_say("holding shared")
    path = host.runtime / "shared.secret"
    assert subprocess.check_output([*lab.PACER, "keys", "read", path]) == first
    lease = keynode.Lease(path)
    add(second := bytes(range(256)) * 64)
    lab.until(lease.refresh, "the new secret")
    assert lease.secret == second
    admin.revoke(home.records, "key", "shared")
    with pytest.raises(keynode.Withheld):
        lab.until(lease.refresh, "the secret to go")


def test_pacer_serve_takes_its_identity_from_the_node(world):
    home, ids = world.home().start(), tunnel.Identities(world.folder)
    world.fresh_policy(home)
    admin.add_secret(home.records, "tunnel", ids.server)
    admin.grant(home.records, "tunnel", "edge", ["v1"], "process")
    text = ids.server.read_bytes().strip()
    ids.server.unlink()
    host = world.node(home, 0)
    host.agent.wait_to_say("holding tunnel")
    ids.serving[1] = host.runtime / "tunnel.secret"
    with (
        tcp_server(echo) as backend,
        tunnel.serve(host.folder, ids, backend, "--learn") as server,
        tunnel.connect(world.folder, ids, server.port) as client,
    ):
        assert_port_echoes(client.port)
        assert not any(text in f.read_bytes() for f in world.folder.rglob("*") if f.is_file())
        admin.revoke(home.records, "node", "edge0")
        assert server.process.wait(60) == 1
        assert "withholds this secret" in server.log()


def test_an_authority_apart(world):
    authority, centre = world.home("authority", role="authority"), world.home(role="centre")
    for one, other in ((authority, centre), (centre, authority)):
        one.configure(
            subprocess.check_output([*lab.PACER, "keys", "card", "-c", other.config], text=True)
        )
    authority.start(), centre.start()
    first, second = (world.member(authority, number) for number in (0, 1))
    assert first.present() == "grant"
    admin.record(centre.records, "v1", first.id, None)
    world.lease(centre, "www", certificates.new_key())
    assert first.present() is second.present() is None

    # The centre has learnt no name and no EK, and a new credential shares no key with the old.
    def stored(home):
        return b"".join(path.read_bytes() for path in home.folder.glob("centre.db*"))

    for telling in (b"edge0", first.tpm.ek_fingerprint().encode()):
        assert telling in stored(authority) and telling not in stored(centre)
    again = agent.join(first.node, first.tpm)
    keys = first.tpm.derive(again.salt)
    assert {keys.ak, keys.delivery}.isdisjoint({first.keys.ak, first.keys.delivery})

    # A credential that the centre revokes takes its node along, and that node's other credentials.
    admin.revoke(centre.records, "credential", first.id)
    assert first.present() == "revoked"
    first.credential, first.keys = again.credential, keys
    other = json.loads(again.credential.body)["id"]
    lab.until(lambda: {"credential": other} in log(centre, "revocation"), "the authority's answer")
    assert (first.present(), second.present()) == ("revoked", None)
    with pytest.raises(Refusal, match="check: node"):
        agent.join(first.node, first.tpm)

    admin.revoke(authority.records, "node", "edge1")
    lab.until(lambda: {"credential": second.id} in log(centre, "revocation"), "the authority")
    assert second.present() == "revoked"


def test_two_centres_on_postgresql(world):
    database = f'database = "{world.stack.enter_context(postgres())}"'
    one = world.home("one", lines=database).start()
    (world.folder / "two").mkdir()
    shutil.copy(one.folder / "master.key", world.folder / "two")
    two = world.home("two", lines=database).start()
    world.fresh_policy(one)
    trusted = world.lease(one, "www", certificates.new_key())

    member = world.member(one, 0)
    evidence = member.evidence()
    member.centre = agent.Client(admin.card(two.records))
    assert member.present(evidence) is None
    member.centre = agent.Client(admin.card(one.records))
    assert member.present(evidence) == "nonce"

    port = world.nginx(world.node(two, 1), "www").ports["www"]
    assert lab.serves(port, trusted)
    admin.revoke(one.records, "node", "edge1")
    lab.until(lambda: not lab.serves(port, trusted), "the other centre's node to stop")
    assert len(log(one, "grant")) == 2


def test_the_demo():
    shown = subprocess.run([*lab.PACER, "demo", "keys"], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    assert (shown.stdout.count("200 OK"), shown.stdout.count("handshake fails")) == (3, 1)
