"""Pacer as a defence: traces become scripts for the real engine, in hypace/sim."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_int64, c_uint64, c_void_p
from dataclasses import replace
from enum import IntEnum
from functools import cache
from importlib import resources
from typing import NamedTuple

import numpy as np

from pacer import abi
from pacer.abi import counters
from pacer.base.errors import InputError, PacerError
from pacer.base.units import MS, SECOND
from pacer.config import schedule
from pacer.config.shape import Cover, Exchanges, Shape
from pacer.profpace import documents
from pacer.runtime import limits

from ..formats.capture import UDP_HEADERS
from ..trace import DOWN, UP, Dataset, Trace
from . import link
from .base import Defended

CELL = abi.CELL_STOCK
LONGEST = 3600 * SECOND


class Op(IntEnum):
    END = 0
    WRITE = 1
    READ = 2
    READ_ALL = 3
    UNTIL = 5
    INDICATE = 6
    CLOSE = 8


Script = list[tuple[int, int]]


class _Replay(ctypes.Structure):
    _fields_ = [
        ("shape", POINTER(abi.Shape)),
        ("classes", POINTER(abi.Class)),
        ("scripts", c_void_p * 2),
        *((name, c_uint64) for name in ("class_count", "blocks", "latency", "start", "deadline")),
        *((name, c_uint64) for name in ("tail", "at_least", "finished")),
        ("packets", POINTER(c_int64)),
        ("packet_count", c_uint64),
        ("counters", abi.Counters * 2),
    ]


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(resources.files("pacer") / "_native" / "libreplay.so"))
    library.replay_run.restype = ctypes.c_bool
    return library


class Tunnel:
    """Each visit gets a new tunnel, over a network that loses packets only at its bottleneck."""

    def __init__(
        self, shape: Shape, round_trip_ns: int, largest_part: int = 0, bottleneck: int | None = None
    ) -> None:
        self.shape, self.round_trip_ns, self.bottleneck = shape, round_trip_ns, bottleneck
        self.start = 100 * MS + 5 * round_trip_ns  # the handshake is over by then
        classes = shape.classes()
        self._classes = (abi.Class * len(classes))(*classes)
        self._blocks = 2 * limits.pool_for(largest_part, CELL) // abi.BLOCK

    def at(self, seconds: float) -> tuple[int, int]:
        return Op.UNTIL, self.start + round(seconds * SECOND)

    def run(self, client: Script, server: Script, watch: float | None = None) -> Defended:
        """With `watch`, the observer sees so many seconds, however long the visit takes."""
        ending = [(Op.CLOSE, 0), (Op.END, 0)]
        scripts = [
            np.array(steps + ending, np.uint64) for steps in (client, server + [(Op.READ_ALL, 0)])
        ]
        burst = self.shape.burst_ns if isinstance(self.shape, Cover) else 0
        end = self.at(watch or 0)[1]
        replay = _Replay(
            shape=ctypes.pointer(self.shape.pack(CELL)),
            classes=self._classes,
            scripts=(c_void_p * 2)(*(script.ctypes.data for script in scripts)),
            class_count=len(self._classes),
            blocks=self._blocks,
            latency=self.round_trip_ns // 2,
            start=self.start,
            deadline=self.start + LONGEST,
            tail=2 * burst + 100 * MS + 3 * self.round_trip_ns,
            at_least=end,
        )
        try:
            if not _library().replay_run(ctypes.byref(replay)):
                raise PacerError(
                    "a simulated visit did not finish within an hour; raise --cover, or"
                    " shorten the traces"
                )
            packets = np.ctypeslib.as_array(replay.packets, (replay.packet_count, 2)).copy()
        finally:
            _library().replay_free(ctypes.byref(replay))
        times, sizes = packets[packets[:, 0] >= self.start].T
        sizes = sizes + np.sign(sizes) * UDP_HEADERS
        seen, paid = (times < end, times <= replay.finished) if watch else (times > 0,) * 2
        departures = sum(
            value
            for side in replay.counters
            for declared, values in (
                (counters.PUBLIC, side.open_room),
                (counters.SECRET, side.secret_room),
            )
            for counter, value in zip(declared, values, strict=False)
            if counter.departure
        )
        result = Defended(
            Trace.of((times[seen] - self.start) / SECOND, sizes[seen]),
            int(np.abs(sizes[paid]).sum()),
            (replay.finished - self.start) / SECOND,
            departures,
        )
        return link.through(result, self.bottleneck) if self.bottleneck else result


def cover(tunnel: Tunnel, stream: Trace, watch: float | None) -> Defended:
    """Each end writes its bytes when the trace did."""
    scripts = []
    for direction in UP, DOWN:
        way, script = stream.way(direction), []
        for seconds, size in zip(way.times.tolist(), np.abs(way.sizes).tolist(), strict=True):
            script += [tunnel.at(seconds), (Op.WRITE, size)]
        scripts.append([*script, (Op.READ, stream.way(-direction).volume)])
    return tunnel.run(scripts[0], scripts[1], watch)


class Turn(NamedTuple):
    """A run of bytes up, and the run of bytes down that follows it."""

    seconds: float
    request: int
    reply: int


def turns(stream: Trace, merged: bool) -> list[Turn]:
    up, down = (np.maximum(stream.sizes.astype(np.int64) * way, 0) for way in (UP, DOWN))
    starts = [0] if merged else [0, *np.flatnonzero(np.diff(np.sign(stream.sizes)) > 0) + 1]
    columns = stream.times[starts], np.add.reduceat(up, starts), np.add.reduceat(down, starts)
    return [
        Turn(seconds, max(request, 1), max(reply, 1))
        for seconds, request, reply in zip(*(column.tolist() for column in columns), strict=True)
    ]


def fit(
    dataset: Dataset, visits: Sequence[list[Turn]], base: schedule.Schedule, min_size: int
) -> tuple[Exchanges, list[list[int]]]:
    """Classes that fit every trace, and for each label the class of each turn.

    Labels are grouped by their largest download. In a group, the n-th turns share a class, as the
    n-th segments of a cluster of videos do. A class's id is its number of cells.
    """
    cells = np.zeros((len(dataset.names), max(map(len, visits))), np.int64)
    for label, visit in zip(dataset.labels, visits, strict=True):
        needed = [schedule.cells_for(turn.reply) for turn in visit]
        cells[label, : len(visit)] = np.maximum(cells[label, : len(visit)], needed)
    groups = documents.cluster(cells.sum(axis=1), min(min_size, len(cells)), len(cells))
    ceilings = documents.ceilings(cells, groups)
    request_cells = schedule.cells_for(max(turn.request for visit in visits for turn in visit))
    if max(ceilings.max(), request_cells) > schedule.max_cells():
        raise InputError("a request or reply is larger than any class can be; simulate cover alone")
    usual = replace(base.default, request_cells=request_cells)
    classes = {
        count: schedule.Class(usual.delay_ns, count, usual.spacing_ns)
        for count in np.unique(ceilings[ceilings > 0]).tolist()
    }
    site = replace(base, default=usual, first=None, classes=classes, cell=CELL)
    return Exchanges(site), ceilings[groups].tolist()


def exchanges(tunnel: Tunnel, visit: list[Turn], classes: list[int]) -> Defended:
    """The client asks when it has the last reply, and no sooner than it did in the trace."""
    client: Script = []
    server: Script = []
    for turn, class_id in zip(visit, classes, strict=False):
        client += [tunnel.at(turn.seconds), (Op.WRITE, turn.request), (Op.READ, turn.reply)]
        server += [(Op.READ, turn.request), (Op.INDICATE, class_id), (Op.WRITE, turn.reply)]
    return tunnel.run(client, server)
