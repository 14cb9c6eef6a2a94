"""Stock nginx and HAProxy, with keys that they never see."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from pacer.base.native import NATIVE
from pacer.keycentre import admin, lab
from pacer.keycentre.node import abi
from pacer.lab.checkout import REPOSITORY
from pacer.lab.servers import free_ports, read_all
from pacer.runtime import instances, keynode
from pacer.service import certificates
from support.keys import in_memory, on_disk, rsa_key

VERSIONS = ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3
NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def three_keys():
    return {
        "p256": certificates.new_key(),
        "p384": ec.generate_private_key(ec.SECP384R1()),
        "rsa": rsa_key(),
    }


def provider():
    return subprocess.check_output(
        [REPOSITORY / "scripts/build-pkcs11-provider"], text=True
    ).strip()


def haproxy(world, host, names):
    """As the manual sets it up."""
    folder, ports = host.folder, dict(zip(names, free_ports(len(names)), strict=True))
    manual = (REPOSITORY / "Documentation/keys.md").read_text()
    settings = manual.split("```ini\n")[1].split("```")[0]
    (folder / "openssl.cnf").write_text(f"{settings}module = {provider()}\n")
    (folder / "haproxy.cfg").write_text(
        "defaults\n mode http\n timeout client 60s\n"
        + "".join(
            f"frontend {name}\n bind 127.0.0.1:{port} ssl crt {host.runtime}/{name}.pem\n"
            " http-request return status 200\n"
            for name, port in ports.items()
        )
    )
    env = host.environment | {"OPENSSL_CONF": str(folder / "openssl.cnf")}
    words = [lab.program("haproxy"), "-W", "-f", folder / "haproxy.cfg"]
    server = lab.WebServer(world.stack, words, folder / "haproxy.log", env)
    server.ports = ports
    server.wait_to_say("Loading success")
    return server


def store_pid(host):
    pid = host.agent.process.pid
    [child] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(child)


def failing(servers, trusted):
    return [
        (server.log.name, name, version.name)
        for server in servers
        for name, port in server.ports.items()
        for version in VERSIONS
        if not lab.serves(port, trusted[name], version=version)
    ]


@pytest.fixture(scope="module")
def site(lasting_world):
    world, keys, trusted = lasting_world, {}, {}
    home = world.home().start()
    world.fresh_policy(home)
    for store in ("process", "tpm"):
        for kind, key in three_keys().items():
            keys[name := f"{kind}-{store}"] = key
            trusted[name] = world.lease(home, name, key, store)
    host = world.node(home, 0)
    servers = [world.nginx(host, *keys), haproxy(world, host, keys)]
    return SimpleNamespace(home=home, host=host, keys=keys, trusted=trusted, servers=servers)


def test_every_key_in_every_store(site):
    assert failing(site.servers, site.trusted) == []


def test_no_key_is_in_a_servers_memory_or_on_a_disk(site, world):
    assert failing(site.servers, site.trusted) == []
    pids = [pid for server in site.servers for pid in server.pids()]
    assert len(pids) == 4
    for key in site.keys.values():
        assert not any(in_memory(pid, key) for pid in pids)
        assert on_disk(site.host.folder, key) == on_disk(site.home.folder, key) == []

    # The same search, where nginx has loaded the same keys from files.
    files = {name: (world.folder / f"{name}.crt", world.folder / name) for name in site.keys}
    for name, key in site.keys.items():
        certificates.Pair(site.trusted[name], key).write(*files[name])
    plain = lab.nginx(world.stack, world.folder / "web", files, {})
    assert failing([plain], site.trusted) == []
    for name, key in site.keys.items():
        assert [in_memory(pid, key) for pid in plain.pids()] == [True, True]
        assert on_disk(world.folder, key) == [name]


def test_status_and_metrics(site):
    node, home = (
        instances.ask(d.process.pid, "status") for d in (site.host.agent, site.home.daemon)
    )
    assert node["problems"] == home["problems"] == []
    assert sum("in the tpm store" in line for line in node["description"]) == 3
    assert {s["name"]: s["value"] for s in node["samples"]}["pacer_keys_lease_seconds"] > 0
    assert {s["name"]: s["value"] for s in home["samples"]}["pacer_keys_leases_total"] >= 1


def test_servers_survive_restarts_even_with_the_centre_down(site):
    site.home.daemon.stop(signal.SIGKILL)
    os.kill(store_pid(site.host), signal.SIGKILL)
    site.host.agent.wait_to_say("starting another")
    lab.until(lambda: not failing(site.servers, site.trusted), "a new store")
    site.host.agent.stop(signal.SIGKILL)
    lab.until(lambda: len(failing(site.servers, site.trusted)) == 24, "the store to end")
    site.host.agent.start()
    lab.until(lambda: not failing(site.servers, site.trusted), "the saved leases")

    # A reset of the TPM voids all that was saved, and the centre must send it again.
    site.home.start()
    site.host.agent.stop()
    site.host.tpm.stop()
    site.host.tpm.start()
    site.host.agent.start()
    lab.until(lambda: not failing(site.servers, site.trusted), "new leases")


@pytest.mark.parametrize("store", ["process", "tpm"])
def test_rotation_drops_no_connection(world, store):
    home = world.home().start()
    world.fresh_policy(home)
    old = world.lease(home, "www", certificates.new_key(), store)
    pids = world.folder / "pids"
    pids.touch()
    host = world.node(home, 0, lines=f"on_change = 'xargs -r -a {pids} kill -HUP'")
    web = world.nginx(host, "www")
    pids.write_text(str(web.process.pid))
    port, page = web.ports["www"], os.urandom(300_000)
    (host.folder / "web/page").write_bytes(page)
    new = certificates.issue(None, [lab.HOST, "new.test"][::-1], key=rsa_key())
    new.write(world.folder / "new.crt", world.folder / "new.key")

    outcomes, done = [], threading.Event()

    def visit():
        while not done.wait(0.01):
            outcomes.append(lab.serves(port, old, new.certificate))

    (visitor := threading.Thread(target=visit)).start()
    world.stack.callback(done.set)
    with lab.connection(port, [old]) as download:
        download.sendall(b"GET /files/page HTTP/1.0\r\n\r\n")
        start = download.recv(1)
        admin.add_key(home.records, "www", world.folder / "new.key", world.folder / "new.crt", 3600)
        lab.until(lambda: lab.serves(port, new.certificate), "the new key")
        assert (start + read_all(download)).endswith(page)
    done.set()
    visitor.join()
    assert outcomes and all(outcomes)

    # A server that never reloads keeps the old key, until the overlap ends.
    pids.write_text("")
    home.add("www", certificates.new_key())
    host.agent.until(lambda: host.agent.log.read_text().count("holding www") == 3, "a third key")
    lab.until(lambda: len(web.pids()) == 2, "the old worker to end")
    assert lab.serves(port, new.certificate)
    home.add("www", certificates.new_key(), overlap=0)
    lab.until(lambda: not lab.serves(port, new.certificate), "the overlap to end")


def test_a_pkcs11_token_does_the_work(world):
    env = {"SOFTHSM2_CONF": str(world.folder / "softhsm.conf")}
    (tokens := world.folder / "tokens").mkdir()
    Path(env["SOFTHSM2_CONF"]).write_text(f"directories.tokendir = {tokens}\nlog.level = ERROR\n")
    words = "softhsm2-util --init-token --free --label edge --pin 1234 --so-pin 4321"
    subprocess.run(words.split(), env=os.environ | env, check=True, capture_output=True)
    (world.folder / "pin").write_text("1234\r\n")
    home, keys = world.home().start(), three_keys()
    world.fresh_policy(home)
    trusted = {name: world.lease(home, name, key) for name, key in keys.items()}
    token = (
        '[token]\nmodule = "/usr/lib/softhsm/libsofthsm2.so"\nlabel = "edge"\npin_file = "../pin"'
    )
    host = world.node(home, 0, env=env, tables=token)
    web = world.nginx(host, *keys)
    assert failing([web], trusted) == []
    assert not any(on_disk(world.folder, key) for key in keys.values())
    if os.geteuid() == 0:  # SoftHSM keeps its objects encrypted, and the store kept no copy
        assert not any(in_memory(store_pid(host), key) for key in keys.values())

    host.agent.stop()
    (world.folder / "pin").write_text("0000")
    host.agent.start()
    assert host.agent.process.wait(60) == 2
    assert "refuses this PIN" in host.agent.log.read_text()


@as_root
def test_root_finds_a_key_in_the_process_store_until_it_is_revoked(world):
    home, keys = world.home().start(), three_keys()
    world.fresh_policy(home)
    trusted = {name: world.lease(home, name, key) for name, key in keys.items()}
    host = world.node(home, 0, lines='provider = "default"')
    assert failing([world.nginx(host, *keys)], trusted) == []
    assert all(in_memory(store_pid(host), key) for key in keys.values())
    assert not any(in_memory(host.agent.process.pid, key) for key in keys.values())
    admin.revoke(home.records, "group", "edge")
    host.agent.wait_to_say("holding nothing")
    assert not any(in_memory(store_pid(host), key) for key in keys.values())


def as_user(uid, action):
    os.seteuid(uid)
    try:
        return action()
    finally:
        os.seteuid(0)


@as_root
def test_only_named_users_sign_and_read(world):
    home = world.home().start()
    world.fresh_policy(home)
    (world.folder / "secret").write_bytes(secret := os.urandom(100))
    admin.add_secret(home.records, "shared", world.folder / "secret")
    admin.grant(home.records, "shared", "edge", ["v1"], "process")
    world.lease(home, "www", certificates.new_key())
    host = world.node(home, 0, lines="users = [1001]", tables="[readers.shared]\nusers = 1002")
    host.wait_for("www")
    world.folder.chmod(0o755)

    def answers(name):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.connect(str(host.runtime / name))
            try:
                client.send(bytes(abi.REQUEST.size))
                return client.recv(100) == abi.STATUS.pack(abi.CKR_ARGUMENTS_BAD)
            except ConnectionError:
                return False

    for uid in (1001, 1002):
        assert as_user(uid, lambda: [*map(answers, abi.SOCKETS.values())]) == [uid == 1001] * 2
    assert as_user(1002, lambda: keynode.read(host.runtime / "shared.secret")) == secret
    with pytest.raises(keynode.Withheld):
        as_user(1001, lambda: keynode.read(host.runtime / "shared.secret"))


@as_root
def test_the_stores_memory_is_locked_and_closed_to_its_own_user(site, world):
    for pid in (store_pid(site.host), site.host.agent.process.pid):
        locked = Path(f"/proc/{pid}/status").read_text().split("VmLck:")[1].split()[0]
        assert (int(locked) > 0) == ("allow_swap" not in site.host.config.read_text())
    world.folder.chmod(0o755)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    words = [shutil.copy(NATIVE / "pacer-keystore", world.folder), "-s", "-f99"]
    with subprocess.Popen(words, stdin=theirs, user=NOBODY, group=NOBODY) as store, ours, theirs:
        ours.send(abi.COMMAND.pack(abi.LEASE, 0, b""))
        ours.recv(4)
        look = subprocess.run(
            ["cat", f"/proc/{store.pid}/environ"], user=NOBODY, group=NOBODY, capture_output=True
        )
        assert b"Permission denied" in look.stderr
