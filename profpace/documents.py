"""Exact clustering of objects that have one size each.

Padding is (largest in class - size) / size. If a smaller object sat in a class above a larger
one, swapping them would pad less. So the best classes are runs of the sorted sizes, and a
dynamic program (partition.c) finds the best cuts.
"""

import ctypes
import functools
from importlib import resources

import numpy as np

from .arrays import Floats, Ints


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(resources.files("pacer") / "_native" / "libprofpace.so"))
    doubles = np.ctypeslib.ndpointer(np.float64, flags="C")
    indices = np.ctypeslib.ndpointer(np.uint32, flags="C")
    count = ctypes.c_uint32
    function = library.profpace_partition
    function.argtypes = [doubles, doubles, count, count, ctypes.c_double, doubles, indices, indices]
    function.restype = count
    return library


class SortedSizes:
    """Sizes in rising order, ready to be cut into classes many times over."""

    def __init__(self, sizes: Ints) -> None:
        # An empty object counts as one byte, so that its relative padding is finite.
        self.sizes: Floats = np.maximum(sizes, 1).astype(np.float64)
        self.sizes.sort()
        self._weight = np.zeros(len(sizes) + 1)
        np.cumsum(1 / self.sizes[::-1], out=self._weight[-2::-1])

    def cut(self, min_size: int, max_classes: int | None = None) -> Ints:
        """Return the index at which each class ends."""
        if not 1 <= min_size <= len(self.sizes):
            raise ValueError("min_size must lie between 1 and the number of objects")
        ends = self._cut(min_size, 0.0)
        if max_classes is None or len(ends) <= max_classes:
            return ends
        # Charge for each class, and look for the least charge that leaves few enough. The cost
        # is convex in the number of classes, so each result is the best for its own number.
        low, high = 1e-9, 2 * float(self.sizes[-1] * self._weight[0])
        best = np.array([len(self.sizes)])
        while len(best) < max_classes and high > low * 1.0001:
            charge = (low * high) ** 0.5
            ends = self._cut(min_size, charge)
            if len(ends) > max_classes:
                low = charge
            else:
                high, best = charge, ends
        return best

    def _cut(self, min_size: int, charge: float) -> Ints:
        count = len(self.sizes)
        scratch = np.empty(count + 1), np.empty(count + 1, np.uint32)
        found = np.empty(count + 1, np.uint32)
        runs = _library().profpace_partition(
            self.sizes, self._weight, count, min_size, charge, *scratch, found
        )
        ends = found[:runs][::-1].astype(np.int64)
        # Runs with the same largest size look alike on the wire, so they are one class.
        largest = self.sizes[ends - 1]
        distinct: Ints = ends[np.append(largest[:-1] < largest[1:], True)]
        return distinct

    def padding(self, ends: Ints) -> tuple[float, float]:
        """Return the mean and the largest padding of an object under these cuts."""
        starts = np.append(0, ends[:-1])
        largest = self.sizes[ends - 1]
        mean = largest @ (self._weight[starts] - self._weight[ends]) / len(self.sizes) - 1
        return max(float(mean), 0.0), float((largest / self.sizes[starts]).max() - 1)


def cluster(sizes: Ints, min_size: int, max_classes: int | None = None) -> Ints:
    """Return the class of each object. Classes count from 0, in rising order of size."""
    ends = SortedSizes(sizes).cut(min_size, max_classes)
    labels = np.empty(len(sizes), np.int64)
    labels[np.argsort(sizes, kind="stable")] = np.repeat(
        np.arange(len(ends)), np.diff(ends, prepend=0)
    )
    return labels


def ceilings(sizes: Ints, labels: Ints) -> Ints:
    """Return the largest size in each class. For rows of sizes, the largest of each column."""
    largest = np.zeros((labels.max() + 1, *sizes.shape[1:]), np.int64)
    np.maximum.at(largest, labels, sizes)
    return largest


def padding(sizes: Ints, padded: Ints) -> Floats:
    """Return padded bytes / real bytes - 1 for each object."""
    result: Floats = np.maximum(padded, 1) / np.maximum(sizes, 1) - 1
    return result
