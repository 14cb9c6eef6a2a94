"""Compares a site's content with its plan, for `pacer check`."""

from dataclasses import dataclass

import numpy as np

from pacer.config.schedule import Schedule

from . import kinds
from .corpus import Documents, Names
from .library import Library
from .plan import FIRST_CLASS, Plan
from .sizing import largest_body
from .update import NEW


@dataclass(frozen=True)
class Drift:
    objects: int
    outgrown: list[str]
    shrunken: list[str]
    unlisted: list[str]  # New, but hidden by the largest class.


def find(
    content: Documents | Library, plan: Plan, min_size: int, site: Schedule, mix_kinds: bool = True
) -> Drift:
    if isinstance(content, Library):
        names = Names(list(content.names.values()))
        sizes = np.array([content.sizes[place] for place in content.names], np.int64)
    else:
        names, sizes = content.names, content.sizes
    labels = plan.labels_of(names)

    largest = plan.largest()
    room = {label: largest_body(site, label + FIRST_CLASS) for label in plan.used().tolist()}
    outgrown, unlisted = [], []
    for name, size, label in zip(names, sizes.tolist(), labels.tolist(), strict=True):
        served_in = largest if label == NEW else label
        if size > room[served_in]:
            outgrown.append(
                f"{name!r} {'is new and ' if label == NEW else ''}has {size:,} bytes, but "
                f"class {served_in + FIRST_CLASS} holds {room[served_in]:,}"
            )
        elif label == NEW:
            unlisted.append(f"{name!r} is new, so it gets the largest class")

    if isinstance(content, Library):
        noun, groups, first = "cluster", plan.clusters_of(content), 0
    else:
        noun, groups, first = "class", labels, FIRST_CLASS
    if groups.max() == NEW:
        return Drift(len(sizes), outgrown, ["none of the clustered objects is left"], unlisted)
    shrunken = [
        f"{noun} {group + first} is down to {count} of the {min_size} members that it needs"
        for group, count in enumerate(np.bincount(groups[groups != NEW]).tolist())
        if 0 < count < min_size
    ]
    if not (mix_kinds or shrunken or isinstance(content, Library)):
        like = kinds.of(names)
        for kind, word in enumerate(kinds.KINDS):
            members = np.bincount(labels[(like == kind) & (labels != NEW)])
            needed = min(min_size, int(members.sum()))
            shrunken += [
                f"class {label + first} is down to {count} of the {needed} {word} that it needs"
                for label, count in enumerate(members.tolist())
                if 0 < count < needed
            ]
    return Drift(len(sizes), outgrown, shrunken, unlisted)
