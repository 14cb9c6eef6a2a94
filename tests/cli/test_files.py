"""Keys, event logs, the list of published names, and the folder of running tunnels."""

import os
import re
import socket
import subprocess

import pytest

from pacer.abi import eventlog
from pacer.abi.eventlog import Event, Kind
from pacer.base import textfile
from pacer.base.errors import InputError, PacerError
from pacer.config import keys
from pacer.lab.checkout import REPOSITORY
from pacer.lab.instance import PACER
from pacer.runtime import directory, instances

EVENTS = [Event(n, 1, 0, n * n, 3, Kind.WRITE, eventlog.SERVER) for n in range(5)]


def test_genkey_makes_a_private_file(tmp_path):
    for name in "ab":
        with (tmp_path / name).open("w") as file:
            subprocess.run([*PACER, "genkey"], stdout=file, check=True)
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
    assert len(keys.load(tmp_path / "a")) == 32
    assert keys.load(tmp_path / "a") != keys.load(tmp_path / "b")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda key: key[:-3], "not a whole key"),
        (lambda key: key + key, "this has 2"),
        (lambda key: "", "this has 0"),
        (lambda key: key.replace("-1:", "-2:"), "upgrade Pacer"),
        (lambda key: key * 2000, "larger than the limit"),
    ],
)
def test_a_bad_key_is_refused_and_not_shown(tmp_path, spoil, message):
    key = keys.generate()
    (tmp_path / "key").write_text(spoil(key))
    with pytest.raises(InputError, match=message) as raised:
        keys.load(tmp_path / "key")
    assert key[-20:-5] not in str(raised.value)


def test_a_torn_record_is_left_out_and_written_over(tmp_path):
    log = tmp_path / "events.log"
    eventlog.append(log, EVENTS)
    os.truncate(log, log.stat().st_size - 5)
    assert list(eventlog.read(log)) == EVENTS[:-1]
    assert list(map(len, eventlog.chunks(log, 2))) == [64, 64]
    eventlog.append(log, EVENTS[-1:])
    assert list(eventlog.read(log)) == EVENTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"notes of mine, and long enough for a header", "not an event log"),
        (eventlog.HEADER.pack(eventlog.MAGIC, 2, 32), "upgrade Pacer"),
        (eventlog.HEADER.pack(eventlog.MAGIC, 1, 0), "damaged"),
    ],
)
def test_another_file_is_neither_read_nor_touched(tmp_path, content, message):
    (tmp_path / "log").write_bytes(content)
    for use in (lambda path: list(eventlog.read(path)), eventlog.open_for_append):
        with pytest.raises(InputError, match=message):
            use(tmp_path / "log")
    assert (tmp_path / "log").read_bytes() == content


@pytest.mark.parametrize(
    "line",
    [b"", b"\xff", b"[]", b"[" * 9999, b'{"format": 2, "names": {}}', b'{"format": 1, "names": []}']
    + [directory.encode({"a:1": service}) for service in (-1, 255, "0", True, None)],
    ids=lambda line: repr(line[-20:]),
)
def test_a_servers_list_of_names_is_checked(line):
    assert directory.decode(directory.encode({"a:1": 254})) == {"a:1": 254}
    with pytest.raises(ValueError):
        directory.decode(line)


def test_a_dead_tunnels_socket_is_swept(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PACER_RUNTIME_DIR", str(tmp_path))
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("123.sock")
    assert run("status") == (1, f"pacer: {instances.NONE_RUNNING}\n")
    assert not list(tmp_path.iterdir())
    assert run("reload", 123)[0] == 1


def test_the_folder_of_running_tunnels_must_be_private(tmp_path, monkeypatch):
    folder = tmp_path / ("long" * 50)
    monkeypatch.setenv("PACER_RUNTIME_DIR", str(folder))
    with instances.listening():
        assert instances.running() == [os.getpid()]
    folder.chmod(0o777)
    with pytest.raises(PacerError, match="others can write"):
        instances.running()


def test_a_full_disk_is_a_failure_with_no_traceback():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PACER, "genkey"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "pacer: No space left on device\n")


def test_the_version_is_the_builds(run):
    built = re.search(r"version: '(.*)'", (REPOSITORY / "meson.build").read_text())[1]
    assert run("--version") == (0, f"pacer {built}\n")


@pytest.mark.parametrize("text", ["µ", "é\n", "ÿ§±", "€“”", "Ã©", "# coding: utf-7\na+b-", ""])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_short_text_is_never_misread(text, encoding):
    # Windows' bytes that are also valid UTF-8 are taken for that.
    meant = "é" if (text, encoding) == ("Ã©", "cp1252") else text
    assert textfile.decode(text.encode(encoding)) == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a." * 20_000 + "a = 1", ":1: a key has over 16 dotted parts"),
        ('\n["a".' + "'b' . " * 20_000 + "c]", ":2: a key has over 16 dotted parts"),
        ("a = [" + "{}," * 300_000 + "]", "past the limit of 262,144 tables"),
        (" " * 1_000_000 + "\nbad = 1", ":2: bad is not a key"),
        ("\r" * 100_000 + "bad = 1", ":100001: bad is not a key"),
        ('bad = "' + '\\"' * 200_000, ":1: Unterminated"),
        ("x" * 1_000_000 + " = 1", r"xxx \.\.\. xxx.* is not a key"),
    ],
    ids=range(7),
)
@pytest.mark.timeout(60)  # in the square of their size, these would take hours
def test_a_monstrous_file_is_refused_in_a_few_words(run, tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    status, said = run("up", "a.toml")
    assert status == 2 and re.search(message, said) and len(said) < 500
