"""Times, rates and sizes as people write them. Parsers raise ValueError, with the cure."""

import argparse
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

from .errors import NotYet

T = TypeVar("T")

US, MS, SECOND = 10**3, 10**6, 10**9

_TIMES = {"ns": 1, "us": US, "µs": US, "μs": US, "ms": MS, "s": SECOND, "min": 60 * SECOND}
_WHOLE = re.compile(r"\s*[0-9]{1,18}\s*")
_PREFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
# There is no "mbps": tc reads it as megabytes, and most people as megabits.
_RATES = {p + bit: n for p, n in _PREFIXES.items() for bit in ("bit", "bit/s")}
_SIZES = {p + "b": n for p, n in _PREFIXES.items()} | {"kib": 2**10, "mib": 2**20, "gib": 2**30}


def _parse(text: str, units: Mapping[str, int], kind: str, cure: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18})\s*(\S+)", text.strip())
    if not match or match[2].lower() not in units:
        raise ValueError(f"{text!r} is not a {kind}; write {cure}")
    return round(Fraction(match[1]) * units[match[2].lower()])


@lru_cache(maxsize=4096)  # a large schedule repeats a few times
def parse_time(text: str) -> int:
    """Return nanoseconds."""
    return _parse(text, _TIMES, "time", 'a number and ns, us, ms, s or min, as in "1.5ms"')


def parse_rate(text: str) -> int:
    """Return bits a second."""
    rate = _parse(text, _RATES, "rate", 'a number and kbit, mbit or gbit, as in "20mbit"')
    if not rate:
        raise ValueError(f"{text!r} would send nothing; choose a higher rate")
    return rate


def parse_size(text: str) -> int:
    """Return bytes."""
    return _parse(text, _SIZES, "size", 'a number and kB, MB, GB, KiB, MiB or GiB, as in "64MiB"')


def whole(low: int, high: int) -> Callable[[str], int]:
    """Return a parser of whole numbers."""

    def parse(text: str) -> int:
        if not (_WHOLE.fullmatch(text) and low <= int(text) <= high):
            raise ValueError(f"{text!r} is not allowed; write a whole number from {low} to {high}")
        return int(text)

    return parse


def time_within(low: int, high: int) -> Callable[[str], int]:
    """Return a parser of times."""

    def parse(text: str) -> int:
        if not low <= (ns := parse_time(text)) <= high:
            limits = f"from {format_time(low)} to {format_time(high)}"
            raise ValueError(f"{text!r} is out of range; choose a time {limits}")
        return ns

    return parse


def format_time(ns: int) -> str:
    """Exactly, so that parse_time() gives it back."""
    for unit, scale in (("s", SECOND), ("ms", MS), ("us", US)):
        if ns >= scale:
            count, rest = divmod(ns, scale)
            return f"{count}.{rest:0{len(str(scale)) - 1}d}".rstrip("0").rstrip(".") + unit
    return f"{ns}ns"


def _rounded(value: float, gap: str, units: list[str]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.3g}{gap}{units[0]}"


def format_rate(bits: float) -> str:
    return _rounded(bits, "", ["bit", "kbit", "mbit", "gbit"])


def format_size(size: float) -> str:
    return _rounded(size, " ", ["B", "kB", "MB", "GB", "TB", "PB"])


def argument(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Make a parser fit for argparse's `type`, which would otherwise drop its message."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except NotYet as error:
            raise NotYet(str(error)) from None  # as a ValueError, it would count as bad usage
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert
