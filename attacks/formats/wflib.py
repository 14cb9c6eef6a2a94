"""WFlib's .npz: `X` holds direction times seconds, padded with zeros, and `y` the labels.

In a multi-tab set, `y` has a column for each label, with 1 in those that a trace has.
"""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pacer.base.errors import InputError

from ..omissions import EmptyTrace
from ..progress import progress
from ..trace import TAB_SEPARATOR, Dataset, Floats, Trace

# A packet at time zero would read as padding.
ORIGIN = 1e-6
MAX_BYTES = 16 << 30
BLOCK_BYTES = 16 << 20  # of X, read at a time


def _blocks(file: IO[bytes], labels: int, path: Path) -> Iterator[Floats]:
    """The rows of X, a few at a time. Most of a set is padding, so all of it may not fit."""
    array = np.lib.format
    newer = array.read_magic(file) > (1, 0)
    read_header = array.read_array_header_2_0 if newer else array.read_array_header_1_0
    shape, by_column, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("X holds Python objects")
    flat = len(shape) == 2 or (len(shape) == 3 and 1 in shape[1:])
    if not flat or shape[0] != labels or dtype.kind not in "fi" or 0 in shape[1:]:
        raise InputError(
            f"{path}: X must be traces × length of signed numbers, with a label in y for each;"
            f" X is {shape} and y has {labels}"
        )
    row_bytes = max(shape[1:]) * dtype.itemsize
    step = max(labels if by_column else BLOCK_BYTES // row_bytes, 1)
    for first in range(0, labels, step):
        count = min(step, labels - first)
        values = np.frombuffer(file.read(count * row_bytes), dtype)
        yield values.reshape((count, max(shape[1:])), order="F" if by_column else "C")


def _holds_sizes(block: Floats) -> bool:
    """Some sets have direction times size in X. Times would not be whole, or would not fall."""
    magnitudes = np.abs(block[np.isfinite(block).all(axis=1)].astype(np.float64))
    falls = (np.diff(magnitudes) < 0) & (magnitudes[:, 1:] > 0)
    return bool(falls.any() and (magnitudes % 1 == 0).all() and magnitudes.max() < 1 << 30)


def _trace(row: Floats, name: str, sizes: bool) -> Trace:
    values = row[row != 0].astype(np.float64)
    if not len(values):
        raise EmptyTrace(f"{name}: holds no packets")
    if not np.isfinite(values).all():
        raise InputError(f"{name}: not finite; remove it")
    if sizes:
        return Trace.of(np.zeros(len(values)), values.astype(np.int32))
    return Trace.of(np.abs(values), np.sign(values))


def _labels(y: NDArray[Any], names: list[str] | None, path: Path) -> list[list[str]]:
    if y.ndim == 2 and min(y.shape) > 1:
        if len(bad := np.flatnonzero(~np.isin(y, (0, 1)).all(axis=1))):
            raise InputError(f"{path}: y[{bad[0]}] must have a 0 or a 1 for each label")
        return [list(map(str, np.flatnonzero(row))) for row in y]
    labels = []
    for number, label in enumerate(y.ravel().tolist()):
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if names is not None and label not in range(len(names)):
            raise InputError(f"{path}: y[{number}] is {label}, which has no entry in `names`")
        labels.append([str(label if names is None else names[label])])
    return labels


def rows(path: Path) -> Iterator[tuple[list[str], str, Callable[[], Trace]]]:
    """For each row, its labels, its name in messages, and a function that gives its trace."""
    try:
        with zipfile.ZipFile(path) as members, np.load(path, allow_pickle=False) as archive:
            if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                raise InputError(f"{path}: over {MAX_BYTES >> 30} GiB unpacked; split the set")
            names = archive["names"].tolist() if "names" in archive else None
            labels = _labels(archive["y"], names, path)
            numbers, sizes = iter(progress(range(len(labels)), "Reading", "trace")), None
            for block in _blocks(members.open("X.npy"), len(labels), path):
                sizes = _holds_sizes(block) if sizes is None else sizes
                for row, number in zip(block, numbers, strict=False):
                    name = f"{path}, row {number} of X"
                    yield labels[number], name, partial(_trace, row, name, sizes)
    except KeyError:
        raise InputError(f"{path}: a WFlib file needs the arrays X and y") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: not a readable .npz of plain arrays ({error})") from error


def read(path: Path) -> Iterator[tuple[str, Trace]]:
    return ((TAB_SEPARATOR.join(labels), trace()) for labels, _, trace in rows(path))


def write(dataset: Dataset, path: Path) -> None:
    """Also stores `names`, which WFlib ignores. Rows are streamed, as padding can be huge."""
    length = max(len(trace) for trace in dataset.traces)
    header = {"descr": "<f8", "fortran_order": False, "shape": (len(dataset), length)}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("X.npy", "w", force_zip64=True) as out:
            np.lib.format.write_array_header_1_0(out, header)
            for trace in dataset.traces:
                row = np.zeros(length, "<f8")
                row[: len(trace)] = np.sign(trace.sizes) * (trace.times + ORIGIN)
                out.write(row.tobytes())
        for key, array in ("y", dataset.labels), ("names", np.array(dataset.names)):
            with archive.open(f"{key}.npy", "w") as out:
                np.save(out, array)
