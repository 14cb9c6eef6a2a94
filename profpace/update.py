"""Brings classes up to date with the content, without parting any two classmates.

An observer who saw a user fetch from class 3 last week and from class 5 today learns that the
page is in both. If one page moved, that names it. So nothing moves: a class grows to hold its
members, and one that has become too small joins another whole.

In `old`, and until it is placed, a new object has the label NEW.
"""

import numpy as np

from . import documents, videos
from .arrays import Ints

NEW = -1


def update_documents(
    sizes: Ints, old: Ints, limits: Ints, min_size: int, max_classes: int, taken: Ints | None = None
) -> Ints:
    """Return each object's class. `limits` is the largest size that each old class allowed.

    A new class gets none of the labels in `taken`.
    """
    labels = old.copy()
    kept = labels != NEW
    limits = limits.copy()
    np.maximum.at(limits, labels[kept], sizes[kept])
    live = np.unique(labels[kept])
    live = live[np.argsort(limits[live], kind="stable")]

    new = np.flatnonzero(~kept)
    fit = np.searchsorted(limits[live], sizes[new])
    if len(live):
        labels[new] = live[np.minimum(fit, len(live) - 1)]
    too_large = new[fit == len(live)]
    spare = np.setdiff1d(np.arange(max_classes), live if taken is None else taken)
    if len(too_large) >= min_size and len(spare):
        added = documents.cluster(sizes[too_large], min_size, len(spare))
        labels[too_large] = spare[added]
        live = np.append(live, spare[: added.max() + 1])
    return _merge_neighbours(labels, live, min_size)


def _merge_neighbours(labels: Ints, order: Ints, min_size: int) -> Ints:
    """Join each small class to the next larger, and a small largest class to those below it."""
    members = np.bincount(labels, minlength=order.max() + 1)
    groups: list[list[int]] = [[]]
    for label in order.tolist():
        if members[groups[-1]].sum() >= min_size:
            groups.append([])
        groups[-1].append(label)
    if len(groups) > 1 and members[groups[-1]].sum() < min_size:
        groups[-2:] = [groups[-2] + groups[-1]]
    merged = np.arange(len(members))
    for group in groups:
        merged[group] = group[-1]
    return merged[labels]


def update_videos(sizes: Ints, old: Ints, min_size: int) -> Ints:
    """Return each video's cluster."""
    labels = old.copy()
    new = np.flatnonzero(labels == NEW)
    if len(new) >= min_size:
        labels[new] = labels.max() + 1 + videos.anneal(sizes[new], min_size)
    else:
        for row in new:
            labels[row] = _cheapest_home(sizes, labels, np.array([row]))
    for cluster in np.unique(labels):
        rows = np.flatnonzero(labels == cluster)
        if 0 < len(rows) < min_size:
            labels[rows] = NEW
            labels[rows] = _cheapest_home(sizes, labels, rows)
    return labels


def _cheapest_home(sizes: Ints, labels: Ints, rows: Ints) -> int:
    """Return the cluster where the videos in `rows` add the least padding."""
    placed = labels != NEW
    weights = 1 / sizes.sum(axis=1)
    ceilings = documents.ceilings(sizes[placed], labels[placed])
    weight = np.bincount(labels[placed], weights[placed])
    joined = np.maximum(ceilings, sizes[rows].max(axis=0)).sum(axis=1)
    added = joined * (weight + weights[rows].sum()) - ceilings.sum(axis=1) * weight
    return int(np.where(weight > 0, added, np.inf).argmin())
