"""Turns event logs into samples: what each exchange needed, and when."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pacer import abi
from pacer.abi import eventlog
from pacer.abi.eventlog import Kind
from pacer.base.errors import InputError
from pacer.config import DIRECTORY_SERVICE

from .arrays import Ints

MAX_EVENTS = 20_000_000
NEVER = -1
PAUSE_NS = 100 * 10**9  # longer than any delay

Events = NDArray[Any]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Exchanges:
    """A server's exchanges. Times are nanoseconds from each one's anchor."""

    class_id: Ints  # 0 if no indicator came
    first: Flags  # of its flow
    request_bytes: Ints
    reply_bytes: Ints
    indicated: Ints  # or NEVER
    # From the start of the first log, with long pauses between runs.
    anchor: Ints = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(frozen=True)
class Writes:
    """The writes of all replies, in order. A close that ends a reply is a write of no bytes."""

    exchange: Ints
    time: Ints
    size: Ints
    left: Ints  # Bytes of the reply from the start of this write on.


@dataclass(frozen=True)
class Samples:
    exchanges: Exchanges
    writes: Writes
    reactions: Ints  # How long clients took to answer a reply, or to write after connecting.
    dropped: int  # Events that a log had no room for.
    covered: int  # Events of a server under cover, where there is nothing to fit.
    cell: int  # The last run's cell size.
    cut: int = 0  # Exchanges that a server reset or refused, which are left out.


def read(paths: Sequence[Path], think_ns: int) -> Samples:
    """A pause of more than `think_ns` is a choice, such as a click or a time-out, not a delay."""
    exchanges, writes, reactions = [], [], []
    count = dropped = covered = cell = cut = clock = 0
    for events in _runs(paths):
        dropped += int(events["value"][events["kind"] == Kind.DROPPED].sum())
        if len(events) and events["kind"][0] == Kind.START:
            cell = int(events["value"][0])
        events = _whole_exchanges(events)
        server = events["flags"] & eventlog.SERVER != 0
        covered += int(
            (server & (events["exchange"] == 0) & (events["kind"] == Kind.RELEASE)).sum()
        )
        served, resets = _not_reset(events[server], think_ns)
        cut += resets
        found, written = _server(served[served["exchange"] > 0], think_ns, count)
        if len(found.anchor):
            found.anchor[:] += clock - found.anchor.min()
            clock = min(int(found.anchor.max()) + PAUSE_NS, 1 << 62)
        count += len(found.class_id)
        exchanges.append(found)
        writes.append(written)
        reactions.append(_reactions(events[~server], think_ns))

    def joined(parts: Sequence[Any]) -> list[Any]:
        return [np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(parts[0])]

    return Samples(
        Exchanges(*joined(exchanges)),
        Writes(*joined(writes)),
        np.concatenate(reactions),
        dropped,
        covered,
        cell if abi.CELL_MIN <= cell <= abi.CELL_MAX else abi.CELL_STOCK,
        cut,
    )


def _runs(paths: Sequence[Path]) -> Iterator[Events]:
    """Yield the events of each run of GPace. Times and flow numbers mean nothing across runs."""
    for path in paths:
        data = bytearray()
        for chunk in eventlog.chunks(path):
            data += chunk
            if len(data) > MAX_EVENTS * eventlog.RECORD.size:
                raise InputError(f"{path}: more than {MAX_EVENTS:,} events; record shorter logs")
        events = np.frombuffer(data, np.dtype(eventlog.DTYPE))
        yield from np.split(events, np.flatnonzero(events["kind"] == Kind.START))


def _starts(events: Events) -> Ints:
    """Return where each exchange starts, in events that are sorted by flow."""
    flow, exchange = events["flow"], events["exchange"]
    changed = np.ones(len(events), bool)
    changed[1:] = (flow[1:] != flow[:-1]) | (exchange[1:] != exchange[:-1])
    return np.flatnonzero(changed)


def _whole_exchanges(events: Events) -> Events:
    """Sort events by flow, and leave out each exchange that may lack some.

    That is one that spans dropped events, and the last of a flow that was still open.
    """
    gaps = np.cumsum(events["kind"] == Kind.DROPPED)
    order = np.argsort(events["flow"], kind="stable")
    # Flow 0 is no flow, and the list of published names is Pacer's own traffic.
    listing = (events["kind"] == Kind.OPEN) & (events["value"] == DIRECTORY_SERVICE)
    order = order[~np.isin(events["flow"][order], [0, *events["flow"][listing].tolist()])]
    events, gaps = events[order], gaps[order]
    if not len(events):
        return events
    starts = _starts(events)
    ends = np.append(starts[1:], len(events))
    following = np.minimum(ends, len(events) - 1)
    followed = (ends < len(events)) & (events["flow"][following] == events["flow"][starts])
    closed = events["kind"][ends - 1] == Kind.CLOSE
    unbroken = gaps[np.where(followed, following, ends - 1)] == gaps[starts]
    begun = np.isin(events["kind"][starts], (Kind.OPEN, Kind.RELEASE))
    whole: Events = events[np.repeat(begun & (followed | closed) & unbroken, ends - starts)]
    return whole


class _Grouped:
    """Sums and extremes over the events of one kind in each exchange."""

    def __init__(self, events: Events) -> None:
        self.starts = _starts(events)
        self.kind = events["kind"]
        self.time = events["time_ns"].astype(np.int64)
        self.value = events["value"].astype(np.int64)
        lengths = np.diff(self.starts, append=len(events))
        self.owner = np.repeat(np.arange(len(self.starts)), lengths)

    def total(self, kind: Kind) -> Ints:
        return np.add.reduceat(np.where(self.kind == kind, self.value, 0), self.starts)

    def last(self, *kinds: Kind) -> Ints:
        times = np.where(np.isin(self.kind, kinds), self.time, NEVER)
        return np.maximum.reduceat(times, self.starts)


def _not_reset(events: Events, think_ns: int) -> tuple[Events, int]:
    """Leave out, and count, the exchanges whose reply a reset may have cut short or prevented."""
    grouped = _Grouped(events)
    reset, written = grouped.last(Kind.RESET), grouped.last(Kind.WRITE)
    ended = (grouped.last(Kind.FIN) != NEVER) | (reset - written > think_ns)
    cut = (reset != NEVER) & ~((written != NEVER) & ended)
    return events[~cut[grouped.owner]], int(cut.sum())


def _server(events: Events, think_ns: int, numbered_from: int) -> tuple[Exchanges, Writes]:
    grouped = _Grouped(events)
    owner, anchor, indicated = (
        grouped.owner,
        grouped.last(Kind.RELEASE),
        grouped.last(Kind.INDICATE),
    )
    exchanges = Exchanges(
        class_id=grouped.total(Kind.INDICATE),
        first=events["exchange"][grouped.starts] == 1,
        request_bytes=grouped.total(Kind.RELEASE),
        reply_bytes=grouped.total(Kind.WRITE),
        indicated=np.where(indicated == NEVER, NEVER, np.maximum(indicated - anchor, 0)),
        anchor=anchor.copy(),
    )
    busy_until = grouped.last(Kind.RELEASE, Kind.WRITE)[owner]
    prompt_close = (grouped.kind == Kind.FIN) & (grouped.time - busy_until <= think_ns)
    rows = np.flatnonzero((grouped.kind == Kind.WRITE) | prompt_close)
    owner, size = owner[rows], grouped.value[rows]
    left = np.cumsum(exchanges.reply_bytes)[owner] - np.cumsum(size) + size
    time = np.maximum(grouped.time[rows] - anchor[owner], 0)
    return exchanges, Writes(owner + numbered_from, time, size, left)


def _reactions(events: Events, think_ns: int) -> Ints:
    grouped = _Grouped(events)
    took = grouped.time - grouped.last(Kind.OPEN, Kind.RELEASE)[grouped.owner]
    # A client that closes after a request is giving up on its reply, not reacting to the last.
    asked = grouped.total(Kind.WRITE)[grouped.owner] > 0
    prompt = (
        (grouped.kind == np.where(asked, Kind.WRITE, Kind.FIN)) & (took >= 0) & (took <= think_ns)
    )
    last = np.maximum.reduceat(np.where(prompt, took, NEVER), grouped.starts)
    reactions: Ints = last[last != NEVER]
    return reactions
