"""The handshake library against an independent Noise, and against damaged messages."""

import ctypes
import hashlib
import hmac
import os
import struct
import subprocess
from ctypes import byref, create_string_buffer

import pytest
from cryptography.hazmat.primitives.asymmetric import x25519
from noise.connection import Keypair, NoiseConnection

from pacer import abi
from pacer.abi import handshake as hs
from pacer.abi.handshake import Policy, Result
from pacer.lab.checkout import REPOSITORY

C = hs.library()
SERVER_KEY, CLIENT_KEY, PRESHARED = (hashlib.sha256(word).digest() for word in (b"s", b"c", b"p"))
SERVER, CLIENT = hs.Identity.of(SERVER_KEY), hs.Identity.of(CLIENT_KEY)
TERMS = struct.Struct("!4I3Q")
needs_kem = pytest.mark.skipif(not C.hs_has_kem(), reason="ML-KEM needs OpenSSL 3.5")


def reference(initiator, preshared, prologue=b"pacer 2"):
    noise = NoiseConnection.from_name(b"Noise_IKpsk2_25519_AESGCM_SHA256")
    noise.set_as_initiator() if initiator else noise.set_as_responder()
    noise.set_keypair_from_private_bytes(Keypair.STATIC, CLIENT_KEY if initiator else SERVER_KEY)
    if initiator:
        noise.set_keypair_from_public_bytes(Keypair.REMOTE_STATIC, bytes(SERVER.public_key))
    noise.set_psks(preshared or bytes(32))
    noise.set_prologue(prologue)
    noise.start_handshake()
    return noise


def reference_keys(noise, initiator):
    states = noise.noise_protocol.cipher_state_encrypt, noise.noise_protocol.cipher_state_decrypt
    first, second = states if initiator else states[::-1]
    return first.k + second.k + noise.get_handshake_hash()


def reference_secret(noise, initiator):
    keys = reference_keys(noise, initiator)
    return hmac.digest(keys[:32], b"pacer 2 secret\0" + keys[64:] + bytes(32), "sha256")


class End:
    def __init__(self, identity, policy=Policy.KEM_PREFERRED, preshared=None):
        self.identity, self.policy, self.preshared = byref(identity), policy, preshared
        self.greeting, self.terms, self.secret = hs.Greeting(), hs.Terms(), hs.Bytes32()
        self.state = byref(self.greeting)

    def hello(self, size=hs.GREETING_MAX, server=SERVER):
        out = create_string_buffer(size)
        self.result = C.hs_hello_write(
            self.state, self.identity, server.public_key, self.policy, byref(self.terms), out, size
        )
        return out.raw

    def read_hello(self, message):
        return C.hs_hello_read(
            self.state, self.identity, self.policy, message, len(message), byref(self.terms)
        )

    def answer(self, size=hs.GREETING_MAX):
        out = create_string_buffer(size)
        self.result = C.hs_answer_write(
            self.state, self.preshared, byref(self.terms), out, size, self.secret
        )
        return out.raw

    def read_answer(self, message):
        return C.hs_answer_read(
            self.state, self.preshared, message, len(message), byref(self.terms), self.secret
        )


def answered(hello, server=None, size=hs.GREETING_MAX):
    server = server or End(SERVER)
    assert server.read_hello(hello) == Result.OK
    return server.answer(size)


def damaged(message):
    yield from (message[:length] for length in range(0, len(message), 7))
    yield message + b"\0"
    for place in [*range(100), *range(100, len(message), 41), len(message) - 1]:
        yield message[:place] + bytes([message[place] ^ 1 << place % 8]) + message[place + 1 :]


@pytest.mark.parametrize("preshared", [None, PRESHARED], ids=["plain", "preshared"])
@pytest.mark.parametrize("length", [0, 1, 1000])
class TestNoise:
    def test_as_initiator(self, preshared, length):
        theirs, ours, keys = reference(False, preshared, b"any"), hs.Noise(), hs.Keys()
        payload, first = os.urandom(length), create_string_buffer(length + hs.FIRST_OVERHEAD)
        assert C.hs_noise_write_first(
            byref(ours), byref(CLIENT), SERVER.public_key, b"any", payload, length, first
        )
        assert theirs.read_message(first.raw) == payload
        second, got = bytes(theirs.write_message(payload[::-1])), create_string_buffer(length)
        assert C.hs_noise_read_second(byref(ours), preshared, second, length, got, byref(keys))
        assert (got.raw, bytes(keys)) == (payload[::-1], reference_keys(theirs, False))
        assert not any(bytes(ours))

    def test_as_responder(self, preshared, length):
        theirs, ours, keys = reference(True, preshared, b"any"), hs.Noise(), hs.Keys()
        payload, got = os.urandom(length), create_string_buffer(length)
        first = bytes(theirs.write_message(payload))
        assert C.hs_noise_read_first(byref(ours), byref(SERVER), b"any", first, length, got)
        assert (got.raw, bytes(ours.peer)) == (payload, bytes(CLIENT.public_key))
        second = create_string_buffer(length + hs.SECOND_OVERHEAD)
        assert C.hs_noise_write_second(byref(ours), preshared, payload, length, second, byref(keys))
        assert theirs.read_message(second.raw) == payload
        assert bytes(keys) == reference_keys(theirs, True)
        assert not any(bytes(ours))


def test_a_client_written_from_the_manual_is_understood():
    client, server = reference(True, PRESHARED), End(SERVER, preshared=PRESHARED)
    hello = client.write_message(TERMS.pack(0, 11, 22, 256, 33, 44, 55).ljust(104, b"\0"))
    assert server.read_hello(bytes(hello)) == Result.OK
    names = ["spi", "room", "cell", "name", "device", "serial"]
    assert [getattr(server.terms, name) for name in names] == [11, 22, 256, 33, 44, 55]
    server.terms = hs.Terms(1, 2, 3, continues=True, name=4)
    assert client.read_message(server.answer(200)) == TERMS.pack(2, 1, 2, 3, 4, 0, 0) + bytes(112)
    assert bytes(server.secret) == reference_secret(client, True)


def test_a_server_written_from_the_manual_is_understood():
    client, server = End(CLIENT), reference(False, None)
    server.read_message(client.hello())
    answer = server.write_message(TERMS.pack(0, 1, 2, 3, 4, 0, 0) + bytes(112))
    assert client.read_answer(bytes(answer)) == Result.OK
    assert bytes(client.secret) == reference_secret(server, False)


def test_an_identity_may_be_held_elsewhere():
    private = x25519.X25519PrivateKey.from_private_bytes(SERVER_KEY)
    working = [True]

    def agree(peer):
        return working[0] and private.exchange(x25519.X25519PublicKey.from_public_bytes(peer))

    client = End(CLIENT)
    server = End(hs.Identity.held_elsewhere(bytes(SERVER.public_key), agree))
    assert client.read_answer(answered(client.hello(), server)) == Result.OK
    assert bytes(client.secret) == bytes(server.secret)
    working[0] = False
    assert server.read_hello(client.hello()) == Result.FORGED


def test_a_damaged_hello_is_refused_and_has_no_answer():
    server = End(SERVER)
    for hello in damaged(End(CLIENT).hello()):
        assert server.read_hello(hello) == Result.FORGED
        assert not any(server.answer()) and server.result == Result.FAILED


def test_a_damaged_answer_is_refused_and_spoils_nothing():
    client, server = End(CLIENT), End(SERVER)
    answer = answered(client.hello(), server)
    assert {client.read_answer(each) for each in damaged(answer)} == {Result.FORGED}
    assert not any(client.secret)
    assert client.read_answer(answer) == Result.OK
    assert bytes(client.secret) == bytes(server.secret)


def test_messages_count_only_in_their_place():
    client, server = End(CLIENT), End(SERVER)
    old = answered(client.hello())
    hello = client.hello()
    assert client.read_answer(old) == client.read_answer(hello) == Result.FORGED
    answer = answered(hello, server)
    assert End(SERVER).read_hello(answer) == Result.FORGED
    assert [client.read_answer(answer) for _ in "12"] == [Result.OK, Result.FORGED]
    answered(hello, server)
    assert bytes(server.secret) != bytes(client.secret)


def test_wrong_keys():
    assert End(SERVER).read_hello(End(CLIENT).hello(server=CLIENT)) == Result.FORGED
    for ours, theirs in [(PRESHARED, None), (None, PRESHARED)]:
        client = End(CLIENT, preshared=ours)
        answer = answered(client.hello(), End(SERVER, preshared=theirs))
        assert client.read_answer(answer) == Result.FORGED
    client.hello(server=hs.Identity())  # a point of low order
    assert client.result == Result.FAILED


def test_an_end_that_requires_ml_kem_takes_nothing_less():
    server = End(SERVER, Policy.KEM_REQUIRED)
    assert not any(answered(End(CLIENT, Policy.KEM_OFF).hello(), server))
    client = End(CLIENT, Policy.KEM_REQUIRED)
    assert not any(client.hello(hs.GREETING_KEM - 1))
    assert server.result == client.result == Result.NO_KEM


@needs_kem
def test_a_client_that_requires_ml_kem_refuses_an_answer_without():
    client = End(CLIENT, Policy.KEM_REQUIRED)
    answer = answered(client.hello(), End(SERVER, Policy.KEM_OFF))
    assert client.read_answer(answer) == Result.NO_KEM
    assert not any(client.secret)


@needs_kem
@pytest.mark.parametrize(
    ("hello_size", "answer_size", "used"),
    [(1320, 1176, True), (1319, 1384, False), (1384, 1175, False)],
)
def test_ml_kem_is_used_where_it_has_room(hello_size, answer_size, used):
    client, server = End(CLIENT), End(SERVER)
    assert client.read_answer(answered(client.hello(hello_size), server, answer_size)) == Result.OK
    assert client.terms.post_quantum == server.terms.post_quantum == used
    assert bytes(client.secret) == bytes(server.secret)


@needs_kem
def test_whoever_breaks_x25519_still_lacks_the_secret():
    """This client knows all of Noise's secrets, but has borrowed the key of ML-KEM."""
    lent = reference(False, None).read_message(End(CLIENT).hello())
    client, server = reference(True, None), End(SERVER)
    client.read_message(answered(bytes(client.write_message(bytes(lent))), server))
    assert server.terms.post_quantum
    assert bytes(server.secret) != reference_secret(client, True)


def test_a_desk_with_more_letters_than_time_still_replies_in_time():
    """Letters come, and are collected, three times as fast as it replies."""
    memory, party = create_string_buffer(1 << 20), hs.Party(ctypes.pointer(CLIENT), Policy.KEM_OFF)
    party.server[:] = SERVER.public_key
    mailbox, limits = abi.Mailbox.from_buffer(memory), abi.Limits(cell=256, tunnels=1, letters=256)
    desk, mailbox.posted, in_time = hs.Desk(ctypes.addressof(memory), limits), 224, 0
    for _ in range(500):
        assert C.hs_desk_take(byref(desk))
        mailbox.posted += 3
        mailbox.collected += 3
        in_time += desk.taken > mailbox.collected
        assert C.hs_desk_call(byref(desk), byref(party)) == Result.OK
    assert in_time > 450


def test_python_has_the_layouts_of_c():
    claims = [f"HS_{name} == {value}" for name, value in vars(hs).items() if type(value) is int]
    claims += [f"HS_{each.name} == {each.value}" for each in [*Policy, *Result]]
    claims += [f"PACER_LETTER_{each.name} == {each.value}" for each in hs.LetterKind]
    for each in (
        hs.Identity,
        hs.Noise,
        hs.Keys,
        hs.Terms,
        hs.Greeting,
        hs.Party,
        hs.Desk,
        hs.Letter,
    ):
        name = f"struct {'pacer' if each is hs.Letter else 'hs'}_{each.__name__.lower()}"
        claims.append(f"sizeof({name}) == {ctypes.sizeof(each)}")
        claims += [f"offsetof({name}, {f}) == {getattr(each, f).offset}" for f, _ in each._fields_]
    text = '#include "desk.h"\n' + "".join(f'_Static_assert({c}, "{c}");\n' for c in claims)
    command = ["cc", "-fsyntax-only", "-Iinclude", "-Ihandshake", "-xc", "-"]
    subprocess.run(command, input=text, text=True, cwd=REPOSITORY, check=True)
