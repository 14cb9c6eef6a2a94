"""A bottleneck for defences that know nothing of the network: a queue that drops nothing."""

from dataclasses import replace

import numpy as np

from ..trace import DOWN, UP, Trace
from .base import Defended


def through(result: Defended, rate: int) -> Defended:
    """Each direction carries `rate` bits a second, so dummies delay the packets behind them."""
    times, finished = result.trace.times.copy(), result.finished
    for direction in UP, DOWN:
        chosen = result.trace.sizes * direction > 0
        offered, takes = times[chosen], np.abs(result.trace.sizes[chosen]) * 8.0 / rate
        so_far = np.cumsum(takes)
        times[chosen] = left = so_far + np.maximum.accumulate(offered - (so_far - takes))
        finished = max(finished, left[offered <= result.finished + 1e-9].max(initial=0))
    return replace(result, trace=Trace.of(times, result.trace.sizes), finished=float(finished))
