"""Schedules: reads, checks and writes site.toml. Times are in nanoseconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources
from pathlib import Path

from .. import abi
from ..base import textfile, tomlfile
from ..base.tomlfile import Table
from ..base.units import MS, SECOND, US, format_time, time_within

FORMAT = 1
MAX_CLASSES = abi.CLASSES_MAX
MAX_TABLES = 2 * MAX_CLASSES + 64  # [class.7] counts twice
MAX_CLASS_ID = 2**32 - 1
MAX_TIME_NS = abi.TIME_US_MAX * US
MAX_SPACING_NS = 4 * SECOND
STOCK = ("lan", "wan", "video")
OVERFLOWS = ("continue", "reset")
# Headers and TLS session tickets take up to 2 KiB. TLS records and chunks add up to 1%.
HEADER_BYTES = 2048
FRAMING_PERCENT = 1


def payload_bytes(cell: int = abi.CELL_STOCK) -> int:
    """The stream bytes that a full cell carries."""
    return cell - abi.CELL_OVERHEAD


def cells_for(stream_bytes: int, cell: int = abi.CELL_STOCK) -> int:
    """The fewest cells that carry so many bytes, and at least one."""
    return max(1, -(-stream_bytes // payload_bytes(cell)))


def cells_for_body(size: int, cell: int) -> int:
    return cells_for(-(-size * (100 + FRAMING_PERCENT) // 100) + HEADER_BYTES, cell)


def max_cells(cell: int = abi.CELL_STOCK) -> int:
    """The most cells in one part."""
    return abi.PART_BYTES_MAX // cell


def parse_cell(text: str) -> int:
    low, high = abi.CELL_MIN, abi.CELL_MAX
    if not (text.strip().isdecimal() and low <= int(text) <= high and int(text) % 4 == 0):
        raise ValueError(f"{text!r} is not a cell size; write a multiple of 4, {low} to {high}")
    return int(text)


@dataclass(frozen=True)
class Timing:
    """An exchange for which no indicator comes: [default], or [first]."""

    request_cells: int = 4
    decide_ns: int = 10 * MS
    delay_ns: int = 12 * MS
    cells: int = 4
    spacing_ns: int = 200 * US


@dataclass(frozen=True)
class Class:
    """The reply part that an indicator chooses."""

    delay_ns: int
    cells: int
    spacing_ns: int


@dataclass(frozen=True)
class Load:
    """The most that the server is given. Other requests wait for their anchor."""

    running: int  # exchanges between their anchor and their delay
    interval_ns: int = 0  # from one anchor to the next

    def __str__(self) -> str:
        pace = f", {SECOND / self.interval_ns:,.1f} a second" if self.interval_ns else ""
        return f"{self.running:,} at once{pace}"


@dataclass(frozen=True)
class Backend:
    """The rounds that each exchange sets off on the tunnels to anchored backends."""

    rounds: int = 1
    after_ns: int = MS  # to the first, from the anchor or, by class, from `decide`
    every_ns: int = 10 * MS
    request_cells: int = 2
    delay_ns: int = 4 * MS  # that a backend has for its reply
    cells: int = 2
    by_class: bool = False  # a reply has the cells of the client's class too


@dataclass(frozen=True)
class Schedule:
    grid_ns: int = 10 * MS
    default: Timing = Timing()
    first: Timing | None = None  # None: as default
    classes: Mapping[int, Class] = field(default_factory=dict)
    max_part: int = 1024
    overflow: str = "continue"
    cell: int = abi.CELL_STOCK  # the size that the counts of cells assume
    load: Load | None = None  # None: any
    backend: Backend | None = None

    @property
    def opening(self) -> Timing:
        """The timing of a flow's first exchange."""
        return self.first or self.default

    def reply(self, class_id: int) -> Class:
        """The reply part after this indicator. An unknown class gets the default one."""
        usual = Class(self.default.delay_ns, self.default.cells, self.default.spacing_ns)
        return self.classes.get(class_id, usual)

    def size_limits(self) -> list[int]:
        """The largest body of each size class, rising."""
        return sorted(size for n in self.classes if (size := size_of(n)) is not None)

    def hasty_classes(self) -> list[int]:
        """Those whose reply would be due before a first exchange's class is known."""
        return [n for n, reply in self.classes.items() if reply.delay_ns <= self.opening.decide_ns]

    def capacity(self, class_id: int) -> int:
        """The stream bytes that the class's reply part carries."""
        return self.reply(class_id).cells * payload_bytes(self.cell)


def size_of(class_id: int) -> int | None:
    """The largest body of a size class, or None for any other."""
    size = class_id - abi.SIZE_CLASS
    return size if 0 <= size <= abi.SIZE_MAX else None


def load(path: Path) -> Schedule:
    """Where no file has the name, it may be that of a stock schedule, such as wan."""
    if path.name in STOCK and not path.exists():
        path = Path(str(resources.files("pacer") / "schedules" / f"{path.name}.toml"))
    return _read(tomlfile.read_toml(path, MAX_TABLES))


def loads(text: str, path: Path = Path("site.toml")) -> Schedule:
    """`path` is for messages."""
    return _read(tomlfile.parse_toml(text, path, MAX_TABLES))


_REPLY_KEYS = ("delay", "cells", "spacing")
_TIMING_KEYS = ("request_cells", "decide", *_REPLY_KEYS)
_SITE_KEYS = ("cell", "max_part", "overflow")


def _read(top: Table) -> Schedule:
    top.check_format(FORMAT)
    if "visits" in top:
        raise top.error("visits", "is for whole page loads; give this file to --visits")
    top.allow(("format", *_SITE_KEYS, "default", "first", "class", "size", "load", "backend"))
    if not any(key in top for key in ("format", "default", "first", "class")):
        raise top.error(None, "holds no schedule; for the stock one, write format = 1")
    usual = top.table("default")
    usual.allow(("grid", *_TIMING_KEYS, *_SITE_KEYS))

    def home(key: str) -> Table:
        if key in top and key in usual:
            raise usual.error(key, "is also set at the top; remove one of the two")
        return usual if key in usual else top

    stock = Schedule()
    cell = home("cell").get("cell", parse_cell) or stock.cell
    default = _timing(usual, stock.default, cell)
    first = None
    if "first" in top:
        top.table("first").allow(_TIMING_KEYS)
        first = _timing(top.table("first"), default, cell)
    return Schedule(
        grid_ns=_time(usual, "grid", stock.grid_ns, US, MAX_TIME_NS),
        default=default,
        first=first,
        classes=_classes(top, default, cell),
        max_part=home("max_part").integer("max_part", stock.max_part, 1, max_cells(cell)),
        overflow=home("overflow").choice("overflow", stock.overflow, OVERFLOWS),
        cell=cell,
        load=_load(top.table("load")) if "load" in top else None,
        backend=_backend(top.table("backend"), cell) if "backend" in top else None,
    )


def _load(table: Table) -> Load:
    table.allow(("running", "interval"))
    if "running" not in table and "interval" not in table:
        raise table.error(None, "is empty; set running or interval, or remove it")
    running = table.integer("running", abi.FLOWS_MAX, 1, abi.FLOWS_MAX)
    return Load(running, _time(table, "interval", 0, 0, MAX_SPACING_NS))


_BACKEND_TIMES = ("after", "every", "delay")


def _backend(table: Table, cell: int) -> Backend:
    table.allow(("rounds", *_BACKEND_TIMES, "request_cells", "cells", "by_class"))
    stock = Backend()
    after, every, delay = (
        _time(table, key, getattr(stock, f"{key}_ns"), 0, MAX_TIME_NS) for key in _BACKEND_TIMES
    )
    rounds = table.integer("rounds", stock.rounds, 1, abi.ROUNDS_MAX)
    if rounds > 1 and every <= delay:
        raise table.error(
            "every",
            f"is {format_time(every)}, which leaves no room after delay ({format_time(delay)}); "
            "raise every or lower delay",
        )
    asked = table.integer("request_cells", stock.request_cells, 1, max_cells(cell))
    cells = table.integer("cells", stock.cells, 0, max_cells(cell))
    return Backend(rounds, after, every, asked, delay, cells, table.flag("by_class"))


def _time(table: Table, key: str, stock: int, low: int, high: int) -> int:
    value = table.get(key, time_within(low, high))
    return stock if value is None else value


def _reply(table: Table, base: Timing, decide_ns: int, cell: int) -> Class:
    delay_ns = _time(table, "delay", base.delay_ns, 0, MAX_TIME_NS)
    if delay_ns // US <= decide_ns // US:
        raise table.error(
            "delay",
            f"is {format_time(delay_ns)}, which leaves no room after decide "
            f"({format_time(decide_ns)}); raise delay or lower decide",
        )
    cells = table.integer("cells", base.cells, 1, max_cells(cell))
    return Class(delay_ns, cells, _time(table, "spacing", base.spacing_ns, 1, MAX_SPACING_NS))


def _timing(table: Table, base: Timing, cell: int) -> Timing:
    request_cells = table.integer("request_cells", base.request_cells, 1, max_cells(cell))
    decide_ns = _time(table, "decide", base.decide_ns, 0, MAX_TIME_NS)
    reply = _reply(table, base, decide_ns, cell)
    return Timing(request_cells, decide_ns, reply.delay_ns, reply.cells, reply.spacing_ns)


def _classes(top: Table, default: Timing, cell: int) -> dict[int, Class]:
    classes: dict[int, Class] = {}
    for name, table in top.tables("class"):
        if not (name.isdecimal() and len(name) < 20 and 1 <= int(name) <= MAX_CLASS_ID):
            raise table.error(None, f"needs a number from 1 to {MAX_CLASS_ID}; 0 is [default]")
        if int(name) in classes:
            raise table.error(None, "is set twice; remove one of the two")
        if len(classes) == MAX_CLASSES:
            raise table.error(None, f"is past the limit of {MAX_CLASSES:,} classes; merge some")
        table.allow(_REPLY_KEYS)
        classes[int(name)] = _reply(table, default, default.decide_ns, cell)
    for name, table in top.tables("size"):
        if not (name.isdecimal() and len(name) < 20 and int(name) <= abi.SIZE_MAX):
            raise table.error(None, f"needs a number of bytes, {abi.SIZE_MAX} at the most")
        if abi.size_class(int(name)) in classes:
            raise table.error(None, "is set twice; remove one of the two")
        table.allow(_REPLY_KEYS)
        roomy = replace(default, cells=min(cells_for_body(int(name), cell), max_cells(cell)))
        classes[abi.size_class(int(name))] = _reply(table, roomy, default.decide_ns, cell)
    return classes


def _values(part: Timing | Class) -> dict[str, int | str]:
    values: dict[str, int | str] = {}
    if isinstance(part, Timing):
        values = {"request_cells": part.request_cells, "decide": format_time(part.decide_ns)}
    reply = format_time(part.delay_ns), part.cells, format_time(part.spacing_ns)
    return values | dict(zip(_REPLY_KEYS, reply, strict=True))


def dumps(schedule: Schedule, comment: str = "", notes: Mapping[int, str] | None = None) -> str:
    """The text of a site.toml. `comment` heads it, and `notes` head their classes."""
    import tomlkit

    default = _values(schedule.default)

    def remark(text: str) -> list[str]:
        lines = text.splitlines()
        return ["# " + "".join(c if c.isprintable() else "?" for c in line) for line in lines]

    # A tomlkit document of many classes would take minutes, so it writes only their settings.
    @cache
    def changes(part: Timing | Class) -> list[str]:
        # What is left out follows later edits of [default].
        kept = {k: v for k, v in _values(part).items() if k == "cells" or v != default[k]}
        return tomlkit.dumps(kept).splitlines()

    top = {"format": FORMAT} | {key: getattr(schedule, key) for key in _SITE_KEYS}
    usual = {"grid": format_time(schedule.grid_ns)} | default
    lines = [*remark(comment), *tomlkit.dumps(top | {"default": usual}).splitlines()]
    if load := schedule.load:
        limits = {"running": load.running, "interval": format_time(load.interval_ns)}
        lines += ["", "[load]", *tomlkit.dumps(limits).splitlines()]
    if backend := schedule.backend:
        plan = {key: format_time(getattr(backend, f"{key}_ns")) for key in _BACKEND_TIMES}
        plan |= {key: value for key, value in vars(backend).items() if not key.endswith("_ns")}
        lines += ["", "[backend]", *tomlkit.dumps(plan).splitlines()]
    if schedule.first:
        lines += ["", "[first]", *changes(schedule.first)]
    for class_id, reply in sorted(schedule.classes.items()):
        note = remark(notes.get(class_id, "")) if notes else []
        name = f"class.{class_id}" if (size := size_of(class_id)) is None else f"size.{size}"
        lines += ["", *note, f"[{name}]", *changes(reply)]
    return "\n".join(lines) + "\n"


def dump(
    schedule: Schedule, path: Path, comment: str = "", notes: Mapping[int, str] | None = None
) -> None:
    """Write a site.toml, unless load() would refuse it."""
    text = dumps(schedule, comment, notes)
    loads(text, path)
    textfile.write_text(path, text)
