"""Two-sample tests of each label against the rest, on many features at once.

An audit runs thousands of them, so what matters is the far tail of each, where the usual normal
approximation with a correction for ties raises false alarms. These p-values are exact, or err on
the safe side.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special, stats

from .trace import Floats, Ints

POWER = 0.8  # an effect counts as detectable if it is found four times in five
COMMON_VALUES = 10
EXACT_WORK = 4_000_000


@cache
def _exact_tail(small: int, large: int) -> Floats:
    """P(U <= u) for the Mann-Whitney statistic, from the Gaussian binomial coefficient."""
    ways = np.zeros(small * large // 2 + 1, object)  # whole numbers: floats would cancel
    ways[0] = 1
    for step in range(1, small + 1):
        ways[large + step :] = ways[large + step :] - ways[: -(large + step)]
        for start in range(step):
            ways[start::step] = np.cumsum(ways[start::step])
    return np.array(np.cumsum(ways) / special.comb(small + large, small, exact=True), np.float64)


def rank_p_value(u: Floats | Ints, ours: int, rest: int) -> Floats:
    """Two-sided, for samples with no ties."""
    low = np.minimum(u, ours * rest - u)
    small, large = sorted((ours, rest))
    if small * small * large <= EXACT_WORK:
        tail = _exact_tail(small, large)[np.round(low).astype(np.int64)]
    else:
        # U's tails are lighter than the normal's.
        spread = np.sqrt(ours * rest * (ours + rest + 1) / 12)
        tail = special.ndtr((low + 0.5 - ours * rest / 2) / spread)
    return np.asarray(np.minimum(2 * tail, 1))


def _by_label(table: Floats | Ints, labels: Ints) -> Floats:
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    return np.asarray(members @ table)


def rank_test(table: Floats, labels: Ints, rng: np.random.Generator) -> Floats:
    """Mann-Whitney p-values, labels × features. Ties are broken at random, which keeps it exact."""
    count = len(labels)
    shuffle = rng.permutation(count)
    order = np.argsort(np.ascontiguousarray(table[shuffle].T), axis=1, kind="stable")
    ranks = np.empty(order.shape)
    np.put_along_axis(ranks, order, np.arange(count, dtype=np.float64)[None], axis=1)
    sums = _by_label(ranks.T, labels[shuffle])
    return np.stack(
        [
            rank_p_value(row - ours * (ours - 1) / 2, ours, count - ours)
            for row, ours in zip(sums, np.bincount(labels).tolist(), strict=True)
        ]
    )


@cache
def _fisher_tail(count: int, marked: int, ours: int) -> Floats:
    """P(at least k of our traces are marked), for each k."""
    return np.asarray(stats.hypergeom.sf(np.arange(ours + 1) - 1, count, marked, ours))


def _fisher(marks: Sequence[NDArray[np.bool_]], labels: Ints) -> Floats:
    """Whether a label has more than its share of any of these marks: labels × features."""
    sizes = np.bincount(labels)
    p_values = np.ones((len(sizes), marks[0].shape[1]))
    for mark in marks:
        marked = mark.sum(axis=0)
        ours = _by_label(mark.astype(np.float64), labels).astype(np.int64)
        for total in np.unique(marked).tolist():
            columns = np.flatnonzero(marked == total)
            for size in np.unique(sizes).tolist():
                block = np.ix_(np.flatnonzero(sizes == size), columns)
                tail = _fisher_tail(len(labels), total, size)[ours[block]]
                p_values[block] = np.minimum(p_values[block], len(marks) * tail)
    return p_values


def share_test(marks: NDArray[np.bool_], labels: Ints) -> Floats:
    """Fisher's exact test, for each label, of whether it has more than its share of the marks."""
    return _fisher([marks[:, None]], labels)[:, 0]


def outlier_test(table: Floats, labels: Ints) -> Floats:
    """Fisher's exact test of whether a label has more than its share of extreme values.

    Ranks miss a leak that shows in only some of a label's traces. The extremes are the top and
    the bottom of the pooled values, each about half as many as one label has traces.
    """
    edge = max(int(np.median(np.bincount(labels))) // 2, 1)
    places = [edge - 1, len(labels) // 2, len(labels) - edge]
    low, middle, high = np.partition(table, places, axis=0)[places]
    return _fisher([(table <= low) & (table < middle), (table >= high) & (table > middle)], labels)


def value_test(table: Floats, labels: Ints) -> Floats:
    """The same for having, or lacking, one of the commonest values exactly.

    One cell more hardly moves a rank when stalls add and remove dozens, but the count that
    undisturbed traces have is then another.
    """
    marks = np.zeros((COMMON_VALUES + 1, *table.shape), bool)
    for column, values in enumerate(table.T):
        distinct, counts = np.unique(values, return_counts=True)
        common = distinct[np.argsort(-counts, kind="stable")[:COMMON_VALUES]]
        marks[: len(common), :, column] = values == common[:, None]
        marks[-1, :, column] = values != common[0]
    return _fisher(list(marks), labels)


def smallest_shift(ours: int, rest: int, alpha: float) -> float | None:
    """The shift, in standard deviations of normal noise, that the rank test finds at POWER.

    None if not even two samples that don't overlap would be significant.
    """
    u = np.unique(np.linspace(0, ours * rest // 2, 2000).astype(np.int64))
    significant = u[rank_p_value(u, ours, rest) <= alpha]
    if not len(significant):
        return None
    critical = (significant[-1] + 0.5) / (ours * rest)
    shifts = np.linspace(0, 10, 1001)
    overlap = special.ndtr(-shifts / np.sqrt(2))
    # The variance of U / (ours * rest) when two normal samples lie `shifts` apart.
    shared = overlap * (1 - overlap) - 2 * special.owens_t(shifts / np.sqrt(2), 1 / np.sqrt(3))
    variance = (overlap * (1 - overlap) + (ours + rest - 2) * shared) / (ours * rest)
    found = overlap + special.ndtri(POWER) * np.sqrt(variance) <= critical
    return float(shifts[np.argmax(found)])
