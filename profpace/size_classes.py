"""Size classes, for replies whose size is known only when they have been made."""

from dataclasses import replace

import numpy as np

from pacer import abi
from pacer.config.schedule import Class, Schedule, cells_for_body, max_cells

from . import documents
from .arrays import Ints
from .samples import Samples

STOCK_MIN_SIZE = 8
HEADROOM = 4  # The top class, as a multiple of the largest reply seen.


def _sized(samples: Samples) -> Ints:
    ids = samples.exchanges.class_id
    return np.flatnonzero((ids >= abi.SIZE_CLASS) & (ids <= abi.SIZE_CLASS + abi.SIZE_MAX))


def distinct_sizes(samples: Samples) -> Ints:
    """A log can tell replies apart only by their sizes, so those of one size count once."""
    sizes = np.unique(samples.exchanges.class_id[_sized(samples)]) - abi.SIZE_CLASS
    known: Ints = sizes[sizes < abi.SIZE_MAX]
    return known


def fit(sizes: Ints, base: Schedule, min_size: int | None) -> Schedule:
    """Give `base` classes of `min_size` of these sizes each, and one above them all.

    Without `min_size`, the size classes that it has are kept: an observer could intersect a
    reply's old class with its new one.
    """
    if not len(sizes):
        return base
    old, largest = base.size_limits(), int(sizes.max())
    limits = old
    if min_size or not old:
        ends = documents.SortedSizes(sizes).cut(min(min_size or STOCK_MIN_SIZE, len(sizes)))
        limits = np.sort(sizes)[ends - 1].tolist()
    if sum(limit >= largest for limit in limits) < 2:
        limits = [*limits, min(max(HEADROOM * largest, limits[-1] + 1), abi.SIZE_MAX)]
    dropped = {abi.size_class(limit) for limit in old}
    classes = {n: reply for n, reply in base.classes.items() if n not in dropped}
    for limit in limits:
        cells = min(cells_for_body(limit, base.cell), max_cells(base.cell))
        new = Class(base.default.delay_ns, cells, base.default.spacing_ns)
        classes[abi.size_class(limit)] = base.classes.get(abi.size_class(limit), new)
    return replace(base, classes=classes)


def rounded(samples: Samples, site: Schedule) -> Samples:
    """Put each size in its class, as GPace does."""
    ids, rows = samples.exchanges.class_id.copy(), _sized(samples)
    if limits := site.size_limits():
        classes = np.array(limits) + abi.SIZE_CLASS
        ids[rows] = classes[np.minimum(np.searchsorted(classes, ids[rows]), len(classes) - 1)]
    return replace(samples, exchanges=replace(samples.exchanges, class_id=ids))
