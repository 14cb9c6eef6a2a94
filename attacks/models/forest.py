"""A random forest on summary features, after k-fingerprinting (Hayes and Danezis, 2016).

It adds the cumulative curve of Panchenko et al. (2016), and bytes by burst, which is what gives
video segments away.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from ..progress import progress
from ..trace import DOWN, UP, Floats, Ints, Trace
from .base import Settings, keep


def _spread(values: Floats | Ints) -> Floats:
    if not len(values):
        return np.zeros(7)
    ordered = np.sort(values)
    quartiles = ordered[np.arange(5) * (len(values) - 1) // 4]
    return np.array([values.mean(), values.std(), *quartiles])


def _first(values: Floats | Ints, count: int) -> Floats:
    padded = np.zeros(count)
    padded[: len(values)] = values[:count]
    return padded


def _sampled(values: Floats | Ints, count: int) -> Floats:
    if not len(values):
        return np.zeros(count)
    return np.interp(np.linspace(0, len(values) - 1, count), np.arange(len(values)), values)


def _runs(values: Ints, starts: Ints) -> Ints:
    """Sums of `values`, cut before each index in `starts`."""
    return np.add.reduceat(values, np.concatenate(([0], starts))) if len(values) else values


def features(trace: Trace) -> Floats:
    sizes = trace.sizes.astype(np.int64)
    signs = np.sign(sizes)
    ups = np.flatnonzero(signs == UP)
    concentration = _runs((signs == UP).astype(np.int64), np.arange(20, len(signs), 20))
    bursts = _runs(sizes, np.flatnonzero(np.diff(signs)) + 1)
    # The bytes that came down between pauses, and between requests that carry data.
    down = np.maximum(-sizes, 0)
    gaps = np.diff(trace.times)
    between_pauses = _runs(down, np.flatnonzero(gaps > trace.duration / 200) + 1)
    between_requests = _runs(down, np.flatnonzero(sizes > 100))
    parts = [
        np.array([len(trace), trace.volume, trace.duration, len(ups) / len(trace), len(bursts)]),
        np.array([signs[:30].sum(), signs[-30:].sum()]),
        _first(sizes, 20),
        _spread(gaps),
        _spread(ups),
        _first(ups, 40),
        _spread(concentration),
        _first(concentration, 30),
        _first(bursts, 30),
        _first(between_pauses, 20),
        _first(between_requests, 30),
        _sampled(np.cumsum(sizes), 50),
    ]
    for direction in UP, DOWN:
        way = trace.way(direction)
        runs = np.abs(bursts[bursts * direction > 0])
        parts += [
            np.array([len(way), way.volume]),
            _spread(way.sizes),
            _spread(np.diff(way.times)),
            _sampled(way.times, 5),
            _spread(runs),
            _first(np.sort(runs)[::-1], 10),
        ]
    for row in trace.binned(max(trace.duration, 1e-6) / 20, 20):
        parts += [row, _spread(row)]
    # A burst that starts a little late straddles two windows, so add wider ones that overlap.
    so_far = np.cumsum(trace.binned(max(trace.duration, 1e-6) / 40, 40)[1])
    parts += [so_far[width:] - so_far[:-width] for width in (4, 6)] + [so_far]
    return np.concatenate(parts).astype(np.float32)


class Forest:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.forest = RandomForestClassifier(100, random_state=settings.seed)

    def fit(self, traces: Sequence[Trace], labels: Ints) -> None:
        self.forest.fit(self._table(traces), labels)
        keep(self, self.settings)

    def predict(self, traces: Sequence[Trace]) -> Floats:
        return np.asarray(self.forest.predict_proba(self._table(traces)))

    @staticmethod
    def _table(traces: Sequence[Trace]) -> Floats:
        return np.stack([features(trace) for trace in progress(traces, "Features", "trace")])
