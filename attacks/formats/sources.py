"""Lists the traces in a folder, an archive or a file, and reads each only when asked."""

import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pacer.base.errors import InputError

from ..omissions import LeftOut
from ..progress import progress
from ..trace import TAB_SEPARATOR, UNMONITORED, Trace
from . import capture, layout, pcap, text, wflib
from .capture import CaptureOptions
from .layout import LAYOUT, Place

MAX_FILE = 1 << 30
# What lies beside traces without being one.
IGNORED = re.compile(
    r"\..*|__MACOSX|(readme|licen[cs]e)(\.(txt|rst))?|thumbs\.db|desktop\.ini|.*\.(json|html|md)",
    re.IGNORECASE,
)
NOT_TRACES = "files that are not traces"
OUR_OWN = "record.json"


class Entry(NamedTuple):
    file: str
    place: Place
    order: int  # among the entries of its source, which may come in another
    read: Callable[[], Trace]
    tabs: Sequence[str] = ()  # its labels, if it has several


def read_trace(
    data: bytes, name: str, options: CaptureOptions, left_out: LeftOut | None = None
) -> Trace:
    if data.startswith(b"\x1f\x8b"):
        unzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            data = unzip.decompress(data, MAX_FILE + 1)
        except zlib.error as error:
            raise InputError(f"{name}: damaged gzip data ({error})") from error
        _check_size(len(data), name)
        if not unzip.eof or unzip.unused_data:
            raise InputError(f"{name}: the gzip data is truncated or in several parts; unpack it")
    if pcap.is_capture(data):
        return capture.read(data, name, options, left_out)
    return text.read(data, name, left_out)


def _check_size(size: int, name: object) -> None:
    if size > MAX_FILE:
        raise InputError(f"{name}: a trace may be {MAX_FILE >> 30} GiB; capture with `-s 128`")


def _hidden(folder: str) -> bool:
    return folder.startswith((".", "__MACOSX"))


class Source:
    def __init__(self, options: CaptureOptions, label_from: str | None, left_out: LeftOut) -> None:
        self.options, self.label_from, self.left_out = options, label_from, left_out

    def entries(self, path: Path) -> Iterable[Entry]:
        """Read each before asking for the next."""
        if path.is_dir():
            return self._folder(path)
        if path.suffix.lower() == ".npz":
            return self._arrays(path, None)
        if re.search(r"\.(tar(\.\w+)?|tgz|txz)$", path.name, re.IGNORECASE):
            return self._archive(path)
        (place,) = layout.places([PurePosixPath(path.name)], path)
        return [Entry(str(path), place, 0, partial(self._read_file, path))]

    def _read_file(self, path: Path) -> Trace:
        _check_size(path.stat().st_size, path)
        with path.open("rb") as file:
            data = path.read_bytes() if path.is_file() else file.read(MAX_FILE + 1)
        _check_size(len(data), path)
        return read_trace(data, str(path), self.options, self.left_out)

    def _files(self, folder: Path, depth: int = 0) -> Iterator[Path]:
        if depth > 8:
            raise InputError(f"{folder}: folders are nested too deeply; {LAYOUT}")
        for path in sorted(folder.iterdir()):
            if path.is_dir() and not _hidden(path.name):
                if not (inside := list(self._files(path, depth + 1))):
                    raise InputError(f"{path}: this label has no traces; add some, or remove it")
                yield from inside
            elif IGNORED.fullmatch(path.name):
                self.left_out.add(NOT_TRACES, path, path.name != OUR_OWN)
            elif path.is_file():
                yield path
            else:
                raise InputError(f"{path}: not a regular file; remove it")

    def _folder(self, folder: Path) -> Iterator[Entry]:
        files = list(self._files(folder))
        if files and all(file.suffix.lower() == ".npz" for file in files):
            tested = [layout.held_out(file.stem) for file in files]
            if set(tested) != {False, True}:
                raise InputError(f"{folder}: name one of its .npz files, such as {files[0]}")
            for file, held_out in zip(files, tested, strict=True):
                yield from self._arrays(file, held_out)
            return
        paths = [PurePosixPath(file.relative_to(folder)) for file in files]
        places = layout.places(paths, folder, self.label_from)
        for file, place in zip(progress(files, "Reading", "trace"), places, strict=True):
            yield Entry(str(file), place, 0, partial(self._read_file, file))

    def _arrays(self, path: Path, held_out: bool | None) -> Iterator[Entry]:
        for labels, name, read in wflib.rows(path):
            place = Place(TAB_SEPARATOR.join(labels) or UNMONITORED, held_out, {})
            yield Entry(name, place, 0, read, labels if len(labels) > 1 else ())

    def _archive(self, path: Path) -> Iterator[Entry]:
        def read(member: tarfile.TarInfo, name: str) -> Trace:
            _check_size(member.size, name)
            try:
                stream = archive.extractfile(member)
            except KeyError:
                stream = None
            if stream is None:
                raise InputError(f"{name}: not a regular file, nor a link to one; remove it")
            return read_trace(stream.read(), name, self.options, self.left_out)

        try:
            with tarfile.open(path) as archive:
                members = {}
                for member in (member for member in archive if not member.isdir()):
                    file = PurePosixPath(member.name)
                    inside = [part for part in file.parts[:-1] if part != ".."]
                    if IGNORED.fullmatch(file.name) or any(map(_hidden, inside[1:])):
                        self.left_out.add(NOT_TRACES, f"{path}/{file}", file.name != OUR_OWN)
                    else:
                        members[file] = member
                files = sorted(members)
                places = layout.places(files, path, self.label_from)
                order = {file: number for number, file in enumerate(files)}
                # In the archive's own order, since a step back unpacks it from the start.
                for file, member in progress(members.items(), "Reading", "trace"):
                    name, number = f"{path}/{file}", order[file]
                    yield Entry(name, places[number], number, partial(read, member, name))
        except (tarfile.TarError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"{path}: the archive is damaged or truncated ({error})") from error
