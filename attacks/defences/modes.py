"""Pacer's modes as defences: how each is set for a set of traces, and what it is offered."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pacer.base import units
from pacer.base.errors import InputError
from pacer.base.units import MS, SECOND, format_rate, format_time
from pacer.config import shape as shapes
from pacer.config.schedule import Schedule
from pacer.config.shape import Cover

from ..trace import DOWN, UP, Dataset, Trace
from . import engine
from .base import Defended

TCP_HEADERS, LARGEST_ACK = 52, 80
SLOWEST_COVER, FASTEST_COVER = 50_000, 2_000_000_000


@dataclass(frozen=True)
class Parameters:
    """What is None is derived from the traces."""

    down: int | None = None  # bits a second of cover
    up: int | None = None
    burst_ns: int | None = None
    round_trip_ns: int = 20 * MS
    timing: Schedule = Schedule()
    min_size: int | None = None  # labels that share classes
    seed: int = 0
    bottleneck: int | None = None  # bits a second each way; None for no limit


def parse_rate(text: str) -> int:
    rate = units.parse_rate(text)
    shapes.check_rate(rate, engine.CELL)
    if rate > FASTEST_COVER:
        raise ValueError(f"{text!r} is past the simulator's {format_rate(FASTEST_COVER)}")
    return rate


# For each mode, its parameters: the field of Parameters that each sets, and how it is read.
_RATES = {"down": ("down", parse_rate), "up": ("up", parse_rate)}
_GROUPS = {"min_size": ("min_size", units.whole(1, 1 << 30))}
KEYS: dict[str, dict[str, tuple[str, Callable[[str], int]]]] = {
    "cover": {**_RATES},
    "burst": {**_RATES, "step": ("burst_ns", shapes.parse_burst)},
    "exchanges": {**_GROUPS},
    "one-exchange": {**_GROUPS},
}


def _streams(dataset: Dataset) -> list[Trace]:
    """The applications' bytes. A tunnel carries neither TCP's headers nor its acknowledgements."""
    if len({size for trace in dataset.traces for size in np.unique(np.abs(trace.sizes))}) == 1:
        return dataset.traces  # cells, not packets
    streams = []
    for label, trace in dataset.items():
        data = np.abs(trace.sizes) > LARGEST_ACK
        if not data.any():
            raise InputError(f"a trace of label {label!r} carries no data; remove it")
        sizes = trace.sizes[data]
        streams.append(Trace(trace.times[data], sizes - np.sign(sizes) * TCP_HEADERS))
    return streams


def cover(name: str, dataset: Dataset, given: Parameters) -> tuple[str, Callable[[int], Defended]]:
    streams = _streams(dataset)
    usual = max(float(np.median([trace.duration for trace in streams])), 0.1)

    def rate(direction: int) -> int:
        """Twice what the usual trace needs."""
        volume = np.median([trace.way(direction).volume for trace in streams])
        return max(round(float(f"{16 * volume / usual:.2g}")), SLOWEST_COVER)

    step = given.burst_ns or min(round(float(f"{usual:.1g}") * SECOND), 60 * SECOND)
    shape = Cover(given.down or rate(DOWN), given.up or rate(UP), step if name == "burst" else 0)
    setting = f"{format_rate(shape.down)} down, {format_rate(shape.up)} up"
    if shape.burst_ns:
        setting += f", steps of {format_time(step)}"
    tunnel = engine.Tunnel(shape, given.round_trip_ns, bottleneck=given.bottleneck)
    watch = None if shape.burst_ns else max(usual, 1.0)
    return setting, lambda index: engine.cover(tunnel, streams[index], watch)


def exchanges(
    name: str, dataset: Dataset, given: Parameters
) -> tuple[str, Callable[[int], Defended]]:
    visits = [engine.turns(stream, name == "one-exchange") for stream in _streams(dataset)]
    min_size = min(given.min_size or len(dataset.names), len(dataset.names))
    shape, classes = engine.fit(dataset, visits, given.timing, min_size)
    site = shape.schedule
    largest = max(*site.classes, site.default.request_cells, site.default.cells, site.max_part)
    tunnel = engine.Tunnel(shape, given.round_trip_ns, largest, given.bottleneck)
    return (
        f"groups of {min_size} labels or more",
        lambda index: engine.exchanges(tunnel, visits[index], classes[dataset.labels[index]]),
    )
