"""The ciphers as the kernel runs them, and the life of keys."""

import ctypes
import random
import struct
import subprocess
import time
from pathlib import Path

import pytest

from pacer.base.errors import InputError
from pacer.base.native import NATIVE
from pacer.base.units import SECOND
from pacer.border import abi, keys
from pacer.border.bare import Bare
from pacer.border.ratchet import Ratchet
from pacer.config import keys as keyfile
from pacer.lab import packets
from pacer.lab.campus import CLIENTS, CONFIG, SERVER4
from pacer.lab.checkout import REPOSITORY

QUESTION = packets.udp((CLIENTS[0], 5000), (SERVER4, 53))


@pytest.fixture
def ciphers():
    """Takes and returns words, with x before y."""

    def run(key, x, y, block):
        bare.datapath.set_keys({0: keys.live_key(key, 0)})
        made = bare.run("ciphers", bytes(14) + struct.pack("4Q", x, y, block, block))
        return struct.unpack("4Q", made[14:])

    with Bare(path=NATIVE / "border-ciphers.bpf.o") as bare:
        yield run


def test_the_designers_vectors(ciphers):
    key = bytes(range(16)) + bytes.fromhex("00010203 08090a0b 10111213 18191a1b")
    plain, hidden = 0x3B7265747475432D, 0x8C6FA548454E028B
    made = ciphers(key, 0x6C61766975716520, 0x7469206564616D20, plain)
    assert made[:3] == (0xA65D985179783265, 0x7860FEDF5C570D18, hidden)
    assert ciphers(key, 0, 0, hidden)[3] == plain


def test_beside_cryptopp(ciphers, tmp_path):
    source = Path(__file__).with_name("reference.cc")
    subprocess.run(["g++", source, "-lcryptopp", "-o", tmp_path / "speck"], check=True)
    cases = random.Random(1).randbytes(56 * 500)
    answers = struct.iter_unpack("<4Q", subprocess.check_output(tmp_path / "speck", input=cases))
    for (key, y, x, block), answer in zip(
        struct.iter_unpack("<32s3Q", cases), answers, strict=True
    ):
        assert ciphers(key, x, y, block) == (answer[1], answer[0], *answer[2:])


def test_pythons_layouts_are_the_compilers(tmp_path):
    facts = {f"BORDER_{name}": getattr(abi, name) for name in ("VERSIONS", "NETWORKS", "SERVERS")}
    facts |= {f"BORDER_{n}": getattr(abi, n) for n in ("ALIASES", "MTU_MAX", "LOCAL", "NO_NAT64")}
    facts |= {"BORDER_COUNTERS": len(abi.COUNTERS), "PORT_TAG_BITS": abi.PORT_TAG_BITS}
    for kind in (abi.Network, abi.Settings, abi.State, abi.Key, abi.Server, abi.Range):
        name = f"struct border_{kind.__name__.lower()}"
        facts[f"sizeof({name})"] = ctypes.sizeof(kind)
        for field, _ in kind._fields_:
            facts[f"__builtin_offsetof({name}, {field})"] = getattr(kind, field).offset
    text = "".join(f'_Static_assert({c} == {value}, "");' for c, value in facts.items())
    header = REPOSITORY / "border/bpf/abi.h"
    command = ["cc", "-fsyntax-only", "-include", header, "-xc", "-"]
    subprocess.run(command, input=text, text=True, check=True)


@pytest.fixture
def later(monkeypatch):
    """Sets the wall clock, which is in the middle of a rotation at 0."""
    base = 1_800_000_002_500_000_000 - time.monotonic_ns()

    def set_clock(seconds, *borders):
        monkeypatch.setattr(time, "time_ns", lambda: base + time.monotonic_ns() + seconds * SECOND)
        for border in borders:
            border.rotate()

    set_clock(0)
    return set_clock


def key_slots(bare):
    size = ctypes.sizeof(abi.Key)
    return [bare.datapath.programs.lookup("keys", struct.pack("I", n), size) for n in range(4)]


def test_three_versions_are_live_and_the_old_one_is_erased(later):
    with Bare() as bare:
        first = bare.outbound(QUESTION)
        round_keys = key_slots(bare)[packets.parse(first).src[8] >> 6][:64]
        later(5, bare)
        assert sum(abi.Key.from_buffer_copy(slot).live for slot in key_slots(bare)) == 3
        assert bare.inbound(packets.reply(first))
        for seconds in (10, 20):  # at 20 its version is in use again
            later(seconds, bare)
            assert not bare.inbound(packets.reply(first))
            assert round_keys not in b"".join(key_slots(bare))
        with pytest.raises(LookupError):
            bare.keyring.ratchet.derive(1_800_000_000_000, b"")


@pytest.mark.parametrize("skew", [-4, -1, 0, 1, 4])
def test_borders_agree_despite_skew(later, skew):
    secret = keyfile.generate()
    with Bare(secret=secret) as near:
        later(skew)
        with Bare(secret=secret) as far, Bare() as stranger:
            assert near.keyring.fingerprint == far.keyring.fingerprint
            assert near.keyring.fingerprint != stranger.keyring.fingerprint
            for out, back in ((near, far), (far, near)):
                reply = packets.reply(out.outbound(QUESTION))
                assert packets.ends(back.inbound(reply))[1] == (CLIENTS[0], 5000)
                assert not stranger.inbound(reply)


def test_borders_that_number_clients_otherwise_share_no_keys():
    secret = keyfile.generate()
    with Bare(secret=secret) as one, Bare(CONFIG.replace("10.1.", "10.2."), secret) as other:
        assert not other.inbound(packets.reply(one.outbound(QUESTION)))


def test_a_clock_that_is_set_back_gets_keys_from_the_secret_again(later):
    with Bare() as bare:
        with pytest.raises(Exception, match="clock has gone back"):
            later(-3600, bare)
        bare.rotate()
        assert bare.inbound(packets.reply(bare.outbound(QUESTION)))


def test_a_saved_ratchet_gives_the_future_and_not_the_past(tmp_path):
    whole, moved, path = Ratchet.of(b"s" * 32), Ratchet.of(b"s" * 32), tmp_path / "state"
    for moment in (1, 4096, 1_800_000_000_123):
        moved.forget_before(moment)
        moved.save(path)
        restored = Ratchet.restore(path)
        future = [restored.derive(moment + step, b"x") for step in (0, 1, 2, 5000, 10**12)]
        assert future == [whole.derive(moment + step, b"x") for step in (0, 1, 2, 5000, 10**12)]
        assert len(set(future)) == 5
        with pytest.raises(LookupError):
            restored.derive(moment - 1, b"x")
    for text in (path.read_text()[:-40], "[]", '{"format": 1, "first": 5, "nodes": ["00"]}'):
        path.write_text(text)
        with pytest.raises(InputError, match="put the secret back"):
            Ratchet.restore(path)
