"""The objects of a site, and how many bytes each is when served."""

import fnmatch
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

from pacer.base.errors import InputError

from .arrays import Ints
from .table import Table

MAX_OBJECTS = 50_000_000
DOCUMENT_COLUMNS = ("name", "bytes")
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum)\W*", re.IGNORECASE)


class Names:
    """A list of names, packed in batches. Millions of separate strings would take gigabytes."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self._batches: list[str] = []
        self.extend(names)

    def extend(self, names: Sequence[str]) -> None:
        if names:
            self._batches.append("\0".join(names))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(batch.split("\0") for batch in self._batches)

    def first(self, pattern: re.Pattern[str]) -> str | None:
        """The first name with a match. In the text that is searched, each ends at a null."""
        for batch in self._batches:
            if match := pattern.search(batch):
                return batch[batch.rfind("\0", 0, match.start()) + 1 :].partition("\0")[0]
        return None

    def beside(self, values: Ints) -> Iterator[tuple[list[str], list[int]]]:
        """Yield each batch of names with its share of `values`."""
        start = 0
        for batch in self._batches:
            names = batch.split("\0")
            yield names, values[start : start + len(names)].tolist()
            start += len(names)


@dataclass(frozen=True)
class Documents:
    names: Names
    sizes: Ints


@dataclass(frozen=True)
class Serving:
    """Which files of a folder are served, and how."""

    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    gzip: int = 0
    gzip_include: list[str] = field(default_factory=list)
    precompressed: bool = False

    def serves(self, name: str) -> bool:
        return _matches(name, self.include or ["*"]) and not _matches(name, self.exclude)

    def size(self, path: Path, name: str) -> int:
        """Return the bytes in the body of the reply for a file."""
        try:
            if self.precompressed and (packed := path.with_name(f"{path.name}.gz")).is_file():
                return packed.stat().st_size
            if self.gzip and _matches(name, self.gzip_include or ["*.html", "*.htm"]):
                return _gzip_size(path, self.gzip)
            return path.stat().st_size
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _gzip_size(path: Path, level: int) -> int:
    compressor = zlib.compressobj(level, wbits=31)
    size = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            size += len(compressor.compress(block))
    return size + len(compressor.flush())


def walk(folder: Path, inside: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the names of the files under `folder`. Follows links as a server does, but no loop."""
    real = folder.resolve()
    if real in inside:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from None
    for entry in entries:
        if os.path.isdir(entry):
            for name in walk(Path(entry), (*inside, real)):
                yield f"{entry.name}/{name}"
        elif os.path.isfile(entry):
            yield entry.name


def from_folder(folder: Path, names: list[str], serving: Serving) -> Documents:
    if serving.precompressed:
        plain = set(names)
        names = [name for name in names if not (name.endswith(".gz") and name[:-3] in plain)]
    sizes = [serving.size(folder / name, name) for name in names]
    return Documents(Names(names), np.array(sizes, np.int64))


def from_table(table: Table, serving: Serving) -> Documents:
    names, sizes, hashes = Names(), [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    count, last = 0, ""
    for batch in table.batches():
        count += len(batch)
        if count > MAX_OBJECTS:
            raise InputError(f"{table.path}: more than {MAX_OBJECTS:,} objects; split the site")
        named, sized = batch.text("name"), batch.numbers("bytes")
        if serving.include or serving.exclude:
            served = np.array([serving.serves(name) for name in named], bool)
            named, sized = [name for name in named if serving.serves(name)], sized[served]
        names.extend(named)
        last = named[-1] if named else last
        sizes.append(sized)
        hashes.append(np.fromiter(map(hash, named), np.int64, len(named)))
    _refuse_repeats(table, np.concatenate(hashes))
    listed = np.concatenate(sizes)
    if len(listed) > 2 and 2 * listed[-1] == listed.sum() and _TOTAL.fullmatch(last):
        raise InputError(f"{table.path}: the last row, {last!r}, sums the others; remove it")
    return Documents(names, listed)


def _refuse_repeats(table: Table, hashes: Ints) -> None:
    """One object listed twice would count as two members of its class."""
    hashes.sort()
    suspects = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
    if not suspects:
        return
    seen = set()
    for batch in table.batches():
        for row, name in enumerate(batch.text("name")):
            if hash(name) in suspects:
                if name in seen:
                    raise batch.error(row, f"{name!r} is listed twice; keep its largest size only")
                seen.add(name)
