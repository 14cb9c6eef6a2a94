"""Key files of each kind, and the files and folders of clients."""

import subprocess
import time

import pytest

from pacer.base.errors import InputError
from pacer.config import keys, roster
from pacer.config.roster import Member, Roster
from pacer.lab.instance import PACER

A, B, C = (keys.text_of(bytes([n]) * 32, keys.PUBLIC) for n in (1, 2, 3))


def names(found):
    return sorted(member.name for member in found.members.values())


def test_pubkey_gives_the_vector_of_rfc_7748():
    private = bytes.fromhex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a")
    public = bytes.fromhex("8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a")
    saved = f"# mine\r\n{keys.text_of(private, keys.PRIVATE)}\r\n".encode("utf-16")
    printed = subprocess.check_output([*PACER, "pubkey"], input=saved).decode()
    assert printed == keys.text_of(public, keys.PUBLIC) + "\n"


@pytest.mark.parametrize("wanted", [keys.SHARED, keys.PRIVATE, keys.PUBLIC])
def test_a_key_of_another_kind_is_named_and_not_shown(wanted, tmp_path):
    for kind in {keys.SHARED, keys.PRIVATE, keys.PUBLIC} - {wanted}:
        (path := tmp_path / "some.key").write_text(text := keys.generate(kind))
        with pytest.raises(InputError, match=f"some.key:1: this is {kind.noun}") as raised:
            keys.load(path, wanted)
        assert text[-20:-2] not in str(raised.value)


def test_lines_as_people_write_them(tmp_path):
    text = f'\ufeff# us\r\n\r\n{A} alice Expires=2031-01-31\r\n"bob","{B}",2031-02-01T10:00+02:00'
    (path := tmp_path / "staff.txt").write_text(f"{text}\r\n  {C}  # whose?")
    assert [member.line().split()[1:] for member in Roster([path]).read().members.values()] == [
        ["alice", "expires=2031-01-31T23:59:59Z"],
        ["bob", "expires=2031-02-01T08:00:00Z"],
        ["staff-03030303"],
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (keys.generate(keys.PRIVATE), "list:2: this is a private identity"),
        (B[:-5], "list:2: not a whole key"),
        (f"{B} bob {keys.generate()}", "list:2: a key may be followed by one name"),
        (f"{B} bob expires=soon", "list:2: the expiry is no date"),
        (f"{A} eve", "the key of eve is also in"),
    ],
    ids=range(5),
)
def test_a_bad_line_stops_a_start_and_not_a_revocation(line, message, tmp_path):
    (path := tmp_path / "list").write_text(f"{A} alice\n{line.strip()}\n")
    with pytest.raises(InputError, match=message) as raised:
        Roster([path]).read()
    assert line.strip()[-20:] not in str(raised.value)
    said = []
    assert names(Roster([path]).read(said.append)) == ["alice"] and len(said) == 1


@pytest.mark.parametrize("folder", [False, True])
def test_adding_and_removing(folder, tmp_path):
    path = tmp_path / "clients"
    path.mkdir() if folder else path.write_text("# keep this\n")
    found = Roster([path]).read()
    people = zip(["alice", "bob", "alice"], [None, time.time() - 1, None], strict=True)
    roster.add(path, [Member(who, bytes([n]) * 32, end, "") for n, (who, end) in enumerate(people)])
    assert names(found.read()) == ["alice", "alice", "bob"]
    assert [each.name for each in found.members.values() if each.has_expired()] == ["bob"]
    assert len(found.remove(["ALICE"])) == 2
    assert names(found.read()) == ["bob"]
    assert folder or path.read_text().startswith("# keep this\n")


def test_a_file_that_is_written_in_place_in_a_folder_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(roster, "FILES_A_LOOK", 1)
    monkeypatch.setattr(roster, "SETTLING_NS", -1)
    (alice := tmp_path / "alice.pub").write_text(A)
    (bob := tmp_path / "bob.pub").touch()
    found = Roster([tmp_path]).read()
    assert not any(found.has_changed() for _ in range(4))
    bob.write_text(B)
    assert found.has_changed() and names(found.read()) == ["alice", "bob"]
    alice.write_text(f"{C}\n")
    assert any(found.has_changed() for _ in range(2))
    assert found.read().members.keys() == {bytes([2]) * 32, bytes([3]) * 32}


def test_a_folder_that_had_only_just_changed_is_read_again(tmp_path, monkeypatch):
    now = tmp_path.stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: now)
    found = Roster([tmp_path]).read()
    now += 10**9
    assert found.has_changed() and not found.read().has_changed()
