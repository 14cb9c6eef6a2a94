"""Reads HLS videos. A video is a playlist that no other names, with all that it leads to."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import m3u8

from pacer.base import textfile
from pacer.base.errors import InputError

from .manifests import INITIALIZATION, MANIFEST, MAX_MANIFEST_BYTES, OWN_FILES, File, resolve

Playlist = dict[str, Any]


def _parse(path: Path) -> Playlist:
    try:
        playlist: Playlist = m3u8.parse(textfile.read_text(path, MAX_MANIFEST_BYTES))
    except (ValueError, LookupError, TypeError, m3u8.ParseError) as error:
        raise InputError(f"{path}: a tag is damaged ({error}); package the video again") from None
    return playlist


def _renditions(playlist: Playlist) -> Iterator[tuple[str, str]]:
    """Name and URL. HLS has no names that videos share, so these are the steps of its ladder."""
    variants = playlist["playlists"], playlist["iframe_playlists"]
    listed = [
        (kind, each["uri"])
        for kind, info, group in zip(("video", "seek"), ("", "iframe_"), variants, strict=True)
        for each in sorted(group, key=lambda each: each[f"{info}stream_info"].get("bandwidth", 0))
    ]
    listed += [(each["type"].lower(), each["uri"]) for each in playlist["media"] if "uri" in each]
    seen: Counter[str] = Counter()
    # A variant is listed once for each group of audio that it can play with.
    for url, kind in {url: kind for kind, url in listed}.items():
        seen[kind] += 1
        yield f"{kind}-{seen[kind]}", url


def _files(name: str, rendition: str, playlist: Playlist) -> Iterator[File]:
    segments = [each for each in playlist["segments"] if "uri" in each]
    if not segments or not (playlist["is_endlist"] or playlist["playlist_type"] == "vod"):
        raise ValueError(f"{name} must list segments, and end with #EXT-X-ENDLIST; is it live?")
    if any(each.get("byterange") for each in segments):
        if rendition.startswith("seek"):
            return  # key frames, cut from the segments of another rendition
        raise ValueError(f"{name} cuts its segments from larger files; {OWN_FILES}")
    starts = dict.fromkeys(
        each["init_section"]["uri"] for each in segments if "init_section" in each
    )
    for number, url in enumerate(starts):
        # Only a video that changes its encoding has more than one.
        place = (f"{rendition}.start", number) if number else (rendition, INITIALIZATION)
        yield File(*place, resolve(name, url))
    for number, each in enumerate(segments, 1):
        yield File(rendition, number, resolve(name, each["uri"]))
    keys = dict.fromkeys(key["uri"] for key in playlist["keys"] if key and "uri" in key)
    for number, url in enumerate(keys):
        if not (urlsplit(url).scheme or url.startswith("/")):
            yield File(f"{rendition}.key", number, resolve(name, url), shared=True)


def videos(folder: Path, names: list[str]) -> Iterator[tuple[str, list[File]]]:
    """Yield each video's name and its files."""
    playlists = {name: _parse(folder / name) for name in names}
    inner, video = {}, ""
    try:
        for video, playlist in playlists.items():
            inner[video] = {each: resolve(video, url) for each, url in _renditions(playlist)}
        named = {name for each in inner.values() for name in each.values()}
        for video in (name for name in names if name not in named):
            files = [File(*MANIFEST, video)]
            if not inner[video]:
                files += _files(video, "video-1", playlists[video])
            for rendition, name in inner[video].items():
                files.append(File(f"{rendition}.playlist", 0, name))
                files += _files(name, rendition, playlists.get(name) or _parse(folder / name))
            yield video, files
    except ValueError as error:
        raise InputError(f"{folder / video}: {error}") from None
    except KeyError as error:
        raise InputError(f"{folder / video}: the attribute {error} is missing") from None


def is_playlist(folder: Path, name: str) -> bool:
    """A plain list of songs has the same extension, and none of HLS's tags."""
    is_named = name.lower().endswith(".m3u8")
    return is_named and "#EXT-X-" in textfile.read_text(folder / name, MAX_MANIFEST_BYTES)
