"""A plan gives every URL of a site its class, and every class the most bytes that it holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from . import documents, kinds, update, videos
from .arrays import Ints
from .corpus import Documents, Names
from .library import Library
from .source import Settings
from .tradeoff import Outcome
from .update import NEW

# Label 0 is class 1, since class 0 is a tunnel's default.
FIRST_CLASS = 1


class Placed(NamedTuple):
    """A row of segments.csv. One of 0 bytes only pads the length of its video."""

    video: str
    cluster: int
    rendition: str
    segment: int
    bytes: int
    label: int
    name: str


@dataclass(frozen=True)
class Plan:
    names: Names
    labels: Ints
    limits: Ints  # By label. A label that has no name is unused.
    segments: list[Placed]  # Empty for documents.

    @cached_property
    def kinds(self) -> Ints:
        return kinds.of(self.names)

    def used(self) -> Ints:
        return np.flatnonzero(np.bincount(self.labels))

    def largest(self) -> int:
        """Return the label that unknown URLs get."""
        used = self.used()
        return int(used[self.limits[used].argmax()])

    def labels_of(self, names: Names) -> Ints:
        known = dict(zip(self.names, self.labels.tolist(), strict=True))
        return np.array([known.get(name, NEW) for name in names], np.int64)

    def clusters_of(self, library: Library) -> Ints:
        known = {row.video: row.cluster for row in self.segments}
        return np.array([known.get(video, NEW) for video in library.videos], np.int64)


def for_documents(corpus: Documents, settings: Settings, old: Plan | None) -> tuple[Plan, Outcome]:
    sizes, bounds = corpus.sizes, (settings.min_size, settings.max_classes)
    like = kinds.of(corpus.names) * (not settings.mix_kinds)
    if old:
        labels = kinds.updated(sizes, like, old.labels_of(corpus.names), old.limits, *bounds)
    else:
        labels = kinds.cluster(sizes, like, *bounds)
    made = Plan(corpus.names, labels, documents.ceilings(sizes, labels), [])
    return made, outcome(corpus, made, made.limits)


def outcome(content: Documents | Library, plan: Plan, sent: Ints) -> Outcome:
    """`sent` has the bytes that a reply is padded to, by label."""
    padded = sent[plan.labels]
    if isinstance(content, Documents):
        return Outcome.of(np.bincount(plan.labels), documents.padding(content.sizes, padded))
    row_of = {video: row for row, video in enumerate(content.videos)}
    totals = np.bincount([row_of[row.video] for row in plan.segments], padded).astype(np.int64)
    members = np.bincount(plan.clusters_of(content))
    return Outcome.of(members, documents.padding(content.sizes.sum(axis=1), totals))


def for_videos(
    library: Library, settings: Settings, old: Plan | None, greedy: bool = False
) -> tuple[Plan, Outcome]:
    sizes = library.sizes
    if old:
        clusters = update.update_videos(sizes, old.clusters_of(library), settings.min_size)
    elif greedy:
        clusters = videos.greedy(sizes, library.lengths(), settings.min_size)
    else:
        clusters = videos.anneal(sizes, settings.min_size)
    ceilings = documents.ceilings(sizes, clusters)
    table = _label_ceilings(library, ceilings, settings.max_classes, old)
    limits = documents.ceilings(ceilings[ceilings > 0], table[ceilings > 0])
    segments = [
        Placed(
            library.videos[row],
            cluster,
            *library.columns[column],
            int(sizes[row, column]),
            int(table[cluster, column]),
            library.name(row, column),
        )
        for row, cluster in enumerate(clusters.tolist())
        for column in np.flatnonzero(ceilings[cluster]).tolist()
    ]
    labels = np.array([segment.label for segment in segments], np.int64)
    made = Plan(Names([segment.name for segment in segments]), labels, limits, segments)
    return made, outcome(library, made, limits)


def _label_ceilings(library: Library, ceilings: Ints, max_classes: int, old: Plan | None) -> Ints:
    """Return a label for each cluster, rendition and segment.

    Those of one size share a class. If a tunnel can't hold so many, those of nearest size do.
    """
    table = np.full(ceilings.shape, NEW, np.int64)
    used = ceilings > 0
    if not old:
        table[used] = documents.cluster(ceilings[used], 1, max_classes)
        return table
    known = {(row.cluster, row.rendition, row.segment): row.label for row in old.segments}
    for cluster, column in np.argwhere(used).tolist():
        table[cluster, column] = known.get((cluster, *library.columns[column]), NEW)
    table[used] = update.update_documents(ceilings[used], table[used], old.limits, 1, max_classes)
    return table
