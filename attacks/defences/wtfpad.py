"""WTF-PAD (Juarez et al., ESORICS 2016): each end fills silences with bursts of dummies.

After a real packet, an end draws how long it will wait for the next. If that runs out, it sends a
false burst, and then waits again. A draw of infinity ends the burst, or the padding.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..trace import DOWN, UP, Trace
from .base import Defended, check

Normal = tuple[float, float]  # a mean and a deviation, in seconds


class Timers(NamedTuple):
    after_sending: Normal
    after_receiving: Normal
    within_burst: Normal


# As the authors fitted them to Tor's traffic, in the configuration that they call normal_rcv.
TIMERS = {
    UP: Timers((1.564e-3, 52.33e-3), (12.87e-6, 0.9227e-3), (61.30e-3, 39.95e-3)),
    DOWN: Timers((36.00e-6, 27.53e-3), (4.053e-6, 12.64e-3), (13.26e-3, 97.38e-3)),
}


def _dummies(
    trace: Trace, end: int, rng: np.random.Generator, stretch: float, burst: float, rest: float
) -> Iterator[float]:
    def draw(timer: Normal) -> float:
        while (seconds := rng.normal(*timer)) <= 0:
            pass
        return float(seconds * stretch)

    timers, times = TIMERS[end], trace.times.tolist()
    for now, until, size in zip(times, times[1:], trace.sizes.tolist(), strict=False):
        wait = timers.after_sending if size * end > 0 else timers.after_receiving
        while rng.random() >= rest and (now := now + draw(wait)) < until:
            yield now
            while rng.random() >= 1 / burst and (now := now + draw(timers.within_burst)) < until:
                yield now
            wait = timers.after_sending


def wtfpad(
    trace: Trace,
    cell: int,
    rng: np.random.Generator,
    *,
    stretch: float = 1,
    burst_up: float = 21,
    burst_down: float = 34,
    rest_up: float = 0.1,
    rest_down: float = 0.05,
) -> Defended:
    """`stretch` scales all timers. A false burst has `burst` cells, or with odds `rest`, none."""
    check(0.01, 1000, stretch=stretch)
    check(1, 1e6, burst_up=burst_up, burst_down=burst_down)
    check(0, 1, rest_up=rest_up, rest_down=rest_down)
    up = list(_dummies(trace, UP, rng, stretch, burst_up, rest_up))
    down = list(_dummies(trace, DOWN, rng, stretch, burst_down, rest_down))
    sizes = [*trace.sizes, *[cell] * len(up), *[-cell] * len(down)]
    return Defended.of(Trace.of([*trace.times, *up, *down], sizes), trace.duration)
