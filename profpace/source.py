"""Reads what a tenant points at: a folder or a CSV file, of documents or of videos."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from pacer.base.errors import InputError

from . import corpus, dash, hls, library, manifests
from .corpus import Documents, Serving
from .library import Library
from .table import Table

LOADS = "loads"  # whole page loads, which loads.py reads
KINDS = ("documents", "videos", LOADS)
_STREAMED = re.compile(r"\.(mpd|m3u8|m4s|(?<=\d\.)ts)(\0|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Settings:
    """The choices made at the first clustering. Updates and checks use them again."""

    min_size: int
    max_classes: int
    kind: str | None = None
    prefix: str = "/"
    segment_name: str = library.SEGMENT_NAME
    serving: Serving = field(default_factory=Serving)
    mix_kinds: bool = False  # Count pages, images and archives as one another's cover.
    spares: int = 1  # Of loads: times that a class repeats its rounds.


def read(source: Path, settings: Settings, output: Path) -> Documents | Library:
    """Return the content of `source`, apart from any that lies in the folder `output`."""
    if settings.kind == LOADS:
        raise InputError(
            f"{output} holds classes of page loads, which only a browser can check; run"
            " `pacer verify --browser`, or `pacer cluster --update --browser`"
        )
    if source.is_dir():
        content = _read_folder(source, settings, output)
    else:
        content = _read_table(source, settings)
    if not len(content.sizes):
        raise InputError(
            f"{source}: there is nothing to cluster; check the path, --include and --exclude"
        )
    return content


def _read_folder(folder: Path, settings: Settings, output: Path) -> Documents | Library:
    serving = settings.serving
    names = [name for name in corpus.walk(folder, (output.resolve(),)) if serving.serves(name)]
    if settings.kind == "documents":
        return corpus.from_folder(folder, names, serving)
    mpds = [name for name in names if name.lower().endswith(".mpd")]
    playlists = [name for name in names if hls.is_playlist(folder, name)]
    if not (mpds or playlists or settings.kind):
        return corpus.from_folder(folder, names, serving)

    videos = dict(dash.videos(folder, mpds))
    owners = {file.name: video for video, files in videos.items() for file in files}
    for video, files in hls.videos(folder, playlists):
        # Packagers can write both formats over one set of segments. That is one video.
        if twin := next((owners[file.name] for file in files if file.name in owners), None):
            own = (file for file in files if file.name not in owners)
            videos[twin] += [file._replace(rendition=f"hls-{file.rendition}") for file in own]
        else:
            videos[video] = files
    found = manifests.library(folder, videos.items(), serving)
    if strays := sorted(set(names) - set(found.names.values())):
        warning = (
            f"{len(strays):,} files belong to no video, such as {strays[0]!r}. They get the largest"
            " class, and overflow it if they are larger; cluster them apart"
        )
        return replace(found, warnings=[*found.warnings, warning])
    return found


def warnings(content: Documents | Library) -> Iterator[str]:
    if isinstance(content, Library):
        yield from content.warnings
    elif name := content.names.first(_STREAMED):
        yield (
            f"{name!r} looks like a part of a video. As documents, segments are not hidden: the"
            " sequence of their classes names the video. Cluster videos apart, from their"
            " manifests or from a CSV file of video,rendition,segment,bytes"
        )


def _read_table(path: Path, settings: Settings) -> Documents | Library:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a folder or a regular file; save the list to a file first")
    layouts = {"videos": library.VIDEO_COLUMNS, "documents": corpus.DOCUMENT_COLUMNS}
    table = Table(path, *([layouts[settings.kind]] if settings.kind else layouts.values()))
    if settings.serving.gzip or settings.serving.precompressed:
        raise InputError(f"{path}: a list can't be compressed; list the sizes that are served")
    if table.layout == library.VIDEO_COLUMNS:
        return library.from_table(table, settings.serving, settings.segment_name)
    return corpus.from_table(table, settings.serving)
