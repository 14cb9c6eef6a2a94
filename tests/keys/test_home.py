"""The commands at home: bad input, the audit log, crashes, and backups."""

import gzip
import json
import shutil
import signal
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from pacer.keycentre import lab, settings
from pacer.keycentre.inventory import inventory
from pacer.lab.checkout import REPOSITORY
from pacer.lab.postgres import postgres
from pacer.main import main
from pacer.service import certificates
from support.keys import log, spellings


@pytest.fixture
def home(world, monkeypatch, capsys):
    made = world.home()
    world.fresh_policy(made)
    monkeypatch.chdir(made.folder)
    monkeypatch.setenv("PACER_KEYS_CONFIG", "centre.toml")
    certificates.issue(None, [lab.HOST]).write(made.folder / "a.crt", made.folder / "a.key")

    def keys(line, status=0):
        try:
            found = main(["keys", *line.split()])
        except SystemExit as error:
            found = error.code
        shown = capsys.readouterr()
        assert found == status, shown.err
        return shown.err if status else shown.out

    made.keys = keys
    keys("add WWW a.key --certificate a.crt")
    keys("grant www --group edge --policy v1 --store tpm")
    made.invitation = keys("invite edge1 --group edge")
    return made


def test_listing(home):
    shown = [line.split() for line in home.keys("list").splitlines()]
    assert ["edge", "www", "v1", "tpm"] in shown and ["edge1", "edge", "invited"] in shown
    assert json.loads(home.keys("list --json"))["keys"][0]["state"] == "current"
    assert [line.split()[3] for line in home.keys("log").splitlines()] == [
        "key",
        "rule",
        "invitation",
    ]
    assert json.loads(home.keys("log --json --last 1"))["facts"]["node"] == "edge1"


def test_bad_input_changes_nothing(home):
    certificates.issue(None, [lab.HOST], days=-0.01).write(
        *map(home.folder.joinpath, ("old.crt", "old.key"))
    )
    small = certificates.issue(None, [lab.HOST], key=rsa.generate_private_key(65537, 1024))
    small.write(home.folder / "small.crt", home.folder / "small.key")
    (home.folder / "large").write_bytes(bytes(16385))
    home.keys("add shared a.crt")
    home.keys("add gone a.key --certificate a.crt")
    home.keys("grant gone --group edge --policy v1 --store tpm")
    home.keys("revoke key gone")
    before = home.keys("log")
    for line, words in {
        "init other:1": "centre.toml exists",
        "init other:1 -c new/centre.toml": "--manufacturers",
        "init other:1 -c new/centre.toml --manufacturers a.key": "a.key: not a whole certificate",
        "init http://other/x": "not an address",
        "add ../x a.key": "not a name",
        "add x a.crt --certificate a.crt": "a.crt: not a whole private key",
        "add x a.key --certificate old.crt": "not for the key",
        "add x old.key --certificate old.crt": "expired",
        "add x small.key --certificate small.crt": "RSA-2048",
        "add x large": "16,384 bytes",
        "add x missing": "missing: No such file",
        "add www a.crt": "give its --certificate",
        "add gone a.key": "granted to the TPM store",
        "grant shared --group edge --policy v1 --store tpm": "leave out --store",
        "grant ww --group edge --policy v1": "no key ww",
        "grant www --group edge --policy v1 --policy v2": "no policy v2",
        "record v1 edge1": "exists",
        "record v2 edge1": "has not attested",
        "revoke node edge2": "no node edge2",
        "revoke group egde": "no group egde",
        "revoke credential 12345678": "pacer keys log",
        "revoke key www --group other": "has no key www",
        "revoke node edge1 --group edge": "only with",
        "trim 99": "no entry 99",
        "backup a.key": "exists",
        "restore a.key": "not a whole backup",
        "node -c centre.toml": "centre.toml:2: role is not a key here",
    }.items():
        assert words in home.keys(line, 2), line
    assert home.keys("log") == before and len(inventory(home.records)["grants"]) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(home, encoding):
    (node := home.folder / "node.toml").write_text(home.invitation)
    before = settings.read_node(node)
    for name in ("node.toml", "centre.toml", "master.key", "a.key", "a.crt"):
        path = home.folder / name
        path.write_text(f"# Mine\n\n{path.read_text()}\n\n", encoding, newline="\r\n")
    assert settings.read_node(node) == before
    home.keys("add www a.key --certificate a.crt")


def test_a_wrong_master_key(home, world):
    shutil.copy(world.home("other").folder / "master.key", home.folder)
    assert "not the master key" in home.keys("list", 2)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE keys_log SET facts = '{}' WHERE number = 2",
        "UPDATE keys_log SET number = 9 WHERE number = 2",
        "DELETE FROM keys_log WHERE number = 2",
        "DELETE FROM keys_log WHERE number = 1",
    ],
)
def test_an_altered_log(home, change):
    with home.records.writing() as db:
        db.exec_driver_sql(change)
    assert "the log has been altered" in home.keys("log", 1)


def test_a_trimmed_log_still_checks(home):
    for through in (1, 2):
        home.keys(f"trim {through}")
    assert [line.split()[0] for line in home.keys("log").splitlines()] == ["3", "4", "5"]


def test_a_crash_in_the_middle_of_a_write(home):
    """The process is killed after each statement of a rotation in turn, and at last let finish."""
    script = """
import os, signal, sqlalchemy
from pathlib import Path
from pacer.keycentre import admin, inventory, records, settings
def opened():
    return records.Records(settings.read_home(Path("centre.toml")))
def state():
    ours = opened()
    found = inventory.inventory(ours), list(ours.entries())
    ours.close()
    return found
before = state()
for last in range(1, 100):
    if not os.fork():
        ours, count = opened(), iter(range(1, 100))
        @sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
        def crash(*_):
            if next(count) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        admin.add_key(ours, "www", Path("a.key"), Path("a.crt"), 60)
        os.kill(os.getpid(), signal.SIGTERM)
    if os.wait()[1] == signal.SIGTERM:
        break
    assert state() == before
print(last)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) > 6
    assert len(inventory(home.records)["keys"]) == len(log(home, "key")) == 2


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_node_carries_on_with_a_restored_centre(home, world, kind):
    key = certificates.read_key(home.folder / "a.key")
    home.start()
    member = world.member(home, 0)
    assert member.present() is None
    home.keys("backup saved")
    before = inventory(home.records), list(home.records.entries())
    saved = gzip.decompress((home.folder / "saved").read_bytes())
    assert not any(piece in saved for piece in spellings(key))
    assert "is in use" in home.keys("restore saved", 2)
    home.daemon.stop(signal.SIGKILL)

    database = "new.db" if kind == "sqlite" else world.stack.enter_context(postgres())
    home.configure(f'database = "{database}"\n')
    (home.folder / "cut").write_bytes((home.folder / "saved").read_bytes()[:-30])
    (home.folder / "edited").write_bytes(gzip.compress(saved.replace(b'"tpm"', b'"process"')))
    assert "not a whole backup" in home.keys("restore cut", 2)
    assert "damaged" in home.keys("restore edited", 2)
    home.keys("restore saved")
    assert (inventory(home.records), list(home.records.entries())[:-1]) == before
    home.start()
    assert member.present() is None


def test_the_manual_names_every_setting():
    manual = (REPOSITORY / "Documentation/keys.md").read_text()
    names = {*settings.Home.__annotations__, *settings.Node.__annotations__} - {"path"}
    assert [name for name in names if f"`{name}`" not in manual] == []
