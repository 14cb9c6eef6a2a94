"""Sets of labelled traces on disk. The format of each file is told from its content."""

import lzma
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pacer.base.errors import InputError

from ..progress import progress
from ..trace import UNMONITORED, Dataset, Trace
from . import capture, pcap, text, wflib
from .capture import CaptureOptions, End

__all__ = [
    "FORMATS",
    "CaptureOptions",
    "End",
    "file_name",
    "load",
    "new_folder",
    "read_trace",
    "save",
]

FORMATS = ("pcap", "wang", "wflib", "maybenot")
MAX_FILE = 1 << 30
SUFFIXES = re.compile(r"(\.(pcap|pcapng|cap|cell|txt|tsv|csv|log|trace))?(\.gz)?$", re.IGNORECASE)
# What lies beside traces without being one.
IGNORED = re.compile(
    r"\..*|__MACOSX|(readme|licen[cs]e)(\.(txt|rst))?|thumbs\.db|desktop\.ini|.*\.(json|html|md)",
    re.IGNORECASE,
)
LAYOUT = "expected a folder for each label, or files named <label>-<number>"


def read_trace(data: bytes, name: str, options: CaptureOptions) -> Trace:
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
        return capture.read(data, name, options)
    return text.read(data, name)


def _check_size(size: int, name: object) -> None:
    if size > MAX_FILE:
        raise InputError(f"{name}: a trace may be {MAX_FILE >> 30} GiB; capture with `-s 128`")


def _labels(files: list[PurePosixPath], source: Path) -> list[str]:
    """A file's label is its folder, or else its name up to the last hyphen."""
    if not files:
        raise InputError(f"{source}: holds no traces; {LAYOUT}")
    # Archives wrap their content in a folder.
    depth = 0
    while len({file.parts[depth] for file in files}) == 1 and len(files[0].parts) > depth + 1:
        depth += 1
    in_folders = [len(file.parts) > depth + 1 for file in files]
    if any(in_folders) and not all(in_folders):
        stray = source / files[in_folders.index(False)]
        raise InputError(f"{stray}: lies outside the folders of the labels; move it")
    if all(in_folders):
        return [file.parts[depth] for file in files]
    labels = [SUFFIXES.sub("", file.name).rpartition("-")[0] or UNMONITORED for file in files]
    if depth and set(labels) == {UNMONITORED}:
        return [files[0].parts[depth - 1]] * len(files)
    return labels


def _files(folder: Path, depth: int = 0) -> list[Path]:
    if depth > 8:
        raise InputError(f"{folder}: folders are nested too deeply; {LAYOUT}")
    files = []
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.name.startswith((".", "__MACOSX")):
            if not (inside := _files(path, depth + 1)):
                raise InputError(f"{path}: this label has no traces; add some, or remove it")
            files += inside
        elif not IGNORED.fullmatch(path.name):
            if not path.is_file():
                raise InputError(f"{path}: not a regular file; remove it")
            files.append(path)
    return files


def _from_folder(folder: Path, options: CaptureOptions) -> Iterator[tuple[str, Trace]]:
    files = _files(folder)
    if files and all(file.suffix.lower() == ".npz" for file in files):
        raise InputError(f"{folder}: name one of its .npz files, such as {files[0]}")
    labels = _labels([PurePosixPath(file.relative_to(folder)) for file in files], folder)
    for label, file in zip(labels, progress(files, "Reading", "trace"), strict=True):
        _check_size(file.stat().st_size, file)
        yield label, read_trace(file.read_bytes(), str(file), options)


def _from_archive(path: Path, options: CaptureOptions) -> Iterator[tuple[str, Trace]]:
    traces = {}
    try:
        with tarfile.open(path) as archive:
            for member in progress(archive, "Reading", "trace"):
                file = PurePosixPath(member.name)
                if member.isfile() and not IGNORED.fullmatch(file.name):
                    _check_size(member.size, f"{path}/{file}")
                    stream = archive.extractfile(member)
                    assert stream is not None
                    traces[file] = read_trace(stream.read(), f"{path}/{file}", options)
    except (tarfile.TarError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{path}: the archive is damaged or truncated ({error})") from error
    files = sorted(traces)
    return zip(_labels(files, path), (traces[file] for file in files), strict=True)


def load(
    path: Path, options: CaptureOptions | None = None, unmonitored: str | None = None
) -> Dataset:
    """Read a folder, a tar archive of one, a WFlib file, or a single trace."""
    options = options or CaptureOptions()
    try:
        if path.is_dir():
            pairs = list(_from_folder(path, options))
        elif path.suffix.lower() == ".npz":
            pairs = list(wflib.read(path))
        elif re.search(r"\.(tar(\.\w+)?|tgz|txz)$", path.name, re.IGNORECASE):
            pairs = list(_from_archive(path, options))
        else:
            _check_size(path.stat().st_size, path)
            with path.open("rb") as file:
                data = file.read(MAX_FILE + 1)
            _check_size(len(data), path)
            (label,) = _labels([PurePosixPath(path.name)], path)
            pairs = [(label, read_trace(data, str(path), options))]
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror or error}") from error
    if not pairs:
        raise InputError(f"{path}: holds no traces")
    if unmonitored is not None and all(label != unmonitored for label, _ in pairs):
        raise InputError(f"{path}: has no label {unmonitored!r}; check --unmonitored")
    return Dataset.of(
        (UNMONITORED if label == unmonitored else _printable(label), trace)
        for label, trace in pairs
    )


def _printable(label: str) -> str:
    """File names need not be UTF-8, and reports must be."""
    return label.encode(errors="backslashreplace").decode()


def file_name(label: str) -> str:
    """A label as one visible component of a path."""
    return re.sub(r"^\.|[/\x00-\x1f]", lambda bad: f"%{ord(bad[0]):02X}", label) or "%"


def new_folder(path: Path) -> None:
    """Traces never join or replace others: an audit would take them for one experiment."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise InputError(f"{path}: is not empty; name a new folder")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def save(dataset: Dataset, path: Path, form: str) -> None:
    try:
        if form == "wflib":
            if path.exists():
                raise InputError(f"{path}: exists; name a new file")
            wflib.write(dataset, path)
            return
        new_folder(path)
        seen: Counter[str] = Counter()
        for label, trace in progress(dataset.items(), "Writing", "trace", len(dataset)):
            name, number = file_name(label), seen[label]
            seen[label] += 1
            if form == "wang":
                file = path / (str(number) if label == UNMONITORED else f"{name}-{number}")
                file.write_bytes(text.write_wang(trace))
            else:
                suffix, write = (
                    ("pcap", capture.write) if form == "pcap" else ("log", text.write_maybenot)
                )
                (path / name).mkdir(exist_ok=True)
                (path / name / f"{number:04}.{suffix}").write_bytes(write(trace))
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error
