"""What the files held and the traces don't. Every command that reads traces reports it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pacer.base.errors import InputError

if TYPE_CHECKING:
    from .trace import Trace


class EmptyTrace(InputError):
    """A sound file with no packet in it, as a failed visit leaves."""


@dataclass(frozen=True)
class Omission:
    what: str
    count: int
    first: str  # where it was first met

    def __str__(self) -> str:
        first = self.first if self.first.isprintable() else ascii(self.first)
        return f"Left out {self.what}: {self.count:,} (first: {first})"


@dataclass
class LeftOut:
    kinds: dict[str, Omission] = field(default_factory=dict)
    # These two may tell the labels apart, so the audit tests them before it clears a set.
    traces: Counter[str] = field(default_factory=Counter)  # by label
    packets: dict[str, "Trace"] = field(default_factory=dict)  # of other hosts, by file

    def add(self, what: str, where: object, count: int = 1) -> None:
        if count:
            known = self.kinds.get(what) or Omission(what, 0, printable(str(where)))
            self.kinds[what] = replace(known, count=known.count + count)

    def listed(self) -> list[Omission]:
        return list(self.kinds.values())


def printable(name: str) -> str:
    """File names need not be UTF-8, and reports must be."""
    return name.encode(errors="backslashreplace").decode()
