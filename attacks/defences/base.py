"""What a simulated defence returns."""

from dataclasses import dataclass

from ..trace import Trace


@dataclass(frozen=True)
class Defended:
    trace: Trace  # what the observer sees
    finished: float  # seconds from the first byte offered until the last real byte was delivered
    departures: int = 0  # that Pacer counted
