"""Like hides only among like: an observer who knows that a page was fetched rules out the rest.

So each kind of document is clustered by itself, and has `min_size` members in each of its classes.
A kind that has fewer stays whole, and shares a class with others.
"""

from collections.abc import Iterator

import numpy as np

from . import documents, update
from .arrays import Ints
from .corpus import Names
from .update import NEW

# A name with no extension is a page, and one with any other is of the last kind.
EXTENSIONS = {
    "pages": "html htm xhtml shtml php asp aspx jsp",
    "images": "png jpg jpeg gif svg webp avif ico bmp tif tiff",
    "styles": "css",
    "scripts": "js mjs wasm",
    "fonts": "woff woff2 ttf otf eot",
    "texts": "txt rst md",
    "data files": "json xml csv tsv yaml yml",
    "printed documents": "pdf epub ps doc docx odt ppt pptx xls xlsx ods",
    "recordings": "mp3 ogg opus wav flac m4a mp4 webm mkv mov ts m4s",
    "archives": "gz tgz bz2 xz zst br zip 7z tar deb rpm iso",
    "other files": "",
}
KINDS = list(EXTENSIONS)
PAGES, OTHER = 0, len(KINDS) - 1
_KIND_OF = {word: kind for kind, words in enumerate(EXTENSIONS.values()) for word in words.split()}
# When a rare kind needs a home, padding a page counts so many times as much as padding a file.
PAGE_WEIGHT = 10


def _kind(name: str) -> int:
    _, dot, extension = name.rpartition(".")
    if not (dot and extension.isalnum()):
        return PAGES
    return _KIND_OF.get(extension.lower(), OTHER)


def of(names: Names) -> Ints:
    return np.fromiter(map(_kind, names), np.int8)


def _members(kinds: Ints) -> Iterator[Ints]:
    return (np.flatnonzero(kinds == kind) for kind in np.flatnonzero(np.bincount(kinds)))


def _join_small(sizes: Ints, kinds: Ints, labels: Ints, limits: Ints, min_size: int) -> Ints:
    """Join each class that is too small, whole, to the one where that adds least padding."""
    members = np.bincount(labels, minlength=len(limits))
    shares = np.where(kinds == PAGES, PAGE_WEIGHT, 1) / np.maximum(sizes, 1)
    weights = np.bincount(labels, shares, len(limits))
    merged = np.arange(len(limits))
    while len(small := np.flatnonzero((members > 0) & (members < min_size))):
        one = small[limits[small].argmax()]
        added = np.abs(limits - limits[one]) * np.where(limits < limits[one], weights, weights[one])
        added[members == 0] = added[one] = np.inf
        gone, kept = sorted((one, added.argmin()), key=limits.__getitem__)
        members[kept], members[gone] = members[kept] + members[gone], 0
        weights[kept] += weights[gone]
        merged[merged == gone] = kept
    return merged[labels]


def cluster(sizes: Ints, kinds: Ints, min_size: int, max_classes: int) -> Ints:
    """Return the class of each document. Classes count from 0, in rising order of size."""
    if kinds.min() == kinds.max():
        return documents.cluster(sizes, min_size, max_classes)
    labels, count = np.empty(len(sizes), np.int64), 0
    for rows in _members(kinds):
        labels[rows] = count + documents.cluster(sizes[rows], min(min_size, len(rows)), max_classes)
        count = labels[rows].max() + 1
    labels = _join_small(sizes, kinds, labels, documents.ceilings(sizes, labels), min_size)
    used = np.flatnonzero(np.bincount(labels))
    numbers = np.zeros(count, np.int64)
    numbers[used] = documents.cluster(documents.ceilings(sizes, labels)[used], 1, max_classes)
    return numbers[labels]


def updated(
    sizes: Ints, kinds: Ints, old: Ints, limits: Ints, min_size: int, max_classes: int
) -> Ints:
    """As update.update_documents, for each kind. Where two classes join, all their kinds do."""
    labels = old.copy()
    limits = np.pad(limits, (0, max(max_classes - len(limits), 0)))
    for rows in _members(kinds):
        before, placed = labels[rows], labels != NEW
        taken = np.unique(labels[placed])
        if (before == NEW).all() and len(taken) >= max_classes:
            after = np.full(len(rows), taken[limits[taken].argmax()])
        else:
            least = min(min_size, len(rows))
            after = update.update_documents(sizes[rows], before, limits, least, max_classes, taken)
        moved = np.arange(len(limits))
        moved[before[before != NEW]] = after[before != NEW]
        labels[placed] = moved[labels[placed]]
        labels[rows] = after
        np.maximum.at(limits, labels[labels != NEW], sizes[labels != NEW])
    return _join_small(sizes, kinds, labels, limits, min_size)
