"""The clustering algorithms, against brute force and against the paper."""

import numpy as np
import pytest

from pacer.profpace import documents, update, videos


def partitions(items):
    """Every way to split `items` into groups, in any order of size."""
    if not items:
        yield []
        return
    for rest in partitions(items[1:]):
        yield [[items[0]], *rest]
        for index in range(len(rest)):
            yield [*rest[:index], [items[0], *rest[index]], *rest[index + 1 :]]


def mean_padding(sizes, labels):
    return documents.padding(sizes, documents.ceilings(sizes, labels)[labels]).mean()


@pytest.mark.parametrize("seed", range(40))
def test_documents_equal_brute_force(seed):
    random = np.random.default_rng(seed)
    # Half of the cases are full of ties, where the best classes may part equal sizes.
    sizes = random.integers(1, 6 if seed % 2 else 10**6, random.integers(1, 9))
    options = [
        (min(map(len, groups)), len(groups), sum(max(g) / s - 1 for g in groups for s in g))
        for groups in partitions(sizes.tolist())
    ]
    for min_size in range(1, len(sizes) + 1):
        for most in (1, 2, len(sizes)):
            labels = documents.cluster(sizes, min_size, most)
            used = labels.max() + 1
            assert np.bincount(labels).min() >= min_size
            assert used <= most
            # Under a limit, an exact tie between class counts may leave a class unused.
            allowed = used if most == 2 and seed % 2 else most
            best = min(cost for least, n, cost in options if least >= min_size and n <= allowed)
            assert mean_padding(sizes, labels) == pytest.approx(best / len(sizes), abs=1e-12)


@pytest.mark.parametrize("min_size", [2, 7, 64, 700])
def test_documents_equal_the_quadratic_program(min_size):
    sizes = np.sort(np.random.default_rng(min_size).lognormal(9, 2, 2000).astype(np.int64) + 1)
    weight = np.append(0, np.cumsum(1 / sizes))
    cost = np.append(0.0, np.full(len(sizes), np.inf))
    for end in range(min_size, len(sizes) + 1):
        cuts = slice(end - min_size + 1)
        cost[end] = (cost[cuts] + sizes[end - 1] * (weight[end] - weight[cuts])).min()
    padding = mean_padding(sizes, documents.cluster(sizes, min_size))
    assert padding == pytest.approx(cost[-1] / len(sizes) - 1)


def test_empty_and_equal_objects():
    assert documents.cluster(np.array([0, 5, 0, 5, 5, 5]), 2).tolist() == [0, 1, 0, 1, 1, 1]


def test_annealing_finds_the_best_clusters_of_a_small_library():
    sizes = np.random.default_rng(1).integers(1, 1000, (8, 5))
    best = min(
        videos.padding(
            sizes, np.array([[v in g for g in groups].index(True) for v in range(8)])
        ).mean()
        for groups in partitions(list(range(8)))
        if min(map(len, groups)) >= 3
    )
    assert videos.padding(sizes, videos.anneal(sizes, 3)).mean() == pytest.approx(best)


def test_greedy_takes_the_cheapest_dominated_set_and_merges_the_rest():
    sizes = np.array([[10, 10, 0], [11, 10, 0], [50, 60, 55], [52, 70, 50], [900, 0, 0]])
    assert videos.greedy(sizes, np.array([2, 2, 3, 3, 1]), 2).tolist() == [0, 0, 1, 1, 1]


def test_a_large_library_is_searched_in_blocks(monkeypatch):
    monkeypatch.setattr(videos, "BLOCK", 16)
    labels = videos.anneal(np.random.default_rng(2).integers(1, 1000, (70, 4)), 3, work=0)
    assert np.bincount(labels).min() >= 3


def test_long_videos_are_searched_at_a_lower_resolution():
    # All have one total, so only their shapes tell the two kinds apart.
    long, short = np.full(2000, 100), np.repeat([400, 0], [500, 1500])
    labels = videos.anneal(np.array([long, short] * 4), 4, work=10**7)
    assert len(set(labels[::2])) == len(set(labels[1::2])) == 1


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("kind", ["documents", "videos"])
def test_an_update_never_parts_classmates(kind, seed):
    random = np.random.default_rng(seed)

    def draw(count, top):
        return random.integers(1, top, (count, 3) if kind == "videos" else count)

    sizes = draw(40, 1000)
    old = videos.anneal(sizes, 4, work=0) if kind == "videos" else documents.cluster(sizes, 4)
    limits = documents.ceilings(sizes, old)
    kept, added = random.choice(40, random.integers(0, 41), replace=False), random.integers(4, 12)
    added = 2 if len(kept) > 20 else added
    sizes = np.concatenate(
        [sizes[kept] * random.integers(1, 3, sizes[kept].shape), draw(added, 9999)]
    )
    old = np.append(old[kept], [update.NEW] * added)
    if kind == "videos":
        new = update.update_videos(sizes, old, 4)
    else:
        new = update.update_documents(sizes, old, limits, 4, 100)
    assert np.unique(new, return_counts=True)[1].min() >= 4
    assert new.min() >= 0
    for label in set(old.tolist()) - {update.NEW}:
        assert len(set(new[old == label])) == 1
