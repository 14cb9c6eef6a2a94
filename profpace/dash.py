"""Reads DASH videos, one manifest (.mpd) each."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pacer.base.errors import InputError

from .corpus import Serving
from .library import Library
from .manifests import (
    INITIALIZATION,
    MANIFEST,
    MAX_MANIFEST_BYTES,
    OWN_FILES,
    File,
    library,
    resolve,
)
from .manifests import PADDING_NAME as PADDING_NAME

# A template may name files without end. The search stops when so many in a row are missing.
LONGEST_GAP = 300
_DURATION = re.compile(r"P(?:0Y)?(?:0M)?(?:(\d+)D)?T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")
_NOT_PLAYED = re.compile(r"\b(text|image|ttml|stpp|wvtt)\b")


def from_folder(folder: Path, manifests: list[str], serving: Serving) -> Library:
    return library(folder, videos(folder, manifests), serving)


def videos(folder: Path, manifests: list[str]) -> Iterator[tuple[str, list[File]]]:
    """Yield each video's name and its files."""
    for video in manifests:
        try:
            yield video, list(_video(folder, video))
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"{folder / video}: {error}") from None
        except KeyError as error:
            raise InputError(f"{folder / video}: the attribute {error} is missing") from None
        except OSError as error:
            raise InputError(f"{folder / video}: {error.strerror}") from None


def _video(folder: Path, video: str) -> Iterator[File]:
    if (folder / video).stat().st_size > MAX_MANIFEST_BYTES:
        raise ValueError(f"a manifest may have {MAX_MANIFEST_BYTES >> 20} MiB at most")
    root = ElementTree.parse(folder / video).getroot()
    periods = root.findall("{*}Period")
    if len(periods) != 1 or root.get("type") == "dynamic":
        raise ValueError("expected a static manifest with one Period; else list sizes in a CSV")
    yield File(*MANIFEST, video)
    for group in periods[0].iterfind("{*}AdaptationSet"):
        for rendition in group.iterfind("{*}Representation"):
            # Subtitles and thumbnails are often one small file, and may be on another host.
            described = (group.attrib | rendition.attrib).get
            words = " ".join(described(key, "") for key in ("contentType", "mimeType", "codecs"))
            aside = bool(_NOT_PLAYED.search(words))
            if aside and urlsplit(rendition.findtext("{*}BaseURL", "").strip()).netloc:
                continue
            for number, name in _Rendition(
                folder, video, [root, periods[0], group, rendition]
            ).files(aside):
                yield File(rendition.attrib["id"], number, name)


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
        return resolve(self.base, url)

    def files(self, may_be_whole: bool) -> list[tuple[int, str]]:
        if self._children("SegmentTemplate"):
            first, media = self._from_template()
        elif self._children("SegmentList"):
            first, media = self._from_list()
        else:
            first, media = None, [self.base] if may_be_whole and self._children("BaseURL") else []
        if not (may_be_whole and media or any(os.path.isfile(self.folder / n) for n in media)):
            raise ValueError(
                f"found no segment files for rendition {self.levels[-1].attrib['id']!r}; "
                + OWN_FILES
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
        if not timelines and int(template["duration"]) <= 0:
            raise ValueError("the template's segments have no duration")
        times = (
            _times(timelines[-1]) if timelines else itertools.count(0, int(template["duration"]))
        )
        media: list[str] = []
        found = 0
        for number, time in enumerate(times, int(template.get("startNumber", 1))):
            media.append(self._resolve(self._expand(template["media"], Number=number, Time=time)))
            if os.path.isfile(self.folder / media[-1]):
                found = len(media)
            elif len(media) - found > LONGEST_GAP:
                promised = 0 if timelines else self._whole_segments(template)
                del media[max(found, promised) :]
                break
        return self._expand(template.get("initialization", "")), media

    def _whole_segments(self, template: dict[str, str]) -> int:
        """As many as the video's stated length has room for, or 0."""
        stated = _DURATION.fullmatch(self.levels[0].get("mediaPresentationDuration", ""))
        if not stated:
            return 0
        units = zip(stated.groups(0), (86400, 3600, 60, 1), strict=True)
        seconds = sum(float(count) * unit for count, unit in units)
        return int(seconds * int(template.get("timescale", 1)) / int(template["duration"]))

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
