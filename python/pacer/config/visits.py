"""Classes of whole page loads: reads, checks and writes visits.toml. Times are in nanoseconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .. import abi
from ..base import tomlfile
from ..base.tomlfile import Table
from ..base.units import MS, US, format_time, time_within, whole
from .schedule import MAX_CLASS_ID, MAX_SPACING_NS, MAX_TIME_NS, max_cells, parse_cell

FORMAT = 1
MAX_ROUNDS = 256


class Round(NamedTuple):
    """The server sends `down` cells. The client has them all, waits, and sends `up`."""

    down: int
    wait_ns: int
    up: int


Rounds = tuple[Round, ...]
# A TLS handshake, and then ever more time for the request that names a class.
OPENING = (Round(6, 20 * MS, 2), *(Round(3, (30 << n) * MS, 2) for n in range(5)))


@dataclass(frozen=True)
class Visits:
    classes: Mapping[int, Rounds] = field(default_factory=lambda: {0: OPENING})
    grid_ns: int = 5 * MS
    request_cells: int = 4
    decide_ns: int = 10 * MS
    delay_ns: int = 11 * MS
    spacing_ns: int = 200 * US
    # Of the rounds that are added to a class.
    cells: int = 32
    wait_ns: int = 30 * MS
    max_part: int = 1024
    cell: int = abi.CELL_STOCK

    def most_cells(self) -> int:
        """That memory is needed for, either way."""
        classes = (length(rounds) for rounds in self.classes.values())
        return max(self.max_part, self.cells, self.request_cells, *map(max, classes))


def length(rounds: Rounds) -> tuple[int, int]:
    """In cells, down and up."""
    return sum(each.down for each in rounds), sum(each.up for each in rounds)


def limits(cell: int) -> tuple[int, int]:
    """The most cells of a class, down and up."""
    return max_cells(cell), min(max_cells(cell), abi.VISIT_UP_MAX)


_TIMES = {
    "grid": time_within(US, MAX_TIME_NS),
    "decide": time_within(0, MAX_TIME_NS),
    "delay": time_within(US, MAX_TIME_NS),
    "spacing": time_within(1, MAX_SPACING_NS),
    "wait": time_within(0, MAX_TIME_NS),
}
_COUNTS = ("request_cells", "cells", "max_part")


def load(path: Path) -> Visits:
    return _read(tomlfile.read_toml(path))


def loads(text: str, path: Path = Path("visits.toml")) -> Visits:
    """`path` is for messages."""
    return _read(tomlfile.parse_toml(text, path))


def _read(top: Table) -> Visits:
    top.check_format(FORMAT)
    if "visits" not in top:
        raise top.error(None, "has no [visits]; give a schedule of exchanges to --schedules")
    top.allow(("format", "cell", "visits", "class"))
    table, stock = top.table("visits"), Visits()
    table.allow((*_TIMES, *_COUNTS))
    cell = top.get("cell", parse_cell) or stock.cell
    settings = {key: table.integer(key, getattr(stock, key), 1, limits(cell)[1]) for key in _COUNTS}
    for key, parse in _TIMES.items():
        if (value := table.get(key, parse)) is not None:
            settings[f"{key}_ns"] = value
    classes: dict[int, Rounds] = {}
    for name, each in top.tables("class"):
        if not (name.isdecimal() and len(name) < 20 and int(name) <= MAX_CLASS_ID):
            raise each.error(None, f"needs a number from 0 to {MAX_CLASS_ID}")
        if int(name) in classes:
            raise each.error(None, "is set twice; remove one of the two")
        classes[int(name)] = _rounds(each, cell)
    visits = replace(stock, classes={0: OPENING} | classes, cell=cell, **settings)
    if visits.delay_ns // US <= visits.decide_ns // US:
        raise table.error(
            "delay",
            f"is {format_time(visits.delay_ns)}, which leaves no room after decide "
            f"({format_time(visits.decide_ns)}); raise delay or lower decide",
        )
    return visits


def _rounds(table: Table, cell: int) -> Rounds:
    table.allow(("down", "wait", "up"))
    down, up = (table.each(key, whole(1, max_cells(cell))) for key in ("down", "up"))
    waits = table.each("wait", _TIMES["wait"])
    if not 1 <= len(down) == len(waits) == len(up) <= MAX_ROUNDS:
        raise table.error(
            None,
            f"has {len(down)} of down, {len(waits)} of wait and {len(up)} of up; give each a list "
            f"with one entry for every round, of 1 to {MAX_ROUNDS}",
        )
    if any(wait % MS for wait in waits):
        raise table.error("wait", "is finer than a millisecond; round it up")
    for key, cells, most in zip(("down", "up"), (down, up), limits(cell), strict=True):
        if sum(cells) > most:
            raise table.error(key, f"adds up to {sum(cells):,} cells; lower that to {most:,}")
    return tuple(map(Round, down, waits, up))


def dumps(visits: Visits, notes: Mapping[int, str] | None = None) -> str:
    """The text of a visits.toml. `notes` head their classes."""
    import tomlkit

    settings = {key: format_time(getattr(visits, f"{key}_ns")) for key in _TIMES}
    settings |= {key: getattr(visits, key) for key in _COUNTS}
    text = tomlkit.dumps({"format": FORMAT, "cell": visits.cell, "visits": settings})
    for number, rounds in sorted(visits.classes.items()):
        down, waits, up = map(list, zip(*rounds, strict=True))
        text += f"\n# {notes[number]}" if notes and number in notes else ""
        text += f"\n[class.{number}]\n"
        text += tomlkit.dumps({"down": down, "wait": list(map(format_time, waits)), "up": up})
    return text
