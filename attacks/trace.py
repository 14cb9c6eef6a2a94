"""What an observer saw: traces, and sets of them with labels."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .omissions import LeftOut

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]

# The label of traces that belong to none of the pages or videos under watch.
UNMONITORED = "unmonitored"
TAB_SEPARATOR = "+"
UP, DOWN = 1, -1
DIRECTIONS = {"up": UP, "down": DOWN}


@dataclass(frozen=True, slots=True, eq=False)
class Trace:
    """The packets of one page load or play, in order of time.

    `times` are seconds from the first packet. `sizes` are bytes, positive from the client (up)
    and negative to it (down); they are ±1 where the source has no sizes.
    """

    times: Floats
    sizes: Ints

    @classmethod
    def of(cls, times: Sequence[float] | Floats, sizes: Sequence[int] | Ints) -> Self:
        """Make a trace of packets in any order, on a clock with any origin."""
        seconds = np.asarray(times, np.float64)
        order = np.argsort(seconds, kind="stable")
        seconds = seconds[order]
        # Whole nanoseconds, so that the origin leaves no rounding error for a test to find.
        return cls(np.round(seconds - seconds[:1], 9), np.asarray(sizes, np.int32)[order])

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def duration(self) -> float:
        return float(self.times[-1]) if len(self) else 0.0

    @property
    def volume(self) -> int:
        return int(np.abs(self.sizes).sum(dtype=np.int64))

    def digest(self) -> bytes:
        """The same for equal traces, whichever format they were read from."""
        nanoseconds = np.round(self.times * 1e9).astype(np.int64)
        return hashlib.sha256(
            nanoseconds.tobytes() + self.sizes.astype(np.int32).tobytes()
        ).digest()

    def way(self, direction: int) -> "Trace":
        """The packets of one direction, on the clock of the whole trace."""
        chosen = self.sizes * direction > 0
        return Trace(self.times[chosen], self.sizes[chosen])

    def binned(self, window: float, bins: int, by_size: bool = False) -> Floats:
        """Packets (or bytes) in each window: a row for up and one for down.

        Whatever comes after the last window counts in it.
        """
        index = np.minimum(self.times / window, bins - 1).astype(np.int64)
        index[self.sizes < 0] += bins
        weights = np.abs(self.sizes) if by_size else None
        return np.bincount(index, weights, 2 * bins).reshape(2, bins).astype(np.float32)


class Origin(NamedTuple):
    """Where a trace was read."""

    file: str
    held_out: bool | None  # whether it is for testing, if the set comes with a split
    other_labels: dict[str, str]  # what each other value of --label-from would give


@dataclass(frozen=True, eq=False)
class Dataset:
    """Traces, each with an index into `names`."""

    traces: list[Trace]
    labels: Ints
    names: list[str]
    origins: list[Origin] = field(default_factory=list)  # one for each trace, or none
    left_out: LeftOut = field(default_factory=LeftOut)
    multi_tab: bool = False  # each name then lists the labels of a trace's tabs, as in "3+17"

    @classmethod
    def of(cls, labelled: Iterable[tuple[str, Trace]]) -> Self:
        pairs = list(labelled)
        names = sorted({name for name, _ in pairs}, key=_natural)
        index = {name: number for number, name in enumerate(names)}
        labels = np.array([index[name] for name, _ in pairs], np.int64)
        return cls([trace for _, trace in pairs], labels, names)

    def __len__(self) -> int:
        return len(self.traces)

    def items(self) -> Iterable[tuple[str, Trace]]:
        return zip((self.names[label] for label in self.labels), self.traces, strict=True)

    def select(self, indices: Sequence[int] | Ints) -> "Dataset":
        """These traces in this order, and only the labels that they have."""
        chosen = Dataset.of((self.names[self.labels[at]], self.traces[at]) for at in indices)
        origins = [self.origins[at] for at in indices] if self.origins else []
        return replace(chosen, origins=origins, left_out=self.left_out, multi_tab=self.multi_tab)

    def canonical(self) -> "Dataset":
        """In an order that depends on the traces alone, so that no result depends on file names."""
        keys = [(label, trace.digest()) for label, trace in self.items()]
        return self.select(sorted(range(len(self)), key=keys.__getitem__))

    @property
    def held_out(self) -> NDArray[np.bool_] | None:
        """Which traces are for testing, if the set comes with a split."""
        marks = [origin.held_out for origin in self.origins]
        return np.array(marks, bool) if marks and None not in marks else None

    @property
    def count_of(self) -> dict[str, int]:
        return dict(zip(self.names, self.counts.tolist(), strict=True))

    @property
    def counts(self) -> Ints:
        return np.bincount(self.labels, minlength=len(self.names))

    @property
    def has_sizes(self) -> bool:
        return any(trace.volume > len(trace) for trace in self.traces)

    @property
    def has_times(self) -> bool:
        return any(trace.duration for trace in self.traces)

    @property
    def unmonitored(self) -> int | None:
        return self.names.index(UNMONITORED) if UNMONITORED in self.names else None


def _natural(name: str) -> tuple[bool, int, str]:
    """Numbers sort by value, and the unmonitored label last, as WFlib expects."""
    number = int(name) if name.isdecimal() and len(name) < 19 else 1 << 63
    return name == UNMONITORED, number, name
