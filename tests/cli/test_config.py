import re
import subprocess
import sys

import pytest

from pacer import abi, config
from pacer.base.units import MS
from pacer.config import settings
from pacer.config.shape import Cover
from pacer.lab.tunnel import make_key
from pacer.runtime import limits

TEXT = """format = 1
listen = ["127.0.0.1:4500", "[::1]:4500"]

[engine]
flows = 100

[shape.pages]
schedules = "site.toml"

[shape.browsing]
cover = "20mbit"
burst = "2s"

[service.0]
to = "127.0.0.1:8443"
names = ["Bücher.example", "api.example:8443"]

[service.3]
to = "127.0.0.1:22"

[client.Ann]
key = "ann.key"
shape = "browsing"
services = [0]

[server.db]
peer = "127.0.0.2:4500"
key = "db.key"
local.1 = "127.0.0.1:11211"
max_rate = "1gbit"
"""


@pytest.fixture
def path(tmp_path):
    make_key(tmp_path / "ann.key"), make_key(tmp_path / "db.key")
    (tmp_path / "site.toml").write_text("[class.1]\ncells = 30000")
    (tmp_path / "pacer.toml").write_text(TEXT)
    return tmp_path / "pacer.toml"


def test_it_reads(path):
    loaded = config.load(path)
    assert list(map(str, loaded.listen)) == ["127.0.0.1:4500", "[::1]:4500"]
    assert loaded.engine == settings.Engine(flows=100)
    assert loaded.shapes["browsing"] == Cover(20 * 10**6, 20 * 10**6, 2000 * MS)
    assert loaded.services[0].names == ("xn--bcher-kva.example:443", "api.example:8443")
    [ann], [db] = loaded.clients, loaded.servers
    assert (ann.name, ann.shape, ann.services) == ("Ann", "browsing", (0,))
    assert (str(db.local[1]), db.terms.max_rate) == ("127.0.0.1:11211", 10**9)
    assert repr(ann.key.secret) not in repr(loaded)


def test_as_people_save_it(path, saved):
    clean = config.load(path)
    for file in path.parent.iterdir():
        file.write_bytes(saved(file.read_text()))
    assert config.load(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("flows", "flow", r":5: \[engine\] flow .* did you mean flows"),
        ("flows = 100", "flows = 65537", ":5: .* from 1 to 65536"),
        ("flows = 100", "tunnels = 1", "2 tunnels are past the engine's limit of 1"),
        ("flows = 100", "classes = 0", "1 classes are past the engine's limit of 0"),
        ("flows = 100", 'memory = "64MiB"', "30,000 cells needs 86.4 MB"),
        ("flows = 100", "cell = 1200", "counts cells of 1440 bytes"),
        ('"20mbit"', '"20mb"', ":11: .* not a rate"),
        ('"20mbit"', '"1kbit"', "at least 2.88kbit"),
        ('"20mbit"', '"50gbit"', "limit is 4,096"),
        ('burst = "2s"', "learn = true", ":10: .* exactly one of"),
        ('cover = "20mbit"', "learn = true", ":12: .* belongs with cover"),
        ('"127.0.0.1:22"', '"127.0.0.1"', ":19: .* not an address"),
        ('"127.0.0.1:22"', '"0.0.0.0:22"', ":19: .* can't be called"),
        ('to = "127.0.0.1:22"', "", r":18: \[service.3\] lacks to"),
        (':22"', ':22"\nnames = "API.example:8443"', "published twice"),
        ("service.3", "service.255", ":18: .* from 0 to 254"),
        ("api.example", "api;example", ":16: .* not a host name"),
        ("client.Ann", 'client."a\\"b"', "can't name a peer"),
        ('shape = "browsing"', "", ":21: .* pages, browsing"),
        ("services = [0]", "services = [1]", r":24: .* add \[service.1\]"),
        ('"db.key"', '"ann.key"', "hold the same key"),
        ('"db.key"', '"none.key"', "none.key: No such file"),
        ('"db.key"', '"site.toml"', "a key file has one line"),
        ('max_rate = "1gbit"', 'proxy = "127.0.0.1:11211"', "two listeners"),
        ("listen =", "# listen =", "add listen"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_cure(run, path, old, new, message):
    path.write_text(TEXT.replace(old, new))
    for flags in (["--check"], []):
        status, said = run("up", path, *flags)
        assert status == 2 and re.search(message, said), said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("serve --listen 127.0.0.1:0 --to 127.0.0.1:9", "one of the arguments"),
        ("serve --listen 127.0.0.1:0 --to 127.0.0.1:9 --learn --burst 1s", "with --cover"),
        ("serve --listen 127.0.0.1:0 --to 127.0.0.1:9 --cover 20", "not a rate"),
        ("serve --listen 127.0.0.1:70000 --to 127.0.0.1:9 --learn", "not an address"),
        ("serve --listen 127.0.0.1:0 --to 127.0.0.1:9 --learn --guard 2ms", "shorter than"),
        ("connect --peer 127.0.0.1:9", "needs a listener"),
    ],
)
def test_bad_flags(run, path, line, message):
    status, said = run(*line.split(), "--key", "ann.key")
    assert status == 2 and message in said, said


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize("epoch_ns", [120_000, MS, 10 * MS])
def test_the_engine_is_sized_to_what_is_asked(path, private, epoch_ns):
    path.write_text(TEXT.replace("20mbit", "3gbit"))
    loaded = config.load(path)
    sized = limits.size(loaded, epoch_ns, private)
    limits.check(loaded, sized, epoch_ns)
    assert sized.cells_per_epoch * sized.cell * 8 / epoch_ns > 3
    assert sized.tx_blocks * abi.BLOCK > 2 * 30000 * sized.cell


def test_an_invitation(run, path):
    assert run("invite", "bob@example.org")[0] == 2  # which shape?
    assert run("invite", "bob@example.org", "--shape", "pages", "-o", "bob")[0] == 0
    assert path.read_text().startswith(TEXT)
    bob, [theirs] = (
        config.load(path).clients[-1],
        config.load(path.parent / "bob/pacer.toml").servers,
    )
    assert (bob.name, bob.shape, bob.key) == ("bob@example.org", "pages", theirs.key)
    assert (str(theirs.peer), list(theirs.local)) == ("127.0.0.1:4500", [0, 3]) and theirs.proxy
    assert bob.key.path.stat().st_mode & 0o077 == theirs.key.path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("words", [["ann"], ["../up"], ["cy", "-o", "."], ["cy", "-o", "ann.key"]])
def test_a_failed_invitation_changes_nothing(run, path, words):
    def files():
        return {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()}

    before = files()
    assert run("invite", *words, "--shape", "pages")[0] == 2
    assert files() == before


def test_tunnels_need_no_numpy():
    commands = ["serve", "connect", "up", "status", "reload", "invite", "genkey", "demo"]
    modules = [f"pacer.commands.{name}" for name in commands]
    modules += ["pacer.runtime.proxy", "pacer.runtime.metrics"]
    script = f"import sys, {', '.join(modules)}; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("flows = 100", 'guard = "2ms"', 2, "shorter than `epoch`"),
        ("flows = 100", 'hypaced = "socket"\ncpu = 0', 2, "`cpu` is the provider's"),
        ("flows = 100", 'metrics = "0.0.0.0:11211"', 2, "two listeners"),
        ("flows = 100", "cpu = 1023", 1, "can't attach"),
        ("flows = 100", 'export_keys = "none/keys"', None, "none/keys|can't attach"),
        ("format = 1", 'log = "none/events.log"', 2, "can't write"),
        ("format = 1", 'log = "site.toml"', 2, "not an event log"),
        ('"127.0.0.1:0"', '"127.0.0.1:9", "0.0.0.0:9"', 2, "two listeners"),
        ('"127.0.0.1:0"', '"192.0.2.99:0"', 1, "an address of this machine"),
        (':22"', ':22"\nhide_clients = true\nproxy_protocol = true', 2, "drop one"),
    ],
)
def test_check_refuses_what_a_start_does(run, path, old, new, status, message):
    text = TEXT.replace('"127.0.0.1:4500", "[::1]:4500"', '"127.0.0.1:0"').replace(old, new)
    text = text.replace("[engine]", "[engine]\npriority = 0\ntunnels = 2")
    path.write_text(text if "metrics" in new else text.replace(":11211", ":0"))
    for flags in (["--check"], []):
        got, said = run("up", path, *flags)
        assert got == (status or got or 1) and re.search(message, said), said


def test_check_passes_a_good_file_and_names_a_key_that_is_gone(run, path):
    path.write_text(TEXT.replace(', "[::1]:4500"', ""))
    status, said = run("up", "--check", path)
    assert status == 0 and "client Ann: shape browsing, to 127.0.0.1:8443" in said
    (path.parent / "ann.key").unlink()
    status, said = run("up", "--check", path)
    assert status == 2 and "ann.key: No such file" in said


@pytest.mark.parametrize(("given", "port"), [("a.example", 7000), ("a.example:9", 9)])
def test_an_invitation_has_the_servers_port(run, path, given, port):
    path.write_text(TEXT.replace(":4500", ":7000"))
    assert run("invite", "cy", "--shape", "pages", "--peer", given)[0] == 0
    assert f'peer = "a.example:{port}"' in (path.parent / "cy/pacer.toml").read_text()


def test_a_wait_to_start_is_bounded_and_is_not_bad_input(run, path, monkeypatch):
    monkeypatch.setattr("pacer.runtime.supervisor.START_WITHIN", 0)
    line = "connect --peer 127.0.0.1:9 --local 127.0.0.1:0 --hypaced none --key ann.key"
    status, said = run(*line.split())
    assert status == 1 and "ask the provider" in said
