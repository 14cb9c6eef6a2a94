"""A running tenant's messages. They tell of its flows, so they are as secret as its counters."""

import sys
import time
from collections.abc import Hashable
from contextlib import suppress


def say(message: str) -> None:
    # Losing the reader of the log is no reason to drop the tunnels.
    with suppress(OSError):
        sys.stderr.write(f"pacer: {message}\n")
        sys.stderr.flush()


class Throttle:
    """Lets each topic through once a period."""

    def __init__(self, seconds: float = 60) -> None:
        self._seconds = seconds
        self._next: dict[Hashable, float] = {}

    def allows(self, topic: Hashable) -> bool:
        now = time.monotonic()
        if now < self._next.get(topic, 0):
            return False
        self._next[topic] = now + self._seconds
        return True
