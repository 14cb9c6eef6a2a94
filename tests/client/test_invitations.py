"""What a reader hands the client, and the sentence that comes back when it is wrong."""

import base64
import hashlib
import random
import subprocess
import textwrap
from dataclasses import replace

import pytest

from pacer.config import keys
from pacer.config.links import Link
from pacer.lab import client, servers, tunnel
from pacer.lab.client import Client

LINK = Link("127.0.0.1:9", bytes(range(32)), {"docs.test:443": 0})
TEXT = LINK.text(bytes(32 * [7]))
KEY_FIELD = bytes([1, 32, *range(32)])


def sealed(fields, version=1):
    start = f"pacer://127.0.0.1:9/{version}/{base64.urlsafe_b64encode(fields).decode().strip('=')}/"
    return start + hashlib.sha256(start.encode()).hexdigest()[:8]


def refusal(folder, *words):
    command = [*client.NATIVE, "run", "--folder", folder, "--port", "0", *words]
    done = subprocess.run(command, capture_output=True, text=True, input="", timeout=60)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert TEXT[-40:-10] not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not an invitation"),
        (keys.PUBLIC.prefix + "A" * 43 + "=", "not an invitation"),
        ("x" * (2 << 20), "not an invitation"),
        (TEXT[:-1], "cut short or damaged"),
        (TEXT[:60], "cut short or damaged"),
        (TEXT.replace("127.0.0.1", "127.0.0.2"), "cut short or damaged"),
        (replace(LINK, expires=1e9).text(), "has expired; ask"),
        (sealed(KEY_FIELD, version=2), "newer Pacer"),
        (sealed(KEY_FIELD + b"\x20\x00"), "newer Pacer"),
        (sealed(KEY_FIELD + b"\x07\x09\x00\x01\xbb<b>'\"x"), "damaged"),
        (sealed(KEY_FIELD + b"\x07\xff\x00"), "damaged"),
        (sealed(KEY_FIELD + b"\x04\x02\x00\x07"), "damaged"),
        (sealed(b""), "damaged"),
    ],
    ids=lambda value: value[-16:],
)
def test_a_bad_one_gets_one_sentence(text, words, tmp_path):
    (tmp_path / "given").write_text(text)
    assert words in refusal(tmp_path / "kept", tmp_path / "given")
    assert not (tmp_path / "kept").exists()


def test_damage_anywhere_is_noticed(tmp_path):
    draw = random.Random(1)
    for at in draw.sample(range(len(TEXT)), 25):
        (tmp_path / "given").write_text(TEXT[:at] + draw.choice(["", "~", "AA"]) + TEXT[at + 1 :])
        refusal(tmp_path, tmp_path / "given")


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        (["missing.pacer"], "can't be opened"),
        ([TEXT], "holds your private key"),
        ([LINK.text(), "--via", "tcp"], "no way in by TCP"),
        (["--daily-cap", "500"], "with its unit"),
        (["--idle=0.1s"], "1s or more"),
        (["--udp", "1=70000"], "as in 1=5300"),
        (["--colour"], "does not know --colour"),
    ],
)
def test_a_bad_command_gets_one_sentence(words, sentence, tmp_path):
    assert sentence in refusal(tmp_path, *words)


def test_it_reads_as_mail_and_editors_leave_it(tmp_path, site):
    text = site.invitation.read_text().strip()
    quoted = "\r\n> ".join(textwrap.wrap(text, 50, break_on_hyphens=False))
    letter = f"Chère Alice, use the pacer:// link:\r\n\r\n> <{quoted}>.\r\nfaithfully, 12ab"
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        (tmp_path / "my invitation.txt").write_text(letter, encoding)
        with Client(tmp_path / encoding, "run", tmp_path / "my invitation.txt") as reader:
            assert "docs.test:443" in reader.status()["sites"]
    with Client(tmp_path / "kept", "run", stdin=letter.encode()) as reader:
        reader.wait_for("up")
    assert (tmp_path / "kept/invitation.pacer").stat().st_mode & 0o077 == 0
    with Client(tmp_path / "kept", "run") as reader:
        reader.wait_for("up")
    subprocess.run([*client.NATIVE, "forget", "--folder", tmp_path / "kept"], check=True)
    assert "not an invitation" in refusal(tmp_path / "kept")


def test_one_link_serves_anyone_under_exchanges(tmp_path, echo):
    ids = tunnel.Identities(tmp_path)
    (tmp_path / "site.toml").write_text("format = 1\ncell = 1200\n")
    psk = ["--preshared", tunnel.make_key(tmp_path / "psk")]
    flags = ["--allow-anyone", "--schedules", tmp_path / "site.toml", *psk, *tunnel.CALM]
    with tunnel.serve(tmp_path, ids, echo, *flags) as server:
        about = ["--peer", f"localhost:{server.port}", "--site", "echo.test", "--cell", 1200]
        link = tunnel.pacer("invite", "--anyone", "--server-key", ids.server_key, *about, *psk)
        with (
            Client(tmp_path / "reader", "run", stdin=link.stdout.encode()) as reader,
            reader.connect("echo.test:443") as connection,
        ):
            connection.sendall(b"hello")
            assert servers.read_exactly(connection, 5) == b"hello"
            assert server.status()["tunnels"][0]["name"].startswith("anyone-")
