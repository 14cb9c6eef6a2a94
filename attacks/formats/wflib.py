"""WFlib's .npz: `X` holds direction times seconds, padded with zeros, and `y` the labels."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pacer.base.errors import InputError

from ..trace import Dataset, Trace

# A packet at time zero would read as padding.
ORIGIN = 1e-6
MAX_BYTES = 16 << 30


def read(path: Path) -> Iterator[tuple[str, Trace]]:
    try:
        with zipfile.ZipFile(path) as members:
            if sum(member.file_size for member in members.infolist()) > MAX_BYTES:
                raise InputError(f"{path}: over {MAX_BYTES >> 30} GiB unpacked; split the set")
        with np.load(path, allow_pickle=False) as archive:
            rows, labels = archive["X"], archive["y"].ravel()
            names = archive["names"].tolist() if "names" in archive else None
    except KeyError:
        raise InputError(f"{path}: a WFlib file needs the arrays X and y") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: not a readable .npz of plain arrays ({error})") from error
    if rows.ndim == 3 and 1 in rows.shape[1:]:
        rows = rows.reshape(len(rows), -1)
    if rows.ndim != 2 or len(rows) != len(labels) or rows.dtype.kind not in "fi":
        raise InputError(
            f"{path}: X must be traces × length of signed numbers, with a label in y for each;"
            f" X is {rows.shape} and y is {labels.shape}"
        )
    for number, (row, label) in enumerate(zip(rows, labels.tolist(), strict=True)):
        values = row[row != 0].astype(np.float64)
        if not len(values) or not np.isfinite(values).all():
            raise InputError(f"{path}: row {number} of X is empty or not finite; remove it")
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if names is not None and label not in range(len(names)):
            raise InputError(f"{path}: y[{number}] is {label}, which has no entry in `names`")
        name = str(label if names is None else names[label])
        yield name, Trace.of(np.abs(values), np.sign(values))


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
