"""What a simulated defence returns."""

from dataclasses import dataclass
from typing import Self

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
