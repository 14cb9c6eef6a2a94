"""Programs written against version 0.1.0 keep working, and what it stored opens whole."""

import importlib
import json
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

from pacer.lab.release import release_prefix
from pacer.lab.servers import dial, echo, read_all, tcp_server
from pacer.lab.traffic import COVER, assert_port_echoes
from pacer.lab.tunnel import Tunnel, connect, pacer, serve
from promises import survey

STORED = Path(__file__).with_name("0.1.0")


def recorded(name):
    return json.loads((STORED / f"{name}.json").read_text())


def lost(then, now, same=lambda then, now: then == now, place=""):
    """The places where `now` lacks or has changed something. It may have more."""
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        then, now = dict(enumerate(then)), dict(enumerate(now))
    if not (isinstance(then, dict) and isinstance(now, dict)):
        return [] if same(then, now) else [f"{place}: {then!r} is now {now!r}"]
    return [
        difference
        for key, value in then.items()
        for difference in lost(value, now.get(key, "absent"), same, f"{place}/{key}")
    ]


def test_a_loss_is_noticed():
    assert lost({"a": [1, {"b": 2}]}, {"a": [1, {"b": 2, "c": 3}], "d": 4}) == []
    assert lost({"a": [1, {"b": 2}]}, {"a": [1, {}]}) == ["/a/1/b: 2 is now 'absent'"]
    assert not fits(["a", "b="], ["a", "b"]) and not fits(["a"], ["a", "*b"])
    assert fits(["a", "*b="], ["a=", "c=", "*b="])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    return Path.cwd()


def test_stored_files_mean_what_they_did(stored):
    assert lost(recorded("meaning"), survey.meaning()) == []


def test_work_goes_on_from_stored_files(stored):
    def members():
        return survey.meaning()["classes"]["plan"]

    for line in (
        "check sizes.csv classes",
        "up --check pacer.toml",
        "invite bob --shape flat",
        "profile events.log --base classes/site.toml -o again.toml",
        "cluster sizes.csv --update -o classes",
    ):
        done = pacer(*line.split())
        assert done.returncode == 0, done.stderr
    assert lost(recorded("meaning")["classes"]["plan"], members()) == []
    assert (stored / "classes/classes.map").read_text() == (
        STORED / "classes/classes.map"
    ).read_text()


def fits(then, now):
    """Whether every call with the old parameters is one with the new."""
    old, new = ({each.strip("*="): each for each in side} for side in (then, now))
    ordered = [name for name in old if not old[name].startswith("*")]
    return (
        [name for name in new if not new[name].startswith("*")][: len(ordered)] == ordered
        and all(name in new for name in old)
        and all(new[name].endswith("=") for name in new if old.get(name, "=").endswith("="))
    )


def test_python_names_import_and_take_the_same_calls():
    broken = []
    for module_name, names in recorded("python").items():
        module = importlib.import_module(module_name)
        for name, then in names.items():
            try:
                found = reduce(getattr, name.split("."), module)
            except AttributeError:
                broken.append(f"{module_name}.{name} is gone")
                continue
            if then and not fits(then, now := survey.parameters(found)):
                broken.append(f"{module_name}.{name} took {then}, and takes {now}")
    assert broken == [], "\n".join(broken)


def test_commands_keep_their_flags():
    then, now = recorded("flags"), survey.flags()
    for command, flags in then.items():
        assert set(flags) <= set(now[command]), command
        for flag, today in now[command].items():
            before = flags.get(flag, {"required": False, "choices": []})
            assert today["required"] <= before["required"], (command, flag)
            assert set(before["choices"]) <= set(today["choices"] or before["choices"]), flag


def test_the_abis_keep_their_numbers_and_symbols():
    assert lost(recorded("numbers"), survey.numbers()) == []
    assert lost(recorded("symbols"), survey.c_symbols()) == []


@pytest.mark.parametrize("old", ["server", "client"])
def test_the_release_and_today_share_a_stored_key_and_a_status(stored, old):
    """tests/path/ takes the wire further."""
    key, prefix = stored / "client.key", {"server": (), "client": ()} | {old: release_prefix()}
    with (
        tcp_server(echo) as port,
        serve(stored, key, port, *COVER, prefix=prefix["server"]) as server,
        connect(stored, key, server.port, prefix=prefix["client"]) as client,
    ):
        assert_port_echoes(client.port, 300_000)
        assert pacer("status", server.pid, client.pid).returncode == 0
        status = server.status()
        assert ("resets" in status) == (old != "server")
        assert lost(recorded("status"), status, lambda then, now: now != "absent") == []


def test_the_releases_libpacer_indicates_to_todays_gpace(tmp_path):
    script = """
import pacer, socket
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
peer, _ = listener.accept()
while True:
    try:
        peer.sendall(pacer.indicate(peer, 7).name.encode())
        break
    except TimeoutError:  # libpacer waits for only 100 ms
        pass
"""
    words = [*release_prefix(), "timeout", "120", sys.executable, "-c", script]
    with (
        subprocess.Popen(words, stdout=subprocess.PIPE) as server,
        Tunnel(tmp_path, int(server.stdout.readline()), *COVER) as tunnel,
        dial(tunnel.port) as connection,
    ):
        assert read_all(connection) == b"UNDER_COVER"
