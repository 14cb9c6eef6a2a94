"""Tamaraw and FRONT. The stock parameters are those of their papers.

As in those papers, a packet is offered at the time it was recorded, however late the packet that
caused it now is. That understates Tamaraw's delay.
"""

import numpy as np

from ..trace import DOWN, UP, Trace
from .base import Defended, check

TAMARAW_SPACING = {UP: 0.04, DOWN: 0.012}
TAMARAW_MULTIPLE = 100
FRONT_DUMMIES = 1700
FRONT_WINDOW = 1.0, 14.0


def tamaraw(
    trace: Trace,
    cell: int,
    rng: np.random.Generator | None = None,
    *,
    up: float = TAMARAW_SPACING[UP],
    down: float = TAMARAW_SPACING[DOWN],
    multiple: int = TAMARAW_MULTIPLE,
) -> Defended:
    """Cai et al., CCS 2014: cells at a constant rate, until their number is round."""
    check(1e-4, 60, up=up, down=down)
    check(1, 1e6, multiple=multiple)
    spacings, needed, finished = {UP: up, DOWN: down}, {}, 0.0
    for direction, spacing in spacings.items():
        way = trace.way(direction)
        # The queue empties when the worst of these is through: a packet and all that follow it.
        backlog = np.cumsum(np.abs(way.sizes[::-1]), dtype=np.int64)[::-1]
        first_slot = np.ceil(np.round(way.times / spacing, 6))
        needed[direction] = int((first_slot + np.ceil(backlog / cell)).max(initial=1))
        finished = max(finished, (needed[direction] - 1) * spacing)
    times, sizes = [], []
    for direction, spacing in spacings.items():
        slots = max(needed[direction], int(finished / spacing) + 1)
        slots = -(-slots // multiple) * multiple
        times.append(np.arange(slots) * spacing)
        sizes.append(np.full(slots, direction * cell))
    return Defended.of(
        Trace.of(np.round(np.concatenate(times), 9), np.concatenate(sizes)), finished
    )


def front(
    trace: Trace,
    cell: int,
    rng: np.random.Generator,
    *,
    up: int = FRONT_DUMMIES,
    down: int = FRONT_DUMMIES,
    shortest: float = FRONT_WINDOW[0],
    longest: float = FRONT_WINDOW[1],
) -> Defended:
    """Gong and Wang, USENIX Security 2020: a random number of dummies, mostly near the start."""
    check(1, 1e6, up=up, down=down)
    check(0, 3600, shortest=shortest)
    check(shortest, 3600, longest=longest)
    times, sizes = [trace.times], [trace.sizes]
    for direction, most in (UP, up), (DOWN, down):
        dummies = rng.rayleigh(rng.uniform(shortest, longest), rng.integers(1, most + 1))
        times.append(dummies[dummies <= trace.duration])
        sizes.append(np.full(len(times[-1]), direction * cell))
    return Defended.of(Trace.of(np.concatenate(times), np.concatenate(sizes)), trace.duration)
