"""What privacy costs on a corpus: padding against class size, beside plain rounding."""

from dataclasses import dataclass

import numpy as np

from . import documents, kinds, videos
from .arrays import Floats, Ints
from .library import Library

# The paper's algorithm reads the library once for each cluster and each length of video.
MAX_GREEDY_WORK = 10**10


@dataclass(frozen=True)
class Outcome:
    """How one way to pad does. Padding is padded bytes / real bytes - 1, for each object."""

    classes: int
    smallest: int  # Members of the smallest class.
    alone: int  # Objects with a class to themselves, which their size gives away.
    mean: float
    worst: float

    @classmethod
    def of(cls, members: Ints, padding: Floats) -> "Outcome":
        return cls.counted(members, float(padding.mean()), float(padding.max()))

    @classmethod
    def counted(cls, members: Ints, mean: float, worst: float) -> "Outcome":
        members = members[members > 0]
        return cls(len(members), int(members.min()), int((members == 1).sum()), mean, worst)


@dataclass(frozen=True)
class Tradeoff:
    curves: dict[str, dict[int, Outcome]]  # By algorithm, then by --min-size.
    roundings: dict[str, Outcome]


def _min_sizes(count: int, step: int) -> list[int]:
    return [*(step**power for power in range(64) if step**power * 2 <= count), count]


def _roundings(sizes: Ints) -> dict[str, Outcome]:
    """Round each size, as CS-BuFLO and Tamaraw do. Videos are alike if all their segments are."""

    def outcome(padded: Ints) -> Outcome:
        if sizes.ndim == 1:
            members = np.unique(padded, return_counts=True)[1]
            return Outcome.of(members, documents.padding(sizes, padded))
        members = np.unique(padded, axis=0, return_counts=True)[1]
        return Outcome.of(members, documents.padding(sizes.sum(axis=1), padded.sum(axis=1)))

    return {
        "Next power of two": outcome((sizes > 0).astype(np.int64) << np.frexp(sizes - 1)[1]),
        "Next multiple of 100 bytes": outcome(-(-sizes // 100) * 100),
    }


def of_documents(sizes: Ints, like: Ints | None = None) -> Tradeoff:
    """`like` has each document's kind, if kinds are kept apart."""
    roundings = _roundings(sizes)
    ordered = documents.SortedSizes(sizes)
    curve = {}
    for min_size in _min_sizes(len(sizes), 2 if len(sizes) < 100_000 else 8):
        if like is None or like.min() == like.max():
            ends = ordered.cut(min_size)
            curve[min_size] = Outcome.counted(np.diff(ends, prepend=0), *ordered.padding(ends))
        else:
            labels = kinds.cluster(sizes, like, min_size, len(sizes))
            padded = documents.ceilings(sizes, labels)[labels]
            curve[min_size] = Outcome.of(np.bincount(labels), documents.padding(sizes, padded))
    return Tradeoff({"Pacer": curve}, roundings)


def of_videos(library: Library) -> Tradeoff:
    sizes, lengths = library.sizes, library.lengths()

    def outcome(labels: Ints) -> Outcome:
        return Outcome.of(np.bincount(labels), videos.padding(sizes, labels))

    min_sizes = _min_sizes(len(sizes), 4)
    curves = {
        "Pacer, short search": {
            k: outcome(videos.anneal(sizes, k, videos.WORK // 10)) for k in min_sizes
        }
    }
    if sizes.size * len(sizes) * len(np.unique(lengths)) <= MAX_GREEDY_WORK:
        curves["The paper's algorithm"] = {
            k: outcome(videos.greedy(sizes, lengths, k)) for k in min_sizes if k > 1
        }
    return Tradeoff(curves, _roundings(sizes))
