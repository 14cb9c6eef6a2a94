"""How well each class hides its members.

An observer who knows the kind of a reply and its class guesses the member that is fetched most.
If she is right once in N, the class's effective size is N. With no counts of visits, all members
count alike, and N is their number.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from . import kinds as document_kinds
from .arrays import Ints
from .plan import FIRST_CLASS, Plan

COLUMNS = ["group", "kind", "members", "visits", "effective_size"]


class Crowd(NamedTuple):
    """The members of one kind in one class, or the videos of one cluster."""

    group: int
    kind: str
    members: int
    visits: int
    effective_size: float


def _crowds(groups: Ints, kinds: Ints, names: Sequence[str], visits: Ints | None) -> list[Crowd]:
    keys = groups * len(names) + kinds
    members = np.bincount(keys)
    total, most = np.zeros((2, len(members)), np.int64)
    if visits is not None:
        np.add.at(total, keys, visits)
        np.maximum.at(most, keys, visits)
    sizes = np.where(total > 0, total / np.maximum(most, 1), members).round(1)
    return [
        Crowd(key // len(names), names[key % len(names)], members[key], total[key], sizes[key])
        for key in np.flatnonzero(members).tolist()
    ]


def of(plan: Plan, visits: Ints | None) -> list[Crowd]:
    """`visits` has a count for each name of the plan."""
    if not plan.segments:
        return _crowds(plan.labels + FIRST_CLASS, plan.kinds, document_kinds.KINDS, visits)
    # A video has had as many visits as its most fetched file.
    videos: dict[str, tuple[int, int]] = {}
    for index, row in enumerate(plan.segments):
        count = 0 if visits is None else int(visits[index])
        videos[row.video] = row.cluster, max(count, videos.get(row.video, (0, 0))[1])
    clusters, counts = np.array(list(videos.values())).T
    return _crowds(clusters, clusters * 0, ["videos"], counts)


def weakest(crowds: list[Crowd]) -> list[Crowd]:
    """For each kind, the crowd that hides least. The kinds with most members come first."""
    by_kind: dict[str, list[Crowd]] = {}
    for crowd in crowds:
        by_kind.setdefault(crowd.kind, []).append(crowd)
    ordered = sorted(by_kind.values(), key=lambda each: -sum(crowd.members for crowd in each))
    return [min(each, key=lambda crowd: crowd.effective_size) for each in ordered]


def summary(crowds: list[Crowd]) -> str:
    listed = ", ".join(f"{crowd.kind} {crowd.effective_size:,.10g}" for crowd in weakest(crowds))
    counted = "by their visits" if any(crowd.visits for crowd in crowds) else "if visited alike"
    return f"The least effective size of a group, {counted}: {listed}."


def warnings(crowds: list[Crowd], min_size: int) -> Iterator[str]:
    if few := weakest([crowd for crowd in crowds if crowd.members < min_size]):
        listed = ", ".join(f"{crowd.members:,} {crowd.kind}" for crowd in few)
        yield (
            f"an observer who knows a reply's kind has fewer than {min_size:,} to choose from:"
            f" a class has only {listed}"
        )
    skewed = [c for c in crowds if c.visits and c.effective_size < min(c.members, min_size) / 2]
    if skewed:
        worst = min(skewed, key=lambda crowd: crowd.effective_size)
        yield (
            f"in {len(skewed):,} groups a few members draw most visits. In group {worst.group}, one"
            f" of {worst.members:,} {worst.kind} draws {1 / worst.effective_size:.0%} of"
            f" {worst.visits:,}"
        )
