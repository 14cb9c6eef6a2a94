"""Reads what a tenant points at: a folder or a CSV file, of documents or of videos."""

from dataclasses import dataclass, field
from pathlib import Path

from pacer.base.errors import InputError

from . import corpus, dash, library
from .corpus import Documents, Serving
from .library import Library
from .table import Table

KINDS = ("documents", "videos")


@dataclass(frozen=True)
class Settings:
    """The choices made at the first clustering. Updates and checks use them again."""

    min_size: int
    max_classes: int
    kind: str | None = None
    prefix: str = "/"
    segment_name: str = library.SEGMENT_NAME
    serving: Serving = field(default_factory=Serving)


def read(source: Path, settings: Settings, output: Path) -> Documents | Library:
    """Return the content of `source`, apart from any that lies in the folder `output`."""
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
    manifests = [name for name in names if name.lower().endswith(".mpd")]
    if settings.kind == "videos" or (manifests and not settings.kind):
        return dash.from_folder(folder, manifests, serving)
    return corpus.from_folder(folder, names, serving)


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
