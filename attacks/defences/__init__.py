"""Defences, applied to recorded traces. Every result is a simulation; NOTES says what it omits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pacer.base.errors import InputError
from pacer.base.units import MS, SECOND, format_rate, format_time
from pacer.config.schedule import Schedule
from pacer.config.shape import Cover

from ..progress import progress
from ..trace import DOWN, UP, Dataset, Trace
from . import engine, padding
from .base import Defended

TOR_CELL = 512
TCP_HEADERS, LARGEST_ACK = 52, 80
SLOWEST_COVER = 50_000
_OPEN_LOOP = "Bytes are offered when the trace had them, so delays don't add up as they would."
NOTES = {
    "none": "",
    "cover": f"{_OPEN_LOOP} Only cover sent during a visit is counted as overhead.",
    "burst": _OPEN_LOOP,
    "exchanges": "Every change from down to up begins an exchange, on a single flow, and servers"
    " answer at once. The number of exchanges is not hidden.",
    "one-exchange": "A whole trace is one request and one reply, as if the page were one object.",
    "tamaraw": _OPEN_LOOP,
    "front": "Dummies are taken to delay nothing.",
}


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


def with_sizes(dataset: Dataset) -> Dataset:
    """Traces with no sizes are nearly always of Tor's cells."""
    if dataset.has_sizes:
        return dataset
    traces = [Trace(trace.times, trace.sizes * TOR_CELL) for trace in dataset.traces]
    return replace(dataset, traces=traces)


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


def _cover(name: str, dataset: Dataset, given: Parameters) -> tuple[str, Callable[[int], Defended]]:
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
    tunnel = engine.Tunnel(shape, given.round_trip_ns)
    watch = None if shape.burst_ns else max(usual, 1.0)
    return setting, lambda index: engine.cover(tunnel, streams[index], watch)


def _exchanges(
    name: str, dataset: Dataset, given: Parameters
) -> tuple[str, Callable[[int], Defended]]:
    visits = [engine.turns(stream, name == "one-exchange") for stream in _streams(dataset)]
    min_size = min(given.min_size or len(dataset.names), len(dataset.names))
    shape, classes = engine.fit(dataset, visits, given.timing, min_size)
    site = shape.schedule
    largest = max(*site.classes, site.default.request_cells, site.default.cells, site.max_part)
    tunnel = engine.Tunnel(shape, given.round_trip_ns, largest)
    return (
        f"groups of {min_size} labels or more",
        lambda index: engine.exchanges(tunnel, visits[index], classes[dataset.labels[index]]),
    )


def _other(name: str, dataset: Dataset, given: Parameters) -> tuple[str, Callable[[int], Defended]]:
    traces, rng = dataset.traces, np.random.default_rng(given.seed)
    if name == "none":
        return "", lambda index: Defended.of(traces[index], traces[index].duration)
    cell = max(int(np.abs(trace.sizes).max()) for trace in traces)
    if name == "tamaraw":
        return f"cells of {cell} bytes", lambda index: padding.tamaraw(traces[index], cell)
    return f"dummies of {cell} bytes", lambda index: padding.front(traces[index], cell, rng)


def apply(name: str, dataset: Dataset, given: Parameters) -> tuple[str, list[Defended]]:
    """The defence's setting in words, and what it makes of each trace."""
    kinds = {"cover": _cover, "burst": _cover, "exchanges": _exchanges, "one-exchange": _exchanges}
    setting, defend = kinds.get(name, _other)(name, dataset, given)
    return setting, [defend(index) for index in progress(range(len(dataset)), name, "trace")]
