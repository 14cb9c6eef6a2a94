"""Sets of labelled traces on disk. The format of each file is told from its content."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from pacer.base.errors import InputError

from ..omissions import EmptyTrace, LeftOut, printable
from ..progress import progress
from ..trace import UNMONITORED, Dataset, Origin
from . import capture, text, wflib
from .capture import CaptureOptions, End
from .layout import LAYOUT, SUFFIXES
from .sources import IGNORED, MAX_FILE, Source, read_trace
from .spool import Spool

__all__ = [
    "FORMATS",
    "IGNORED",
    "LAYOUT",
    "MAX_FILE",
    "SUFFIXES",
    "CaptureOptions",
    "End",
    "file_name",
    "load",
    "new_folder",
    "read_trace",
    "save",
]

FORMATS = ("pcap", "wang", "wflib", "maybenot")


def load(
    path: Path,
    options: CaptureOptions | None = None,
    unmonitored: str | None = None,
    *,
    test: Path | None = None,
    label_from: str | None = None,
    limit: int | None = None,
    skip_bad: bool = False,
) -> Dataset:
    """Read a folder, a tar archive of one, a WFlib file, or a single trace.

    With `test`, classifiers train on all of `path` and are tested on that second set. `limit`
    keeps the first so many traces of each label, on each side of a split.
    """
    left_out, spool, multi_tab = LeftOut(), Spool(), False
    source = Source(options or CaptureOptions(), label_from, left_out)
    found: list[tuple[tuple[int, int], str, Origin]] = []
    seen: Counter[tuple[str, bool | None]] = Counter()
    for side, each in enumerate([path, test] if test else [path]):
        before, faults = len(found), []
        try:
            for entry in source.entries(each):
                name, held_out, other_labels = entry.place
                label = UNMONITORED if name == unmonitored else printable(name)
                held_out = bool(side) if test else held_out
                keys = [(tab, held_out) for tab in entry.tabs or [label]]
                if limit and all(seen[key] >= limit for key in keys):
                    left_out.add("traces past --limit", entry.file)
                    continue
                try:
                    spool.add(entry.read())
                except InputError as error:
                    empty = isinstance(error, EmptyTrace)
                    if not (empty or skip_bad):
                        raise InputError(f"{error} (--skip-bad leaves such traces out)") from None
                    left_out.add("empty traces" if empty else "damaged traces", error)
                    left_out.traces[label] += 1
                    faults.append(str(error))
                    continue
                seen.update(keys)
                multi_tab |= bool(entry.tabs)
                origin = Origin(entry.file, held_out, other_labels)
                found.append(((side, entry.order), label, origin))
        except OSError as error:
            raise InputError(f"{error.filename or each}: {error.strerror or error}") from error
        if len(found) == before:
            raise InputError(faults[0] if faults else f"{each}: holds no traces")
    dataset = Dataset.of(zip((label for _, label, _ in found), spool.traces, strict=True))
    if unmonitored is not None and dataset.unmonitored is None:
        raise InputError(f"{path}: has no label {unmonitored!r}; check --unmonitored")
    dataset = replace(
        dataset, origins=[origin for *_, origin in found], left_out=left_out, multi_tab=multi_tab
    )
    return dataset.select(sorted(range(len(found)), key=lambda index: found[index][0]))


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
        if (held_out := dataset.held_out) is not None and len(set(held_out)) > 1:
            for part, chosen in ("train", ~held_out), ("test", held_out):
                save(dataset.select(chosen.nonzero()[0]), path / part, form)
            return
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
