"""Layers and streams, over wires in memory."""

import asyncio
import functools
import socket
from contextlib import suppress

import pytest
from noise.connection import Keypair, NoiseConnection

from pacer.config.keys import Identity
from pacer.relay import streams, wire
from pacer.relay.streams import Fault, Kind, Reset, Streams, frame
from pacer.relay.wire import Broken


class End(wire.Wire):
    def __init__(self):
        self.queue, self.sent = asyncio.Queue(), []

    async def _fetch(self):
        return await self.queue.get()

    async def send(self, data):
        self.sent.append(data)
        self.other.queue.put_nowait(data)


def pipe():
    one, other = End(), End()
    one.other, other.other = other, one
    return one, other


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **named):
        asyncio.run(asyncio.wait_for(test(*args, **named), 120))

    return run


async def layers(near, far, relay=None):
    relay = relay or Identity.new()
    calling = wire.call(near, wire.CIRCUIT, relay.public)
    return await asyncio.gather(calling, wire.answer(far, wire.CIRCUIT, relay))


@in_loop
async def test_a_layer_is_noise_as_another_library_reads_it(monkeypatch):
    monkeypatch.setattr(wire, "REKEY_EVERY", 4)
    relay, (near, far) = Identity.new(), pipe()
    theirs = NoiseConnection.from_name(b"Noise_IKpsk2_25519_AESGCM_SHA256")
    theirs.set_as_responder()
    theirs.set_prologue(wire.CIRCUIT)
    theirs.set_psks(bytes(32))
    theirs.set_keypair_from_private_bytes(Keypair.STATIC, relay.secret)
    theirs.start_handshake()
    calling = asyncio.create_task(wire.call(near, wire.CIRCUIT, relay.public))
    theirs.read_message(await far.receive())
    await far.send(bytes(theirs.write_message()))
    ours = await calling
    for number in range(1, 7):
        await ours.send(b"hello")
        assert theirs.decrypt(await far.take(2 + wire.TAG)) == b"\0\5"
        assert theirs.decrypt(await far.take(5 + wire.TAG)) == b"hello"
        if not number % 2:
            theirs.rekey_inbound_cipher()


@in_loop
async def test_only_the_pinned_key_answers_and_no_two_circuits_share_a_callers_key():
    near, far = pipe()
    calling = asyncio.create_task(wire.call(near, wire.CIRCUIT, Identity.new().public))
    with pytest.raises(Broken):
        await wire.answer(far, wire.CIRCUIT, Identity.new())
    await far.send(bytes(range(48)))
    with pytest.raises(Broken):
        await calling
    relay = Identity.new()
    assert len({(await layers(*pipe(), relay))[1].peer for _ in range(3)}) == 3


@in_loop
async def test_every_changed_byte_is_caught_without_waiting_for_more():
    for place in range(2 + 5 + 2 * wire.TAG):
        near, far = pipe()
        ours, theirs = await layers(near, far)
        await ours.send(b"hello")
        record = bytearray(far.queue.get_nowait())
        record[place] ^= 0x10
        far.queue.put_nowait(bytes(record))
        with pytest.raises(Broken):
            await theirs.receive()


@in_loop
async def test_a_repeated_record_is_caught():
    near, far = pipe()
    ours, theirs = await layers(near, far)
    await ours.send(b"pay")
    assert await theirs.receive() == b"pay"
    far.queue.put_nowait(near.sent[-1])
    with pytest.raises(Broken):
        await theirs.receive()


def test_a_names_length_does_not_show():
    assert {len(frame(Kind.OPEN, 1, bytes(length))) for length in range(260)} == {512}


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.create_connection(listener.getsockname())
        theirs = listener.accept()[0]
    ours.setblocking(False)
    return ours, theirs


async def carry(stream, connection):
    with connection, suppress(OSError):
        async with stream.running():
            await stream.carry(connection)


@in_loop
async def test_an_unread_stream_stops_at_its_window_and_holds_up_no_other():
    loop, (near, far), sites, tasks = asyncio.get_running_loop(), pipe(), asyncio.Queue(), []

    def accept(stream, _):
        site, ours = tcp_pair()
        sites.put_nowait(site)
        tasks.append(asyncio.create_task(carry(stream, ours)))

    client, exit = Streams(near), Streams(far, accept)
    tasks += [asyncio.create_task(each.run()) for each in (client, exit)]
    unread, flood = client.begin("large.test:1"), await sites.get()
    tasks.append(asyncio.create_task(loop.sock_sendall(flood, bytes(32 << 20))))
    while len(unread._inbox) <= streams.WINDOW_DOWN - streams.MAX_BODY:
        await asyncio.sleep(0)

    (browser, ours), page = tcp_pair(), bytes(range(256)) * 12000
    tasks.append(asyncio.create_task(carry(client.begin("small.test:1"), ours)))
    with flood, browser, await sites.get() as site:
        tasks.append(asyncio.create_task(loop.sock_sendall(site, page)))
        got = b""
        while len(got) < len(page):
            got += await loop.sock_recv(browser, 1 << 20)
        assert got == page
        assert len(unread._inbox) <= streams.WINDOW_DOWN
        # Each direction ends by itself.
        browser.shutdown(socket.SHUT_WR)
        assert await loop.sock_recv(site, 1) == b""
        await loop.sock_sendall(site, b"!")
        assert await loop.sock_recv(browser, 1) == b"!"
        tasks[0].cancel()
        with pytest.raises(ConnectionResetError):
            await loop.sock_recv(browser, 1)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


OPEN = frame(Kind.OPEN, 1, b"site.test:443")
BREACHES = {
    "past the window": OPEN + frame(Kind.DATA, 1, bytes(4000)) * 66,
    "credit never earned": OPEN + frame(Kind.CREDIT, 1, b"\0\0\0\1"),
    "data after the end": OPEN + frame(Kind.END, 1) + frame(Kind.DATA, 1, b"x"),
    "a number used twice": OPEN * 2,
    "a stream never opened": frame(Kind.DATA, 1, b"x"),
    "an unknown kind": OPEN + frame(99, 1),
    "too long": frame(Kind.OPEN, 1, bytes(5000)),
}


@pytest.mark.parametrize("breach", BREACHES)
@in_loop
async def test_a_breach_ends_the_circuit(breach):
    near, far = pipe()
    await near.send(BREACHES[breach])
    with pytest.raises(Broken):
        await Streams(far, lambda *_: None).run()


@in_loop
async def test_streams_past_the_limit_are_refused():
    near, far = pipe()
    client, exit = Streams(near), Streams(far, lambda *_: None)
    tasks = [asyncio.create_task(each.run()) for each in (client, exit)]
    *_, last = (client.begin("site.test:443") for _ in range(streams.MAX_STREAMS + 1))
    with pytest.raises(Reset) as refusal:
        await last.opened()
    assert (refusal.value.fault, len(exit.open)) == (Fault.BUSY, streams.MAX_STREAMS)
    assert not any(task.done() for task in tasks)
