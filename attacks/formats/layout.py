"""What a trace's path says: its label, and whether it is for training or for testing."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pacer.base.errors import InputError

from ..trace import UNMONITORED

SUFFIXES = re.compile(r"(\.(pcap|pcapng|cap|cell|txt|tsv|csv|log|trace))?(\.gz)?$", re.IGNORECASE)
LAYOUT = "expected a folder for each label, or files named <label>-<number>"
NAME = "name"  # for --label-from; any other value is a level of folders
_PART = re.compile(
    r"(?:train|(test|eval|evaluation|holdout)|val|valid|validation|dev)(?:ing)?"
    r"(?:[-_ ]?(?:set|data|traces))?",
    re.IGNORECASE,
)

Parts = tuple[str, ...]


class Place(NamedTuple):
    label: str
    held_out: bool | None  # None where the layout has no split
    other_labels: dict[str, str]  # what each other value of --label-from would give


def held_out(name: str) -> bool | None:
    """Whether a name such as `train` or `test` is for testing. None if it is no such name."""
    match = _PART.fullmatch(name)
    return bool(match[1]) if match else None


def _stem(parts: Parts) -> str:
    return SUFFIXES.sub("", parts[-1])


def _wang_label(parts: Parts) -> str:
    return _stem(parts).rpartition("-")[0] or UNMONITORED


def _label(parts: Parts, level: str) -> str:
    if level != NAME:
        return parts[int(level) - 1] if int(level) < len(parts) else UNMONITORED
    numbered = re.fullmatch(r"(.+)[-_. ]\d+", _stem(parts))
    return numbered[1] if numbered else _wang_label(parts)


def _unwrapped(files: Sequence[Parts]) -> tuple[Parts, list[Parts]]:
    """Archives wrap their content in folders that all files share. Those, and the rest."""
    depth = 0
    while len({file[depth] for file in files}) == 1 and len(files[0]) > depth + 1:
        depth += 1
    return files[0][:depth], [file[depth:] for file in files]


def _is_split(files: Sequence[Parts]) -> bool:
    """Folders such as train/ and test/ that have labels in common are no labels themselves."""
    found: dict[str, set[str]] = {}
    for file in files:
        if len(file) < 2 or held_out(file[0]) is None:
            return False
        found.setdefault(file[0], set()).add(file[1] if len(file) > 2 else _wang_label(file))
    return len(set.intersection(*found.values())) > 1


def places(
    paths: Sequence[PurePosixPath], source: Path, label_from: str | None = None
) -> list[Place]:
    """A file's label is its top folder, or else its name up to the last hyphen."""
    if not paths:
        raise InputError(f"{source}: holds no traces; {LAYOUT}")
    wrapper, files = _unwrapped([path.parts for path in paths])
    split = _is_split(files)
    tested = [held_out(file[0]) if split else None for file in files]
    if len(set(tested)) < 2:
        tested = [None] * len(files)
    if label_from:
        if label_from != NAME and int(label_from) >= max(map(len, files)):
            raise InputError(f"{source}: has no folders at level {label_from}; check --label-from")
        return [Place(_label(f, label_from), t, {}) for f, t in zip(files, tested, strict=True)]

    top = 1 + split
    in_folders = [len(file) > top for file in files]
    if any(in_folders) and not all(in_folders):
        stray = source / paths[in_folders.index(False)]
        raise InputError(f"{stray}: lies outside the folders of the labels; move it")
    labels = [file[top - 1] if len(file) > top else _wang_label(file) for file in files]
    if wrapper and not any(in_folders) and set(labels) == {UNMONITORED}:
        labels = [wrapper[-1]] * len(files)
    levels = [*map(str, range(top + 1, max(map(len, files)))), NAME] if all(in_folders) else []
    return [
        Place(label, test, {level: _label(file, level) for level in levels})
        for file, label, test in zip(files, labels, tested, strict=True)
    ]
