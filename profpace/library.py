"""A video library: the size of each segment of each rendition of each video."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pacer.base.errors import InputError

from .arrays import Ints
from .corpus import Serving
from .table import Table

VIDEO_COLUMNS = ("video", "rendition", "segment", "bytes")
SEGMENT_NAME = "{video}/{rendition}/{segment}.m4s"
MAX_SIZES = 50_000_000  # videos x columns

Column = tuple[str, int]  # rendition, segment


class Segment(NamedTuple):
    video: str
    rendition: str
    number: int
    size: int
    name: str


def segment_name(pattern: str, video: str, rendition: str, number: int) -> str:
    try:
        return pattern.format(video=video, rendition=rendition, segment=number)
    except (LookupError, ValueError, AttributeError, TypeError):
        raise InputError(f"--segment-name {pattern!r}: write it like {SEGMENT_NAME}") from None


def _uneven(segments: list[Segment], videos: int) -> Iterator[str]:
    """A player that fetches a rendition rules out each video that lacks it."""
    users = Counter(rendition for _, rendition in {segment[:2] for segment in segments})
    spellings: dict[str, list[str]] = {}
    for rendition in sorted(users):
        plain = re.sub(r"[\W_]|(?<=\d)\s*(p|k|kbps|kbit)$|^0+", "", rendition.lower())
        spellings.setdefault(plain, []).append(rendition)
    rare = []
    for alike in spellings.values():
        if len(alike) > 1 and min(users[rendition] for rendition in alike) < videos:
            listed = " and ".join(f"{each!r} ({users[each]:,} videos)" for each in alike)
            yield (
                f"the renditions {listed} look like one that is spelled two ways. They get"
                " separate classes, which tell those videos apart; spell them alike"
            )
        else:
            rare += [rendition for rendition in alike if users[rendition] < videos]
    if rare:
        listed = ", ".join(f"{each!r} is in {users[each]:,}" for each in rare[:5])
        yield (
            f"{len(rare):,} renditions are not in all {videos:,} videos: {listed}. Fetching one"
            " rules out the other videos; give all the same renditions, spelled alike"
        )


@dataclass(frozen=True)
class Library:
    videos: list[str]
    columns: list[Column]
    sizes: Ints  # A row for each video, with 0 where it has no such segment.
    names: dict[tuple[int, int], str]  # By row and column.
    pattern: str  # Names the segments that only pad a video's length.
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, segments: Iterable[Segment], pattern: str) -> "Library":
        listed = list(segments)
        videos = sorted({segment.video for segment in listed})
        columns = sorted({(segment.rendition, segment.number) for segment in listed})
        if len(videos) * len(columns) > MAX_SIZES:
            raise InputError(
                f"{len(videos):,} videos x {len(columns):,} renditions and segments is more than "
                f"{MAX_SIZES:,}; name renditions alike in all videos, or split the library"
            )
        row_of = {video: row for row, video in enumerate(videos)}
        column_of = {column: index for index, column in enumerate(columns)}
        sizes = np.zeros((len(videos), len(columns)), np.int64)
        names = {}
        for segment in listed:
            place = row_of[segment.video], column_of[segment.rendition, segment.number]
            sizes[place] = max(segment.size, 1)
            names[place] = segment.name
        return cls(videos, columns, sizes, names, pattern, list(_uneven(listed, len(videos))))

    def lengths(self) -> Ints:
        """Return the number of each video's last segment."""
        numbers = np.array([number for _, number in self.columns])
        last: Ints = np.where(self.sizes > 0, numbers, numbers.min()).max(axis=1)
        return last

    def name(self, row: int, column: int) -> str:
        return self.names.get((row, column)) or segment_name(
            self.pattern, self.videos[row], *self.columns[column]
        )


def from_table(table: Table, serving: Serving, pattern: str) -> Library:
    return Library.of(_segments(table, serving, pattern), pattern)


def _segments(table: Table, serving: Serving, pattern: str) -> Iterator[Segment]:
    seen = set()
    for batch in table.batches():
        videos, renditions = batch.text("video"), batch.text("rendition")
        numbers, sizes = batch.numbers("segment").tolist(), batch.numbers("bytes").tolist()
        for row, key in enumerate(zip(videos, renditions, numbers, strict=True)):
            # A stray space must not make two videos of one.
            video, rendition, number = key[0].strip(), key[1].strip(), key[2]
            name = segment_name(pattern, video, rendition, number)
            if name in seen:
                raise batch.error(row, f"a second segment is named {name!r}; list each once")
            seen.add(name)
            if serving.serves(video):
                yield Segment(video, rendition, number, sizes[row], name)
