"""Open-loop load: requests fall due at random times, whether or not earlier ones are answered.

Latency counts from when a request was due, so a wait for a free connection is part of it.
"""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from pacer.base.errors import PacerError

# Opens a connection, and yields a function that fetches a URL and returns the bytes of its body.
Connect = Callable[[], AbstractContextManager[Callable[[Any], int]]]
FLAT_OUT = 1e9  # a rate that keeps every connection busy


class Fetch(NamedTuple):
    url: Any
    due: float  # by time.monotonic(), like the next
    done: float
    size: int
    error: str | None


@dataclass(frozen=True)
class Outcome:
    offered: float  # requests a second, like the next
    served: float
    median: float  # seconds, like the next
    p99: float
    requests: int
    errors: int


class Crowd(ExitStack):
    """Connections that stay open from one run to the next."""

    def __init__(self, connect: Connect, connections: int) -> None:
        super().__init__()
        self._connect, self.halt = connect, threading.Event()
        self._stacks = [self.enter_context(ExitStack()) for _ in range(connections)]
        self._fetchers = [stack.enter_context(connect()) for stack in self._stacks]

    def _fetch(self, number: int, url: Any, due: float) -> Fetch:
        """A server may have closed an idle connection, so a failure gets one new one."""
        failure = None
        for _ in range(2):
            try:
                size = self._fetchers[number](url)
                return Fetch(url, due, time.monotonic(), size, None)
            except PacerError as error:
                failure = str(error)
                self._stacks[number].close()
                self._fetchers[number] = self._stacks[number].enter_context(self._connect())
        return Fetch(url, due, time.monotonic(), 0, failure)

    def play(self, requests: Iterable[tuple[float, Any]]) -> list[Fetch]:
        """Fetch each URL no sooner than its time. The result is in the order of completion."""
        pending, lock = iter(requests), threading.Lock()
        fetches: list[Fetch] = []

        def work(number: int) -> None:
            while True:
                with lock:
                    due, url = next(pending, (0, None))
                if url is None or self.halt.wait(max(due - time.monotonic(), 0)):
                    return
                fetches.append(self._fetch(number, url, due))

        with ThreadPoolExecutor(len(self._stacks)) as pool:
            try:
                list(pool.map(work, range(len(self._stacks))))
            except BaseException:
                self.halt.set()
                raise
        return fetches

    def open_all(self, url: Any) -> None:
        """So that handshakes are not taken for the latency of the first requests."""
        count = len(self._stacks)
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(self._fetch, range(count), [url] * count, [0.0] * count))

    def run(self, urls: Sequence[Any], rate: float, seconds: float) -> Outcome:
        """Requests that have found no connection by the end are not made."""
        draw, end = random.Random(0), time.monotonic() + seconds

        def arrivals() -> Iterator[tuple[float, Any]]:
            due = time.monotonic()
            while due < end:
                yield due, draw.choice(urls)
                due += draw.expovariate(rate)

        fetches = self.play(takewhile(lambda _: time.monotonic() < end, arrivals()))
        good = [fetch for fetch in fetches if not fetch.error]
        if len(good) < max(len(fetches) / 2, 2):
            error = next((fetch.error for fetch in fetches if fetch.error), "raise --seconds")
            raise PacerError(f"only {len(good)} of {len(fetches)} requests were answered: {error}")
        median, p99 = np.percentile([fetch.done - fetch.due for fetch in good], [50, 99]).tolist()
        served = (len(good) - 1) / (good[-1].done - good[0].done)
        return Outcome(rate, served, median, p99, len(fetches), len(fetches) - len(good))
