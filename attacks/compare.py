"""Look for a count, a size or the time of a single packet that differs between labels.

There are two families of features: totals of a trace, and properties of its n-th packet in one
direction. Each family is corrected by Bonferroni's rule over its features, labels and tests.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .progress import progress
from .ranktests import outlier_test, rank_test, smallest_shift
from .trace import DIRECTIONS, Dataset, Floats, Ints, Trace

BLOCK = 512  # packets compared at a time, to bound memory
KEPT = 20  # findings of each family
MISSING = np.inf  # a packet that a trace doesn't have
UNITS = {"size": "bytes", "time": "s", "gap": "s"}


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
    features: int = 0
    varying: int = 0
    # By pattern and label, so that a thousand packets that tell the same don't crowd out the rest.
    best: dict[tuple[str, int], list[_Candidate]] = field(default_factory=dict)
    p_values: list[Floats] = field(default_factory=list)

    @property
    def comparisons(self) -> int:
        # With two labels, the rank test of each against the rest is the same test.
        labels = len(self.dataset.names)
        return max(self.varying, 1) * (3 if labels == 2 else 2 * labels)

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
        ranks, outliers = rank_test(filled, labels, self.rng), outlier_test(filled, labels)
        both = np.minimum(ranks, outliers)
        least = both.min(axis=0)
        self.p_values.append(least)
        for at in np.argsort(least, kind="stable")[:KEPT]:
            label, column = int(both[:, at].argmin()), columns[at]
            test = "ranks" if ranks[label, at] <= outliers[label, at] else "outliers"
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
    # Standard deviations within a label, robustly: of the trace's count, and of a typical packet.
    count_noise: float
    size_noise: float
    gap_noise: float


def _strongest(candidates: list[_Candidate], count: int) -> list[_Candidate]:
    return sorted(candidates, key=lambda each: each.p_value)[:count]


def _quartiles(values: Floats) -> list[float | None]:
    present = np.sort(values[values != MISSING])
    return [float(present[n * (len(present) - 1) // 4]) if len(present) else None for n in range(5)]


def _middle(table: Floats) -> Floats:
    """The median of what each column has."""
    present = (table != MISSING).sum(axis=0)
    return np.asarray(np.sort(table, axis=0)[present // 2, np.arange(table.shape[1])])


def _noise(table: Floats, labels: Ints) -> Floats:
    """Of each column that no trace lacks, from the median distance to its label's median."""
    table = table[:, np.isfinite(table).all(axis=0)]
    middles = np.stack([np.median(table[labels == each], axis=0) for each in np.unique(labels)])
    return np.asarray(1.4826 * _middle(np.abs(table - middles[labels])))


def _blocks(traces: list[Trace], length: int) -> Iterator[tuple[int, dict[str, Floats]]]:
    """Tables of traces × packets, each with the index of its first packet."""
    for first in progress(range(0, length, BLOCK), "Packets", "block"):
        width = min(BLOCK, length - first)
        tables = {kind: np.full((len(traces), width), MISSING) for kind in UNITS}
        for row, trace in enumerate(traces):
            times = trace.times[first : first + width]
            if len(times):
                before = trace.times[first - 1] if first else 0.0
                tables["time"][row, : len(times)] = times
                tables["gap"][row, : len(times)] = np.round(np.diff(times, prepend=before), 9)
                tables["size"][row, : len(times)] = np.abs(trace.sizes[first : first + width])
        yield first, tables


def compare(dataset: Dataset, seed: int) -> Comparison:
    rng = np.random.default_rng(seed)
    totals, packets = Family(dataset, rng), Family(dataset, rng)

    def total(name: str, unit: str, values: Floats | list[float] | list[int]) -> None:
        totals.add(name, unit, np.array(values, np.float64)[:, None])

    has_sizes = dataset.has_sizes
    noise: dict[str, list[float]] = {"size": [], "gap": []}
    for way, direction in DIRECTIONS.items():
        traces = [trace.way(direction) for trace in dataset.traces]
        counts = [len(trace) for trace in traces]
        total(f"packets {way}", "packets", counts)
        if has_sizes:
            total(f"bytes {way}", "bytes", [trace.volume for trace in traces])
        total(f"time of the last packet {way}", "s", [trace.duration for trace in traces])
        worst, jitter = np.zeros(len(traces)), np.zeros(len(traces))
        # Packets that fewer than five traces have can't be significant.
        for first, tables in _blocks(traces, sorted(counts)[-5:][0]):
            for kind, table in tables.items():
                word = "before" if kind == "gap" else "of"
                packets.add(f"{kind} {word} packet {{}} {way}", UNITS[kind], table, first)
            usual = _middle(tables["gap"])
            noise["size"] += _noise(tables["size"], dataset.labels).tolist()
            # Packets in one train share a time stamp, so their gaps would pass for perfect.
            noise["gap"] += _noise(tables["gap"][:, usual > 0], dataset.labels).tolist()
            # A fault that hits another packet each time shows only in the distance from the usual.
            errors = np.abs(tables["gap"] - usual)
            errors = np.round(np.where(np.isfinite(errors), errors, 0), 9)
            worst = np.maximum(worst, errors.max(axis=1))
            jitter += np.log1p(errors * 1e6).sum(axis=1)
        total(f"largest error of a gap {way}", "s", worst)
        total(f"typical error of a gap {way}", "s", np.expm1(jitter / np.maximum(counts, 1)) / 1e6)
    lengths = np.array([[len(trace)] for trace in dataset.traces], np.float64)
    return Comparison(
        totals,
        packets,
        count_noise=float(_noise(lengths, dataset.labels)[0]),
        size_noise=float(np.median(noise["size"] or [0])),
        gap_noise=float(np.median(noise["gap"] or [0])),
    )
