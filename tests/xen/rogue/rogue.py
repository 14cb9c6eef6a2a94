"""A broken tenant. It runs in a test guest, and makes HyPace's hypercall without gpace.ko.

refused   prints the errno of each op, for a guest that the provider has not allowed
calls     prints how Xen answers bad frames, limits and commands, and how it should
rings     serves a tunnel at PORT, and fills its rings with nonsense until it is destroyed
"""

import ctypes
import errno
import json
import mmap
import os
import random
import socket
import struct
import sys
import time
from pathlib import Path

from pacer import abi

VERSION = 1
ATTACH, DETACH, COMMAND, ALLOW, REVOKE, NEXT_DOMAIN, HOST = 1, 2, 3, 16, 17, 18, 19
FLOWS, BLOCKS = 16, 512
# pacer/ring.h
KICKS_AT, KICK_WORDS, RINGS_AT, RING_BYTES, GUEST_HALF = 64, 2048, 64 + 2 * 8 * 2080, 384, 192
FRAME_COUNT = -(-(RINGS_AT + 2 * FLOWS * RING_BYTES) // abi.BLOCK) + 2 * BLOCKS

libc = ctypes.CDLL(None, use_errno=True)
device = os.open("/dev/frames", os.O_RDWR)
page_table, *own_frames = memoryview(os.read(device, 8 * (1 + FRAME_COUNT))).cast("Q")
region = mmap.mmap(device, FRAME_COUNT * abi.BLOCK)
chance = random.Random(4)


def hypercall(op, argument, version=VERSION):
    """`argument` is a ctypes object or an address. Returns "OK", or the errno's name."""
    address = argument if isinstance(argument, int) else ctypes.addressof(argument)
    failed = libc.ioctl(device, version << 8 | op, ctypes.c_uint64(address))
    return errno.errorcode[ctypes.get_errno()] if failed else "OK"


def attach(frames=own_frames, list_at=None, **changes):
    limits = abi.Limits(abi.ABI_VERSION, abi.CELL_STOCK, 4, 2, FLOWS, 8, BLOCKS, BLOCKS, 256)
    for name, value in changes.items():
        setattr(limits, name, value)
    array = (ctypes.c_uint64 * len(frames))(*frames)
    request = ctypes.create_string_buffer(144)
    struct.pack_into("4I40s", request, 0, 1, 0, 0, 0, bytes(limits))
    struct.pack_into("2Q", request, 128, list_at or ctypes.addressof(array), len(frames))
    answer = hypercall(ATTACH, request)
    return abi.Result(struct.unpack_from("2I", request)[1]).name if answer == "OK" else answer


def command(op, body=b"", version=abi.ABI_VERSION):
    request = abi.Command(version, op)
    ctypes.memmove(request.body, bytes(body), len(bytes(body)))
    if (answer := hypercall(COMMAND, request)) != "OK":
        return answer
    if request.result == abi.Result.HOST_ERROR:
        return errno.errorcode[request.host_errno]
    return abi.Result(request.result).name


def bind(port, endpoint=0, ip="0.0.0.0"):
    address = abi.Address(tuple(socket.inet_pton(socket.AF_INET6, f"::ffff:{ip}")), port=port)
    return command(abi.Op.BIND, abi.Bind(endpoint, address))


def refused():
    ops = (ATTACH, DETACH, COMMAND, ALLOW, REVOKE, NEXT_DOMAIN, HOST)
    return [hypercall(op, ctypes.create_string_buffer(1024)) for op in ops]


def random_commands():
    """Returns the answers that are not results of the ABI."""
    answers = set()
    for _ in range(60):
        words = [chance.choice([0, 1, 2, 300, 2**31, 2**32 - 1]) for _ in range(252)]
        answers.add(command(chance.randrange(1, 9), struct.pack("252I", *words)))
    return sorted(answers - set(abi.Result.__members__))


def calls(port, foreign_port):
    room = ctypes.create_string_buffer(1024)
    in_xen = 0xFFFF82D040200000
    return {
        "another version": (hypercall(COMMAND, room, version=2), "EACCES"),
        "an unknown op": (hypercall(99, room), "ENOSYS"),
        "the provider's op": (hypercall(ALLOW, room), "EPERM"),
        "a null argument": (hypercall(ATTACH, 0), "EFAULT"),
        "an argument in Xen": (hypercall(COMMAND, in_xen), "EFAULT"),
        "a command before attaching": (command(abi.Op.COUNTERS), "ENOTCONN"),
        "a frame list in Xen": (attach(list_at=in_xen), "EFAULT"),
        "too few frames": (attach(own_frames[1:]), "EINVAL"),
        "a frame past the end of memory": (attach([*own_frames[:-1], 2**63]), "EINVAL"),
        "a frame that is not its own": (attach([*own_frames[:-1], 0x10]), "EINVAL"),
        "a page table": (attach([*own_frames[:-1], page_table]), "EINVAL"),
        "limits of another version": (attach(version=9), "BAD_VERSION"),
        "no flows": (attach(flows=0), "BAD_VALUE"),
        "a jumbo cell": (attach(cell=8952), "BAD_VALUE"),
        "more cells than granted": (attach(cells_per_epoch=100), "OVERSUBSCRIBED"),
        "more flows than granted": (attach(flows=5000), "OVERSUBSCRIBED"),
        "more memory than granted": (attach(tx_blocks=1 << 19), "OVERSUBSCRIBED"),
        "more heap than granted": (attach(classes=1 << 20), "OVERSUBSCRIBED"),
        "one frame throughout": (attach(own_frames[:1] * FRAME_COUNT), "OK"),
        "attaching twice": (attach(), "EISCONN"),
        "an unknown command": (command(63), "BAD_COMMAND"),
        "a command of another version": (command(abi.Op.BIND, version=9), "BAD_VERSION"),
        "a tunnel out of range": (
            command(abi.Op.TUNNEL, abi.TunnelStatus(tunnel=2**31)),
            "BAD_VALUE",
        ),
        "an endpoint out of range": (bind(port, endpoint=2**31), "EINVAL"),
        "another guest's port": (bind(foreign_port), "EACCES"),
        "another host's address": (bind(port, ip="192.0.2.99"), "EADDRNOTAVAIL"),
        "its own port": (bind(port), "OK"),
        "its own port twice": (bind(port, endpoint=1), "EADDRINUSE"),
        "random commands": (random_commands(), []),
        "detaching": (hypercall(DETACH, 0), "OK"),
    }


def nonsense():
    return chance.choice([0, 1, 2, 4096, BLOCKS + 1, 2**22, 2**32 - 1, chance.getrandbits(32)])


def rings(port):
    cover = abi.Shape(mode=abi.Mode.COVER, grid_us=10_000, down_ns=5 * 10**6, up_ns=10**7)
    peer = abi.Peer(0, abi.Role.SERVER, tuple(bytes.fromhex(Path("/run/key").read_text())))
    steps = [
        attach(classes=50_000),
        bind(port),
        command(abi.Op.BEGIN),
        command(abi.Op.SHAPE, cover),
    ]
    steps += [command(abi.Op.COMMIT), command(abi.Op.PEER, peer)]
    assert set(steps) == {"OK"}, steps

    words = memoryview(region).cast("I")
    while True:
        for ring in range(2 * FLOWS):
            guest = (RINGS_AT + ring * RING_BYTES) // 4
            # The engine reads no further in a ring whose generation is not its own.
            words[guest] = words[guest + GUEST_HALF // 4] if ring >= FLOWS else nonsense()
            for _ in range(4):
                words[guest + chance.randrange(2, RING_BYTES // 4)] = nonsense()
        for _ in range(64):
            words[chance.randrange(len(words))] = nonsense()
        for kicks in (KICKS_AT, KICKS_AT + 8 * KICK_WORDS):
            region[kicks : kicks + 16] = b"\xff" * 16
        answer = abi.Command(abi.ABI_VERSION, abi.Op.COUNTERS)
        hypercall(COMMAND, answer)
        secret = abi.Counters.from_buffer_copy(answer.body).secret_room
        print(json.dumps(list(secret)), flush=True)
        time.sleep(0.05)


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    print(json.dumps(globals()[mode](*map(int, arguments))))
