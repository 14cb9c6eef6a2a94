"""The directory and the configuration files, through the commands."""

import functools
import http.server
import os
import shutil
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from pacer.base.errors import InputError
from pacer.config import keys
from pacer.main import main
from pacer.relay import config, directory, state
from pacer.relay.testbed import Testbed


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        state.fcntl, "flock", lambda fd, _: os.close(fd)
    )  # one process starts often
    network = Testbed(tmp_path)
    network.add_five(exit=["*:443", "[fd00::/8]:*"])
    network.add_client("alice")
    network.publish()
    return network


def start():
    return state.State(config.load_client(Path("alice.toml")).common)


@pytest.fixture
def pacer(capsys):
    def run(line, status=0):
        assert main(["relay", *line.split()]) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def test_operators_publish_and_a_client_wants_two_of_three(network, pacer):
    for name in ("one", "two", "three", "stranger"):
        Path(f"{name}.key").write_text(keys.generate(keys.PRIVATE))
    signers = [pacer(f"signer --identity {name}.key").strip() for name in ("one", "two", "three")]
    network.change("alice", signers=signers, signatures=2)
    for name in ("ash", "oak"):
        Path(f"{name}.entry").write_text(pacer(f"describe {name}.toml"))
    shown = pacer("publish ash.entry oak.entry --identity one.key -o directory.toml")
    assert "exit to *:443 [fd00::/8]:1-65535" in shown
    for name in ("one", "stranger"):
        pacer(f"sign directory.toml --identity {name}.key")
        with pytest.raises(InputError, match="1 of your signers signed this directory, and 2 must"):
            start()
    assert f"signed by {signers[2]}" in pacer("sign directory.toml --identity three.key")
    assert list(start().directory.relays.values()) == [
        config.load_relay(Path(f"{name}.toml")).me for name in ("ash", "oak")
    ]
    before = Path("ash.toml").read_text()
    assert "choose another name" in pacer("publish ash.entry --identity one.key -o ash.toml", 2)
    assert Path("ash.toml").read_text() == before
    assert "list it once" in pacer("publish ash.entry directory.toml --identity one.key -o new", 2)


def test_a_forged_stale_or_rolled_back_directory_is_refused(network, pacer):
    file = Path("directory.toml")
    old = file.read_text()
    network.publish()
    new, running = file.read_text(), start()
    network.publish(-1)
    for text, reason in (
        (file.read_text(), "expired at"),
        (old, "older than"),
        (new.replace("oak.example", "ash.example"), "It was changed"),
        (new + '[relay.yew]\nkey = "x"\n', "It was changed"),
        (directory.sign(new.partition("# signed")[0], keys.Identity.new()), "lacks a signature"),
        (new[:-30], "It was changed"),
        ("", "It was changed"),
    ):
        file.write_text(text)
        assert reason in pacer("connect alice.toml", 2)
        with pytest.raises(InputError):
            running.refresh(config.load_client(Path("alice.toml")).common)
        assert running.directory == directory.parse(new, "") and reason in running.trouble


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_read_alike_however_they_were_saved(network, encoding):
    clean = config.load_relay(Path("oak.toml")), start().directory
    for file in map(Path, ("oak.toml", "alice.toml", "directory.toml")):
        file.write_bytes(("\n" + file.read_text()).replace("\n", " \r\n\r\n").encode(encoding))
    assert (config.load_relay(Path("oak.toml")), start().directory) == clean


def test_a_directory_comes_from_a_url_and_its_copy_outlasts_the_server(network, tmp_path):
    (tmp_path / "www").mkdir()
    shutil.move("directory.toml", "www/relays")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="www")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        network.change("alice", directory=f"http://127.0.0.1:{server.server_port}/relays")
        fetched = start()
        Path("www/relays").unlink()
        again = start()
        server.shutdown()
    assert again.directory == fetched.directory and len(fetched.directory.relays) == 5
    assert not fetched.trouble and "can't fetch" in again.trouble
    assert replace(again.directory, expires=int(time.time())).has_expired()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exits": ["*:443"]}, "did you mean exit?"),
        ({"exit": ["10.0.0.0/8"]}, "is not a rule"),
        ({"tunnel": "0.0.0.0:4600"}, "give an IP address and a port"),
        ({"name": "../oak"}, "can't name a peer"),
        ({"signatures": 2}, "from 1 to 1"),
        ({"signers": [keys.generate(keys.PRIVATE)]}, "`pacer relay signer` prints one"),
        ({"clients": {"cover": "1mbit"}}, "lets nobody in"),
        ({"engine": {"epoch": "1"}}, "is not a time"),
    ],
)
def test_a_mistake_is_named_with_its_line(network, pacer, settings, message):
    network.change("oak", **settings)
    said = pacer("describe oak.toml", 2)
    assert message in said and said.split(":")[1:3] > [" oak.toml", "0"]
    assert "pacer-identity" not in said


def test_a_client_with_no_possible_path_says_so(network, pacer):
    network.change("alice", hops=4)
    assert "no path of 4 relays" in pacer("connect alice.toml", 2)
