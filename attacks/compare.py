"""Look for a count, a size or the time of a single packet that differs between labels.

There are two families of features: totals of a trace, and properties of its n-th packet in one
direction. Each family is corrected by Bonferroni's rule over its features, labels and tests.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .progress import progress
from .ranktests import outlier_test, rank_test, smallest_shift, value_test
from .trace import DIRECTIONS, Dataset, Floats, Trace

BLOCK = 512  # packets compared at a time, to bound memory
KEPT = 20  # findings of each family
MISSING = np.inf  # a packet that a trace doesn't have
# What is compared of the n-th packet: how it is named, and its unit.
KINDS = {
    "size": ("size of", "bytes"),
    "time": ("time of", "s"),
    "gap": ("gap before", "s"),
    "beat": ("offset from the beat of", "s"),
}
SHORTEST_BEAT = 50e-6


@dataclass(frozen=True)
class Finding:
    """The label that a feature tells best from the rest."""

    feature: str
    unit: str
    label: str
    test: str
    p_value: float  # corrected within the family
    quartiles: list[list[float | None]]  # for each label: least, 25%, median, 75%, most
    ours: float | None  # medians; None where the packet is missing
    rest: float | None


class _Candidate(NamedTuple):
    p_value: float
    feature: str
    unit: str
    label: int
    test: str
    values: Floats


@dataclass
class Family:
    """Tests blocks of features as they come, and keeps the strongest."""

    dataset: Dataset
    rng: np.random.Generator
    exact_values: bool = False  # also run the value test, which is too slow for every packet
    features: int = 0
    varying: int = 0
    # By pattern and label, so that a thousand packets that tell the same don't crowd out the rest.
    best: dict[tuple[str, int], list[_Candidate]] = field(default_factory=dict)
    p_values: list[Floats] = field(default_factory=list)

    @property
    def comparisons(self) -> int:
        # With two labels, the rank test of each against the rest is the same test.
        labels = len(self.dataset.names)
        return max(self.varying, 1) * ((2 + self.exact_values) * labels - (labels == 2))

    def add(self, pattern: str, unit: str, table: Floats, first: int = 0) -> None:
        """Test each column. Its name is `pattern` with the column's number, counted on `first`."""
        self.features += table.shape[1]
        # The counts already tell that a packet is missing, so here it takes the usual value.
        filled = np.where(table == MISSING, _middle(table), table)
        # A feature that never varies can't be significant, so it needs no share of alpha.
        columns = np.flatnonzero((filled != filled[0]).any(axis=0))
        if not len(columns):
            return
        self.varying += len(columns)
        filled, labels = filled[:, columns], self.dataset.labels
        tests = [rank_test(filled, labels, self.rng), outlier_test(filled, labels)]
        every = np.stack(tests + [value_test(filled, labels)] if self.exact_values else tests)
        least = every.min(axis=(0, 1))
        self.p_values.append(least)
        for at in np.argsort(least, kind="stable")[:KEPT]:
            number, label = divmod(int(every[:, :, at].argmin()), every.shape[1])
            test, column = ("ranks", "outliers", "values")[number], columns[at]
            name, values = pattern.format(first + column + 1), table[:, column].copy()
            kept = self.best.setdefault((pattern, label), [])
            kept.append(_Candidate(float(least[at]), name, unit, label, test, values))
            kept[:] = _strongest(kept, 2)

    def significant(self, alpha: float) -> int:
        return sum(int((block * self.comparisons <= alpha).sum()) for block in self.p_values)

    def findings(self) -> list[Finding]:
        labels, names = self.dataset.labels, self.dataset.names
        candidates = _strongest([each for kept in self.best.values() for each in kept], KEPT)
        return [
            Finding(
                feature=feature,
                unit=unit,
                label=names[label],
                test=test,
                p_value=min(p_value * self.comparisons, 1.0),
                quartiles=[_quartiles(values[labels == each]) for each in range(len(names))],
                ours=_quartiles(values[labels == label])[2],
                rest=_quartiles(values[labels != label])[2],
            )
            for p_value, feature, unit, label, test, values in candidates
        ]

    def smallest_shift(self, alpha: float) -> float | None:
        """In standard deviations, for the label that has the fewest traces."""
        fewest = int(self.dataset.counts.min())
        return smallest_shift(fewest, len(self.dataset) - fewest, alpha / self.comparisons)


@dataclass(frozen=True)
class Comparison:
    totals: Family
    packets: Family
    # Standard deviations of a trace's count, and of a typical packet.
    count_noise: float
    size_noise: float
    time_noise: float


def _strongest(candidates: list[_Candidate], count: int) -> list[_Candidate]:
    return sorted(candidates, key=lambda each: each.p_value)[:count]


def _quartiles(values: Floats) -> list[float | None]:
    present = np.sort(values[values != MISSING])
    return [float(present[n * (len(present) - 1) // 4]) if len(present) else None for n in range(5)]


def _middle(table: Floats) -> Floats:
    """The median of what each column has."""
    present = (table != MISSING).sum(axis=0)
    return np.asarray(np.sort(table, axis=0)[present // 2, np.arange(table.shape[1])])


def _noise(table: Floats) -> list[float]:
    """Of each column that most traces have, from the distance that 80% of them stay within.

    The median distance would ignore stalls, and so promise more than the tests can see.
    """
    table = table[:, np.isfinite(table).mean(axis=0) > 0.9]
    distances = np.sort(np.abs(table - _middle(table)), axis=0)
    noise: list[float] = (distances[len(table) * 4 // 5] / 1.2816).tolist()
    return noise


def _beat(traces: list[Trace]) -> float | None:
    """The commonest gap, if most gaps are near a multiple of it, as with a shaper's epochs."""
    gaps = np.concatenate(
        [np.diff(trace.times[:2000]) for trace in traces[:: len(traces) // 500 + 1]]
    )
    gaps = gaps[gaps > SHORTEST_BEAT]
    if not len(gaps):
        return None
    steps, counts = np.unique(np.round(np.log(gaps) * 20), return_counts=True)
    beat = float(np.median(gaps[np.abs(np.log(gaps) * 20 - steps[counts.argmax()]) <= 1]))
    beat = round(beat, 6)
    return beat if np.mean(np.abs(_off_beat(gaps, beat)) < beat / 10) > 0.6 else None


def _off_beat(gaps: Floats, beat: float) -> Floats:
    return np.asarray(np.round(gaps - np.round(gaps / beat) * beat, 9))


def _blocks(traces: list[Trace]) -> Iterator[tuple[int, dict[str, Floats]]]:
    """Tables of traces × packets, each with the index of its first packet."""
    # Packets that fewer than five traces have can't be significant.
    length, beat = sorted(map(len, traces))[-5:][0], _beat(traces)
    for first in progress(range(0, length, BLOCK), "Packets", "block"):
        width = min(BLOCK, length - first)
        size, time, gap = np.full((3, len(traces), width), MISSING)
        for row, trace in enumerate(traces):
            times = trace.times[first : first + width]
            if len(times):
                before = trace.times[first - 1] if first else 0.0
                time[row, : len(times)] = times
                gap[row, : len(times)] = np.round(np.diff(times, prepend=before), 9)
                size[row, : len(times)] = np.abs(trace.sizes[first : first + width])
        tables = {"size": size, "time": time, "gap": gap}
        if beat:
            # A late batch slips by whole epochs, which would drown a few microseconds.
            tables["beat"] = gap.copy()
            tables["beat"][gap != MISSING] = _off_beat(gap[gap != MISSING], beat)
        yield first, tables


def _sequences(dataset: Dataset) -> Iterator[tuple[str, str, list[Trace]]]:
    """The packets of each direction, and then its full-size ones alone.

    Acknowledgements come and go with the noise, and change which packet is the n-th.
    """
    for way, direction in DIRECTIONS.items():
        traces = [trace.way(direction) for trace in dataset.traces]
        yield "packet", way, traces
        volumes: Counter[int] = Counter()
        for trace in traces:
            sizes, counts = np.unique(trace.sizes, return_counts=True)
            volumes.update(dict(zip(sizes.tolist(), (abs(sizes) * counts).tolist(), strict=True)))
        if len(volumes) > 1:
            full = volumes.most_common(1)[0][0]
            chosen = ((trace, trace.sizes == full) for trace in traces)
            yield "full packet", way, [Trace(t.times[mask], t.sizes[mask]) for t, mask in chosen]


def compare(dataset: Dataset, seed: int) -> Comparison:
    rng = np.random.default_rng(seed)
    totals, packets = Family(dataset, rng, exact_values=True), Family(dataset, rng)
    has_sizes = dataset.has_sizes

    def total(name: str, unit: str, values: Floats | list[float] | list[int]) -> None:
        totals.add(name, unit, np.array(values, np.float64)[:, None])

    # By direction. Where there are two sequences, the steadier one comes last.
    noises: dict[str, dict[str, list[float]]] = {}
    for noun, way, traces in _sequences(dataset):
        counts = [len(trace) for trace in traces]
        total(f"{noun}s {way}", "packets", counts)
        if has_sizes and noun == "packet":
            total(f"bytes {way}", "bytes", [trace.volume for trace in traces])
        total(f"time of the last {noun} {way}", "s", [trace.duration for trace in traces])
        noise = noises[way] = {"count": _noise(np.array(counts, float)[:, None]), "time": []}
        worst, jitter = np.zeros(len(traces)), np.zeros(len(traces))
        for first, tables in _blocks(traces):
            for kind, table in tables.items():
                words, unit = KINDS[kind]
                packets.add(f"{words} {noun} {{}} {way}", unit, table, first)
            usual = _middle(tables["gap"])
            noise["size"] = noise.get("size", []) + _noise(tables["size"])
            # Packets in one train share a time stamp, so their gaps would pass for perfect.
            noise["time"] += _noise(tables.get("beat", tables["gap"])[:, usual > 0])
            # A fault that hits another packet each time shows only in the distance from the usual.
            errors = np.abs(tables["gap"] - usual)
            errors = np.round(np.where(np.isfinite(errors), errors, 0), 9)
            worst = np.maximum(worst, errors.max(axis=1))
            jitter += np.log1p(errors * 1e6).sum(axis=1)
        typical = np.expm1(jitter / np.maximum(counts, 1)) / 1e6
        total(f"largest error in the gaps of {noun}s {way}", "s", worst)
        total(f"typical error in the gaps of {noun}s {way}", "s", typical)

    def pooled(kind: str) -> list[float]:
        return [value for noise in noises.values() for value in noise.get(kind, [])] or [0]

    size, time = (float(np.median(pooled(kind))) for kind in ("size", "time"))
    return Comparison(totals, packets, max(pooled("count")), size, time)
