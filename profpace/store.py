"""The output folder of `pacer cluster`: writes a plan there, and reads it back."""

import csv
import filecmp
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Literal, TextIO

import numpy as np

from pacer.base.errors import InputError

from . import anonymity
from .corpus import Names, Serving
from .plan import FIRST_CLASS, Placed, Plan
from .source import LOADS, Settings

FORMAT = 2  # Format 1 is the same, from before kinds were told apart.
STATE, CLASSES, SEGMENTS = "cluster.json", "classes.csv", "segments.csv"
MAP, SITE, REPORT = "classes.map", "site.toml", "report.html"
GROUPS, VISITS = "groups.csv", "visits.toml"
# What a running site depends on, or a user may have edited.
GUARDED = (CLASSES, SEGMENTS, MAP, SITE, VISITS, "nginx.conf", "apache.conf")
SEGMENT_COLUMNS = ["video", "cluster", "rendition", "segment", "bytes", "class", "name"]

# gpace/web/classmap.h has the map's format.
_MAP_SPECIAL = re.compile(r"[%\x00-\x1f\x7f]")


def _open(path: Path, mode: Literal["r", "w"]) -> TextIO:
    # A file name need not be UTF-8, and must come back byte for byte.
    encoding = "utf-8" if mode == "w" else "utf-8-sig"
    return open(path, mode, encoding=encoding, errors="surrogateescape", newline="")


class Draft:
    """Files that appear in a folder together, once all of them are complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.drafts: dict[Path, Path] = {}

    def open(self, name: str) -> TextIO:
        self.drafts[self.folder / name] = self.folder / f".{name}.{os.getpid()}"
        return _open(self.drafts[self.folder / name], "w")

    def write(self, name: str, text: str) -> None:
        with self.open(name) as file:
            file.write(text)

    def check_nothing_is_lost(self) -> None:
        for final, path in self.drafts.items():
            if final.name in GUARDED and final.exists() and not filecmp.cmp(final, path, False):
                raise InputError(
                    f"{final} exists, and would change. Give --update, which keeps classmates"
                    " together, or name a new folder. --replace starts afresh, but if the old"
                    " classes were in use, an observer can intersect them with the new"
                )


@contextmanager
def drafting(folder: Path, overwrite: bool = True) -> Iterator[Draft]:
    draft = Draft(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if not overwrite:
                draft.check_nothing_is_lost()
            for final, path in draft.drafts.items():
                path.replace(final)
        finally:
            for path in draft.drafts.values():
                path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: can't write there: {error.strerror}") from None


def write_plan(draft: Draft, plan: Plan, settings: Settings) -> None:
    _write_classes(draft, plan)
    # Under visits, what a page is made of must name no class.
    unknown = 0 if settings.kind == LOADS else plan.largest() + FIRST_CLASS
    _write_map(draft, plan, settings.prefix, unknown)
    path = re.sub(r'["\\]', r"\\\g<0>", str(draft.folder.absolute() / MAP))
    draft.write("nginx.conf", f'# Include this in a server block.\npacer_map "{path}";\n')
    draft.write("apache.conf", f'# Include this in a virtual host.\nPacerMap "{path}"\n')
    if plan.segments:
        with draft.open(SEGMENTS) as file:
            rows = (row._replace(label=row.label + FIRST_CLASS) for row in plan.segments)
            csv.writer(file).writerows([SEGMENT_COLUMNS, *rows])
    state = {"format": FORMAT, "settings": asdict(settings), "limits": plan.limits.tolist()}
    draft.write(STATE, json.dumps(state, indent=1) + "\n")


def write_crowds(draft: Draft, crowds: list[anonymity.Crowd]) -> None:
    with draft.open(GROUPS) as file:
        csv.writer(file).writerows([anonymity.COLUMNS, *crowds])


def _write_classes(draft: Draft, plan: Plan) -> None:
    with draft.open(CLASSES) as file:
        file.write("name,class\n")
        for names, classes in plan.names.beside(plan.labels + FIRST_CLASS):
            joined = "".join(names)
            if any(special in joined for special in ',"\r\n'):
                names = [_quote(name) for name in names]
            file.write("".join([f"{name},{n}\n" for name, n in zip(names, classes, strict=True)]))


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if re.search('[,"\r\n]', name) else name


def _write_map(draft: Draft, plan: Plan, prefix: str, unknown: int) -> None:
    def escape(text: str) -> str:
        return _MAP_SPECIAL.sub(lambda match: f"%{ord(match[0]):02X}", text)

    start = escape(f"/{prefix.strip('/')}/".replace("//", "/"))
    with draft.open(MAP) as file:
        file.write(f"pacer-map 1 unknown {unknown}\n")
        for names, classes in plan.names.beside(plan.labels + FIRST_CLASS):
            joined = "".join(names)
            if "%" in joined or not joined.isprintable():
                names = [escape(name) for name in names]
            if "./" in joined:
                names = [name.removeprefix("./") for name in names]
            pairs = zip(names, classes, strict=True)
            file.write("".join([f"{n} {start}{name.lstrip('/')}\n" for name, n in pairs]))


def _rows(path: Path, columns: list[str]) -> Iterator[list[str]]:
    with _open(path, "r") as file:
        rows = filter(None, csv.reader(file))
        if next(rows, None) != columns:
            raise ValueError(f"expected the header {','.join(columns)}")
        yield from rows


def read_plan(folder: Path) -> tuple[Plan, Settings]:
    path = folder / STATE
    try:
        state = json.loads(path.read_bytes())
        if state["format"] not in (1, FORMAT):
            raise InputError(f"{path}: format {state['format']} needs a later version of Pacer")
        saved = {"mix_kinds": True} | state["settings"]
        settings = Settings(**saved | {"serving": Serving(**saved["serving"])})
        limits = np.array(state["limits"], np.int64)
        label_of = {str(label + FIRST_CLASS): label for label in range(len(limits))}

        path = folder / CLASSES
        labels = {name: label_of[number] for name, number in _rows(path, ["name", "class"])}
        if not labels:
            raise ValueError("it lists nothing")
        segments = []
        if settings.kind == "videos":
            path = folder / SEGMENTS
            segments = [
                Placed(video, int(cluster), rendition, int(number), int(size), labels[name], name)
                for video, cluster, rendition, number, size, _, name in _rows(path, SEGMENT_COLUMNS)
            ]
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; name the output folder of an earlier `pacer cluster`"
        ) from None
    except (ValueError, LookupError, TypeError, csv.Error) as error:
        raise InputError(
            f"{path}: not as `pacer cluster` wrote it ({error}); restore the file"
        ) from None
    plan = Plan(Names(list(labels)), np.array(list(labels.values()), np.int64), limits, segments)
    return plan, settings
