"""RegulaTor (Holland and Hopper, PoPETs 2022). The stock parameters are the paper's heavy ones."""

import bisect

import numpy as np

from ..trace import DOWN, UP, Trace
from .base import Defended, check

OPENING_CELLS, OPENING_RATE = 10, 10


def _offered(trace: Trace, direction: int, cell: int) -> list[float]:
    way = trace.way(direction)
    times: list[float] = np.repeat(way.times, -(-np.abs(way.sizes) // cell)).tolist()
    return times


def _surges(
    offered: list[float], rate: float, decay: float, threshold: float, dummies: int
) -> list[float]:
    """When cells go down. The last is the last real one."""
    if not offered:
        return []
    # Until a page starts to load, a slow stream carries the first few cells.
    now = surge = offered[:OPENING_CELLS][-1]
    times: list[float] = np.arange(0, now, 1 / OPENING_RATE).tolist()
    sent = 0
    for time in times:
        sent += offered[sent] <= time
    while sent < len(offered):
        waiting = bisect.bisect_right(offered, now) - sent
        target = max(rate * decay ** (now - surge), 1)
        if waiting > threshold * target:
            surge = now
        if waiting or dummies:
            times.append(now)
            sent, dummies = (sent + 1, dummies) if waiting else (sent, dummies - 1)
        now += 1 / target
    return times


def regulator(
    trace: Trace,
    cell: int,
    rng: np.random.Generator,
    *,
    rate: float = 277,
    decay: float = 0.94,
    threshold: float = 3.55,
    budget: int = 3550,
    ratio: float = 3.95,
    cap: float = 1.77,
) -> Defended:
    """Cells come down in surges whose rate decays, and one goes up for each `ratio` of them."""
    check(1, 1e5, rate=rate, ratio=ratio)
    check(0, 1, decay=decay)
    check(0, 1e6, threshold=threshold, budget=budget, cap=cap)
    down = _surges(
        _offered(trace, DOWN, cell), rate, decay, threshold, int(rng.integers(budget + 1))
    )
    slots = [down[int(place)] for place in np.arange(0, len(down), ratio)]
    forced, free, last_up = [], 0, 0.0
    for time in _offered(trace, UP, cell):
        free = max(free, bisect.bisect_left(slots, time))
        if free < len(slots) and slots[free] <= time + cap:
            last_up, free = slots[free], free + 1
        else:
            forced.append(last_up := time + cap)
    sizes = [-cell] * len(down) + [cell] * (len(slots) + len(forced))
    return Defended.of(Trace.of(down + slots + forced, sizes), max([last_up, *down[-1:]]))
