"""Reads a folder of DASH videos, one manifest (.mpd) each, into a library."""

import itertools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pacer.base.errors import InputError

from .corpus import Serving
from .library import Library, Segment

# Media segments count from 1, whatever their files are called.
MANIFEST = ("manifest", 0)
INITIALIZATION = 0
PADDING_NAME = "{video}.pad/{rendition}/{segment}"
MAX_MANIFEST_BYTES = 16 << 20


def from_folder(folder: Path, manifests: list[str], serving: Serving) -> Library:
    segments: list[Segment] = []
    for video in manifests:
        try:
            segments += _video(folder, video, serving)
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"{folder / video}: {error}") from None
        except KeyError as error:
            raise InputError(f"{folder / video}: the attribute {error} is missing") from None
        except OSError as error:
            raise InputError(f"{folder / video}: {error.strerror}") from None
    for name, count in Counter(segment.name for segment in segments).most_common(1):
        if count > 1:
            raise InputError(
                f"{folder / name}: used {count} times, but a URL has one class; "
                "give each video and rendition its own copy"
            )
    return Library.of(segments, PADDING_NAME)


def _video(folder: Path, video: str, serving: Serving) -> Iterator[Segment]:
    if (folder / video).stat().st_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"a manifest may have {MAX_MANIFEST_BYTES >> 20} MiB at most")
    root = ElementTree.parse(folder / video).getroot()
    periods = root.findall("{*}Period")
    if len(periods) != 1 or root.get("type") == "dynamic":
        raise ValueError("expected a static manifest with one Period; else list sizes in a CSV")
    yield Segment(video, *MANIFEST, serving.size(folder / video, video), video)
    for group in periods[0].iterfind("{*}AdaptationSet"):
        for rendition in group.iterfind("{*}Representation"):
            levels = [root, periods[0], group, rendition]
            for number, name in _Rendition(folder, video, levels).files():
                size = serving.size(folder / name, name)
                yield Segment(video, rendition.attrib["id"], number, size, name)


class _Rendition:
    """A Representation, with what it inherits from the elements around it."""

    def __init__(self, folder: Path, video: str, levels: list[Element]) -> None:
        self.folder, self.levels = folder, levels
        self.base = video
        for base in self._children("BaseURL"):
            self.base = self._resolve((base.text or "").strip())

    def _children(self, tag: str) -> list[Element]:
        """Return the first such child at each level, the nearest last."""
        found = (level.find("{*}" + tag.replace("/", "/{*}")) for level in self.levels)
        return [child for child in found if child is not None]

    def _resolve(self, url: str) -> str:
        path = unquote(urlsplit(url).path)
        name = posixpath.normpath(posixpath.join(posixpath.dirname(self.base), path))
        if urlsplit(url).netloc or name.startswith("/") or name.split("/")[0] == "..":
            raise ValueError(f"{url!r} is not in the folder; use relative URLs")
        return f"{name}/" if path.endswith("/") else name

    def files(self) -> list[tuple[int, str]]:
        if self._children("SegmentTemplate"):
            first, media = self._from_template()
        elif self._children("SegmentList"):
            first, media = self._from_list()
        else:
            first, media = None, []
        if not media:
            raise ValueError(
                f"found no segment files for rendition {self.levels[-1].attrib['id']!r}; "
                "package each segment as its own file, since a URL has one class"
            )
        start = [(INITIALIZATION, self._resolve(first))] if first else []
        return start + list(enumerate(media, 1))

    def _from_list(self) -> tuple[str | None, list[str]]:
        first = self._children("SegmentList/Initialization")
        urls = self._children("SegmentList")[-1].iterfind("{*}SegmentURL[@media]")
        media = [self._resolve(url.attrib["media"]) for url in urls]
        return first[-1].get("sourceURL") if first else None, media

    def _from_template(self) -> tuple[str | None, list[str]]:
        template: dict[str, str] = {}
        for element in self._children("SegmentTemplate"):
            template |= element.attrib
        if not re.search(r"\$(Number|Time)", template["media"]):
            raise ValueError("the media template needs $Number$ or $Time$")
        timelines = self._children("SegmentTemplate/SegmentTimeline")
        times = (
            _times(timelines[-1]) if timelines else itertools.count(0, int(template["duration"]))
        )
        media = []
        for number, time in enumerate(times, int(template.get("startNumber", 1))):
            name = self._resolve(self._expand(template["media"], Number=number, Time=time))
            if not os.path.isfile(self.folder / name):
                break
            media.append(name)
        return self._expand(template.get("initialization", "")), media

    def _expand(self, template: str, **values: int) -> str:
        attributes = self.levels[-1].attrib
        known = {"": "$", "RepresentationID": attributes["id"], **values}
        known["Bandwidth"] = attributes.get("bandwidth", "")
        return re.sub(
            r"\$(\w*)(?:%0(\d\d?)d)?\$",
            lambda match: str(known[match[1]]).zfill(int(match[2] or 0)),
            template,
        )


def _times(timeline: Element) -> Iterator[int]:
    """Yield the start of each segment. A negative repeat runs to the next entry, or for ever."""
    entries = timeline.findall("{*}S")
    time = 0
    for entry, following in itertools.zip_longest(entries, entries[1:]):
        time, duration = int(entry.get("t", time)), int(entry.attrib["d"])
        if duration <= 0:
            raise ValueError("a segment in the timeline has no duration")
        repeats = int(entry.get("r", 0))
        if repeats >= 0:
            end: float = time + (repeats + 1) * duration
        else:
            end = float("inf") if following is None else int(following.attrib["t"])
        while time < end:
            yield time
            time += duration
