"""What a simulated defence returns."""

from dataclasses import dataclass
from typing import Self

from pacer.base.errors import InputError

from ..trace import Trace


@dataclass(frozen=True)
class Defended:
    trace: Trace  # what the observer sees
    cost: int  # bytes on the wire
    finished: float  # seconds until the last real byte was delivered
    departures: int = 0  # that Pacer counted

    @classmethod
    def of(cls, trace: Trace, finished: float) -> Self:
        return cls(trace, trace.volume, finished)


def check(low: float, high: float, **parameters: float) -> None:
    for name, value in parameters.items():
        if not low <= value <= high:
            raise InputError(f"{name} is {value:g}; choose from {low:g} to {high:g}")
