#!/usr/bin/env python3
"""All that a relay parses. A circuit may only end, and a directory may only be refused.

Inputs are laid under the encryption, as a hostile client or neighbour would send them. The relay's
ways out are replaced, so no input reaches a socket or a resolver.
"""

import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

import atheris
from atheris.import_hook import HookManager

with HookManager({"pacer"}, set(), enable_loader_override=False, trace_dataflow=False):
    from pacer.base.errors import InputError
    from pacer.relay import config, directory, exit, policy, server, streams, wire
    from pacer.relay.testbed import Testbed

TARGETS = [b"site.test:443", b"[::1]:443", b"10.0.0.1:443", b"xn--.test", b"a..b:1"]


class End(wire.Wire):
    def __init__(self, other=None):
        self.queue, self.other = asyncio.Queue(), other or End(self)

    async def _fetch(self):
        if data := await self.queue.get():
            return data
        raise ConnectionResetError

    async def send(self, data):
        self.other.queue.put_nowait(data)


async def dial(*_):
    return End()


async def connect(target, rules, _):
    if not policy.promise(rules, target):
        raise streams.Reset(streams.Fault.FORBIDDEN)
    await asyncio.sleep(0)
    raise streams.Reset(streams.Fault.UNREACHABLE)


def edited(choices, data):
    data = bytearray(data)
    for _ in range(choices.ConsumeIntInRange(0, 3)):
        place = choices.ConsumeIntInRange(0, len(data))
        length = choices.ConsumeIntInRange(0, 8)
        data[place : place + choices.ConsumeIntInRange(0, 8)] = choices.ConsumeBytes(length)
    return bytes(data)


def frames(choices):
    while choices.remaining_bytes():
        kind, number = choices.ConsumeIntInRange(0, 7), choices.ConsumeIntInRange(0, 3)
        body = edited(choices, choices.PickValueInList([b"", b"\2", bytes(4), *TARGETS]))
        frame = streams.frame(kind, number, body)
        yield edited(choices, frame) if choices.ConsumeIntInRange(0, 7) == 7 else frame


async def circuit(choices):
    async def call():
        with contextlib.suppress(OSError):
            if choices.ConsumeIntInRange(0, 7) == 7:
                await near.send(choices.ConsumeBytes(200))
            layer = await wire.call(near, wire.CIRCUIT, RELAY.config.me.key)
            order = choices.ConsumeIntInRange(1, 4), choices.PickValueInList(KEYS)
            await layer.send(wire.ORDER.pack(*order) + b"".join(frames(choices)))
            for _ in range(10):
                await asyncio.sleep(0)
            await near.send(choices.ConsumeBytes(40))

    async def serve():
        with contextlib.suppress(OSError):
            caller = await server.read_caller(far)
            await RELAY.serve(far, await far.take(2), caller, is_client)
        await far.send(b"")

    far = (near := End()).other
    is_client = choices.ConsumeBool()
    header = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x12" + bytes(12) + b"\xe0\0\3ash"
    await near.send(edited(choices, header + wire.PREAMBLE.pack(1, 2 - is_client)))
    serving, calling = asyncio.create_task(serve()), asyncio.create_task(call())
    await asyncio.wait([calling], timeout=0.02)  # an edit may leave both ends waiting for bytes
    await near.send(b"")
    await asyncio.gather(serving, calling, *RELAY._tasks)
    assert not RELAY._circuits
    RELAY._accounts.clear()


def run_one(data):
    choices = atheris.FuzzedDataProvider(data)
    if choices.ConsumeIntInRange(0, 3) != 3:
        return asyncio.run(circuit(choices))
    text = edited(choices, TEXT.encode()).decode(errors="replace")
    with contextlib.suppress(InputError):
        assert directory.verify(text, "", SIGNERS, 1, 0) == RELAY.state.directory
    with contextlib.suppress(InputError):
        directory.parse(text, "")
    with contextlib.suppress(ValueError):
        rule = policy.parse_rule(edited(choices, choices.PickValueInList(TARGETS)).decode())
        assert policy.parse_rule(str(rule)) == rule, rule
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        network = Testbed(Path(folder))
        for name in ("ash", "elm", "oak"):
            network.add_relay(name, first=True, exit=["*.test:443", "10.0.0.0/8:*"])
        network.publish(10**7)
        RELAY = server.Server(config.load_relay(Path(folder, "elm.toml")))
        TEXT = Path(folder, "directory.toml").read_text()
    KEYS, SIGNERS = [*RELAY.state.directory.relays, b""], RELAY.common.signers
    RELAY.stack.close()
    RELAY.dial, exit.connect = dial, connect
    atheris.Setup(sys.argv, run_one)
    atheris.Fuzz()
