"""Reads a flow's parts out of captured cells, with the keys that its client exported.

A stall of the machine adds retransmissions, keep-alives and late parts, so two fetches of one
page may differ in their count of cells. It never changes the length of a part.
"""

import csv
import json
import struct
from collections import Counter
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from pacer import abi

REQUEST, REPLY, CONTINUATION, LATE, CLOSE = range(6, 11)
TO_SERVER = 1 << 31  # in the SPI
HEADER = struct.Struct("!B7xII4xH")  # kind, slot, flow, part
REQUEST_CELLS = DEFAULT_CELLS = 2  # in the schedules of the VM tests
MOST_EXCHANGES = 3  # the connect, which may be a grid point ahead; the request; the client's close


class Part(NamedTuple):
    kind: int
    cells: int  # that were on the wire, each slot once


class Flow(NamedTuple):
    up: list[Part]
    down: list[Part]


def keys_by_spi(exported):
    """Each has 32 bytes of key, and then 4 of salt."""
    rows = csv.reader(exported.read_text().splitlines())
    return {int(row[3], 16): bytes.fromhex(row[5][2:]) for row in rows}


def last_flow(datagrams, exported):
    """The newest flow among these UDP payloads."""
    keys, slots = keys_by_spi(exported), set()
    for data in datagrams:
        if len(data) == abi.CELL_STOCK and (spi := int.from_bytes(data[:4])):
            key, salt = keys[spi][:32], keys[spi][32:]
            plain = AESGCM(key).decrypt(salt + data[8:16], data[16:], data[:8])
            kind, slot, flow, part = HEADER.unpack_from(plain)
            if REQUEST <= kind <= CLOSE:
                slots.add((flow, spi >= TO_SERVER, part, kind, slot))
    newest, found = max(slots)[0], Flow([], [])
    counts = Counter(slot[1:4] for slot in slots if slot[0] == newest)
    for (upward, _, kind), cells in sorted(counts.items()):
        (found.up if upward else found.down).append(Part(kind, cells))
    return found


def lateness(machine):
    """How often the one server there has told its tenant that it was late."""
    [server] = json.loads(machine.attempt("pacer status --json").output)["instances"]
    return sum(server["counters"][f"late_{what}"] for what in ("writes", "closes", "indicators"))


def assert_class(flow, cells, machine):
    """That the flow shows its class, and no more lateness than the server on `machine` counted."""
    replies = {Part(kind, n) for kind in (REPLY, LATE) for n in (DEFAULT_CELLS, cells)}
    assert set(flow.down[:-1]) <= replies, f"a part is not of its class: {flow}"
    assert cells in [part.cells for part in flow.down], flow
    assert flow.down.count(Part(REPLY, cells)) <= 1, flow
    assert flow.up[-1] == flow.down[-1] == Part(CLOSE, 1), flow
    kinds = Counter(part.kind for part in flow.down)
    assert flow.up[:-1] == [Part(REQUEST, REQUEST_CELLS)] * kinds[REPLY], flow
    assert kinds[REPLY] <= MOST_EXCHANGES, f"too many exchanges: {flow}"
    assert not kinds[LATE] or kinds[LATE] <= lateness(machine), f"lateness is not counted: {flow}"
