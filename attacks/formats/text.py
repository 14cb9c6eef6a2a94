"""Traces as text, a packet a line.

Wang style is `seconds<TAB>signed size`. Maybenot's is `nanoseconds,s|r[,size]`.
"""

import io
import math
import re

import numpy as np

from pacer.base.errors import InputError
from pacer.base.textfile import decode

from ..omissions import EmptyTrace, LeftOut
from ..trace import Floats, Trace

EXPECTED = "`seconds<TAB>signed size` (Wang style) or `nanoseconds,s|r[,size]` (Maybenot)"
# Maybenot's simulator adds n for a normal packet and p for padding.
WAYS = {way + kind: sign for way, sign in (("s", 1), ("r", -1)) for kind in ("n", "p", "")}
MAX_SIZE = 1 << 30
MAX_SECONDS = 1e10
MAX_TITLE_LINES = 3
# What a spreadsheet puts in a cell that it can't compute. It would pass for a comment.
FAILED_CELL = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)", re.IGNORECASE)


def _clean(text: str) -> Floats | None:
    """Rows of seconds and signed size if the file is as programs write it, at C speed."""
    maybenot = re.match(r"\d+,[sr]", text) is not None
    if FAILED_CELL.search(text) or not (maybenot or re.match(r"[\d.e+-]+[ \t]", text)):
        return None
    if maybenot:
        text = text.replace(",s", ",1").replace(",r", ",-1")
    try:
        rows = np.loadtxt(io.StringIO(text), delimiter="," if maybenot else None, ndmin=2)
    except ValueError:
        return None
    if maybenot:
        if rows.shape[1] > 3 or (abs(rows[:, 1]) != 1).any() or (rows[:, 2:] < 0).any():
            return None
        rows = np.column_stack([rows[:, 0] / 1e9, rows[:, 1:].prod(axis=1)])
    if rows.shape[1] != 2:
        return None
    sizes = abs(rows[:, 1])
    sound = (abs(rows[:, 0]) < MAX_SECONDS) & (sizes >= 1) & (sizes <= MAX_SIZE) & (sizes % 1 == 0)
    return rows if sound.all() else None


def _fields(line: str) -> list[str]:
    line = line.replace('"', "").replace("\u2212", "-").lower()
    # Beside another separator, a comma between digits is a decimal comma.
    if re.search(r"[\t;|]|\d +[-+\d]", line):
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return [field for field in re.split(r"[\s,;|]+", line) if field]


def _packet(fields: list[str]) -> tuple[float, float]:
    if len(fields) in (2, 3) and fields[1] in WAYS:
        size = float(fields[2]) if len(fields) == 3 else 1
        seconds, size = float(fields[0]) / 1e9, WAYS[fields[1]] * max(size, 0)
    else:
        seconds, size = map(float, fields)
    if not (abs(seconds) < MAX_SECONDS and 1 <= abs(size) <= MAX_SIZE and size == math.floor(size)):
        raise ValueError(fields)
    return seconds, size


def _looks_like_data(line: str, fields: list[str]) -> bool:
    """A damaged first packet must not pass for a title."""
    number = re.match(r"[-+.\d]", fields[0]) or re.search(r"[\t,;]\W*\d+\W*$", line)
    packet = len(fields) in (2, 3) and (fields[1] in WAYS or re.fullmatch(r"[-+]\d+", fields[1]))
    return bool(number or packet) or fields[0] in ("nan", "inf", "none", "null", "n/a")


def _typed(text: str, name: str, left_out: LeftOut) -> Floats:
    """The same for a file that a person or a spreadsheet saved, or the line that is wrong."""
    rows: list[tuple[float, float]] = []
    titles = 0
    for number, line in enumerate(text.splitlines(), 1):
        fields = _fields(line)
        if not fields or (fields[0].startswith("#") and not FAILED_CELL.match(fields[0])):
            continue
        try:
            rows.append(_packet(fields))
        except ValueError:
            titles += 1
            if rows or titles > MAX_TITLE_LINES or _looks_like_data(line, fields):
                raise InputError(
                    f"{name}, line {number}: expected {EXPECTED}, with a whole size that isn't 0,"
                    f" and found {line[:60]!r}"
                ) from None
            left_out.add("lines taken for titles", f"{name}, line {number}: {line[:60]!r}")
    if not rows:
        raise EmptyTrace(f"{name}: holds no packets; expected a capture, or lines of {EXPECTED}")
    return np.array(rows)


def read(data: bytes, name: str, left_out: LeftOut | None = None) -> Trace:
    text = decode(data)
    rows = _clean(text)
    if rows is None:
        rows = _typed(text, name, left_out or LeftOut())
    return Trace.of(rows[:, 0], rows[:, 1].astype(np.int32))


def write_wang(trace: Trace) -> bytes:
    packets = zip(trace.times.tolist(), trace.sizes.tolist(), strict=True)
    return "".join(f"{seconds:.9f}\t{size}\n" for seconds, size in packets).encode()


def write_maybenot(trace: Trace) -> bytes:
    packets = zip(trace.times.tolist(), trace.sizes.tolist(), strict=True)
    return "".join(
        f"{round(seconds * 1e9)},{'s' if size > 0 else 'r'},{abs(size)}\n"
        for seconds, size in packets
    ).encode()
