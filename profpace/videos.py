"""Clustering of videos.

A video is a row of sizes, one column for each rendition and segment, with 0 where it has no
such segment. Every member of a cluster is padded to the cluster's ceiling, the largest size in
each column. So short videos are padded in length too, and a player that changes rendition
stays in one cluster. Both algorithms lower the mean of padded bytes / real bytes - 1.
"""

import numpy as np
from numpy.typing import NDArray

from . import documents
from .arrays import Floats, Ints

# The search handles this many videos at a time, which keeps its cost linear in the library.
BLOCK = 2048
# A step weighs swaps with the members of this many clusters, of the nearest size.
NEIGHBOURS = 24
# The search's budget for a block, in sizes compared, and a step's fixed cost in that unit.
# They are counts rather than times so that the same library always gives the same clusters.
WORK, STEP_WORK = 4_000_000_000, 60_000
MIN_SWEEPS, MAX_SWEEPS = 4, 400
# A sweep takes a step for each video, unless the budget allows fewer.
MIN_STEPS = 64
# The search sees long videos at this resolution.
MAX_COLUMNS = 256
# Temperatures of the first and last sweep, as shares of the mean padding.
HOT, COLD = 0.3, 0.02


def padding(sizes: Ints, labels: Ints) -> Floats:
    """Return padded bytes / real bytes - 1 for each video."""
    totals = documents.ceilings(sizes, labels).sum(axis=1)
    return documents.padding(sizes.sum(axis=1), totals[labels])


def greedy(sizes: Ints, lengths: Ints, min_size: int) -> Ints:
    """The paper's algorithm (its section 5.3). Returns each video's cluster.

    Each round takes, of the sets of videos with at most l segments of at most s bytes, the one
    that pads least and has min_size members. What is left at the end joins the last cluster.
    """
    peaks = sizes.max(axis=1)
    weights = 1 / np.maximum(sizes.sum(axis=1), 1)
    left = np.argsort(peaks, kind="stable")
    labels = np.empty(len(sizes), np.int64)
    count = 0
    while len(left) >= min_size:
        least, chosen = np.inf, left
        for length in np.unique(lengths[left]):
            rows = left[lengths[left] <= length]
            if len(rows) < min_size:
                continue
            padded = np.maximum.accumulate(sizes[rows]).sum(axis=1)
            cost = padded * np.cumsum(weights[rows]) / np.arange(1, len(rows) + 1)
            cost[: min_size - 1] = np.inf
            cost[:-1][peaks[rows[:-1]] == peaks[rows[1:]]] = np.inf
            last = int(cost.argmin())
            if cost[last] < least:
                least, chosen = cost[last], rows[: last + 1]
        labels[chosen] = count
        count += 1
        left = left[~np.isin(left, chosen)]
    labels[left] = count - 1
    return labels


class _Annealer:
    """Simulated annealing over clusters that keep at least min_size members.

    A cluster costs (sum of its ceiling) * (sum of 1 / real bytes over its members). Each step
    takes one video, prices every swap with a member of a nearby cluster and every move to one,
    and draws among them with Boltzmann weights.
    """

    def __init__(self, sizes: Ints, labels: Ints, min_size: int) -> None:
        self.sizes: NDArray[np.float32] = sizes.astype(np.float32)
        self.weights = 1 / np.maximum(sizes.sum(axis=1), 1)
        self.labels = labels.copy()
        self.min_size = min_size
        count = labels.max() + 1
        self.ceiling = np.zeros((count, sizes.shape[1]), np.float32)
        self.total, self.weight = np.zeros(count), np.zeros(count)
        self.members = np.zeros(count, np.int64)
        # For each video, the ceiling that its cluster would have without it.
        self.without = np.zeros_like(self.sizes)
        self.ones = np.ones(sizes.shape[1], np.float32)
        for cluster in range(count):
            self._measure(cluster)

    def cost(self) -> float:
        return float(self.total @ self.weight)

    def _measure(self, cluster: int) -> None:
        rows = np.flatnonzero(self.labels == cluster)
        sizes = self.sizes[rows]
        second, first = np.sort(sizes, axis=0)[-2:]
        self.without[rows] = np.where(sizes == first, second, first)
        self.ceiling[cluster] = first
        self.total[cluster] = first.sum()
        self.weight[cluster] = self.weights[rows].sum()
        self.members[cluster] = len(rows)

    def step(self, video: int, heat: float, random: np.random.Generator) -> None:
        home = self.labels[video]
        size, weight = self.sizes[video], self.weights[video]
        joined = np.maximum(self.ceiling, size) @ self.ones
        costs = self.total * self.weight
        added = joined * (self.weight + weight) - costs
        added[home] = np.inf
        near = added <= np.sort(added)[min(NEIGHBOURS, len(added) - 1) - 1]
        others = np.flatnonzero(near[self.labels])
        away, weights = self.labels[others], self.weights[others]
        rest = self.weight[home] - weight
        here = np.maximum(self.sizes[others], self.without[video]) @ self.ones
        there = np.maximum(self.without[others], size) @ self.ones
        change = here * (rest + weights) + there * (self.weight[away] - weights + weight)
        change -= costs[away]
        if self.members[home] > self.min_size:
            change = np.append(change, added + self.without[video].sum() * rest)
        change = np.append(change - costs[home], 0.0)
        choice = int((change - heat * random.gumbel(size=len(change))).argmin())
        if choice == len(change) - 1:
            return
        if choice < len(others):
            target = away[choice]
            self.labels[others[choice]] = home
        else:
            target = choice - len(others)
        self.labels[video] = target
        self._measure(home)
        self._measure(target)


def _anneal_block(sizes: Ints, min_size: int, work: int) -> Ints:
    """Cluster videos that are sorted by their total size."""
    count = len(sizes)
    best: Ints = np.arange(count) * (count // min_size) // count
    if best[-1] == 0:
        return best
    compared = 2 * (min(count, NEIGHBOURS * min_size) + count // min_size) * sizes.shape[1]
    steps = work // (compared + STEP_WORK)
    sweeps = min(max(steps // count, MIN_SWEEPS), MAX_SWEEPS)
    state = _Annealer(sizes, best, min_size)
    random = np.random.default_rng(0)
    least = state.cost()
    for share in [*np.geomspace(HOT, COLD, sweeps), 0.0, 0.0]:
        heat = share * max(state.cost() / count - 1, 0)
        for video in random.permutation(count)[: max(steps // sweeps, MIN_STEPS)]:
            state.step(video, heat, random)
        if state.cost() < least:
            least, best = state.cost(), state.labels.copy()
    return best


def _condensed(sizes: Ints) -> Ints:
    """Drop unused columns, and sum neighbouring ones if there are still too many.

    Half of the resolution is spread evenly, and half goes where the usual video has its bytes.
    """
    sizes = sizes[:, sizes.any(axis=0)]
    count = sizes.shape[1]
    if count <= MAX_COLUMNS:
        return sizes
    shares = (1 / sizes.sum(axis=1)) @ sizes / len(sizes) + 1 / count
    groups = ((np.cumsum(shares) - shares) * MAX_COLUMNS / 2).astype(np.int64)
    return np.add.reduceat(sizes, np.unique(groups, return_index=True)[1], axis=1)


def anneal(sizes: Ints, min_size: int, work: int = WORK) -> Ints:
    """Return each video's cluster: runs of similar total size, improved by annealing."""
    if min_size == 1:
        return np.unique(sizes, axis=0, return_inverse=True)[1].reshape(-1).astype(np.int64)
    order = np.argsort(sizes.sum(axis=1), kind="stable")
    labels = np.empty(len(sizes), np.int64)
    count = 0
    for rows in np.array_split(order, -(-len(order) // max(BLOCK, 4 * min_size))):
        labels[rows] = count + _anneal_block(_condensed(sizes[rows]), min_size, work)
        count = labels[rows].max() + 1
    return labels
