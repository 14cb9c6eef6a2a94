"""What DASH and HLS have in common: a manifest names a video's files, and those make a library."""

import os
import posixpath
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from pacer.base.errors import InputError

from .corpus import Serving
from .library import Library, Segment

# Media segments count from 1, whatever their files are called.
MANIFEST = ("manifest", 0)
INITIALIZATION = 0
PADDING_NAME = "{video}.pad/{rendition}/{segment}"
MAX_MANIFEST_BYTES = 16 << 20
OWN_FILES = "package each segment as its own file, since a URL has one class"


class File(NamedTuple):
    rendition: str
    number: int
    name: str
    shared: bool = False  # whether others may name it too, as they may a key


def resolve(base: str, url: str) -> str:
    """The name in the folder of what `url` means in the file `base`."""
    path = unquote(urlsplit(url).path)
    name = posixpath.normpath(posixpath.join(posixpath.dirname(base), path))
    if urlsplit(url).netloc or name.startswith("/") or name.split("/")[0] == "..":
        raise ValueError(f"{url!r} is not in the folder; use relative URLs")
    return f"{name}/" if path.endswith("/") else name


def library(folder: Path, videos: Iterable[tuple[str, list[File]]], serving: Serving) -> Library:
    segments, missing = [], []
    listed = [(video, file) for video, files in videos for file in files]
    owners = Counter(name for _, name in {(video, file.name) for video, file in listed})
    seen = set()
    for video, (rendition, number, name, shared) in listed:
        if shared and (name in seen or owners[name] > 1):
            continue
        if name in seen:
            raise InputError(
                f"{folder / name}: used more than once, but a URL has one class; "
                "give each video and rendition its own copy"
            )
        seen.add(name)
        # The player will ask for a missing file too, and the error must get the usual class.
        present = os.path.isfile(folder / name)
        missing += [] if present or shared else [name]
        size = serving.size(folder / name, name) if present else 0
        segments.append(Segment(video, rendition, number, size, name))
    found = Library.of(segments, PADDING_NAME)
    if not missing:
        return found
    warning = (
        f"{len(missing):,} segments are named by a manifest and missing, such as {missing[0]!r}"
    )
    return replace(found, warnings=[f"{warning}; they keep their places", *found.warnings])
