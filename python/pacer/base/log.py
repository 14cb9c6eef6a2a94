"""A daemon's messages. A tenant's tell of its flows, so they are as secret as its counters."""

import os
import sys
import time
from collections.abc import Hashable
from contextlib import suppress

_timed = False


def show_times() -> None:
    """Begin each line with the time in UTC from now on, unless systemd's journal adds it."""
    global _timed
    with suppress(OSError):
        stream = os.fstat(2)
        _timed = os.environ.get("JOURNAL_STREAM") != f"{stream.st_dev}:{stream.st_ino}"


def say(message: str) -> None:
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ ", time.gmtime()) if _timed else ""
    # Losing the reader of the log is no reason to drop the tunnels.
    with suppress(OSError):
        sys.stderr.write(f"{now}pacer: {message}\n")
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
