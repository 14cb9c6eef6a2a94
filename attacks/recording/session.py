"""Visit each label many times, in random interleaved order, and save a capture of each visit."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pacer.base.errors import PacerError

from ..formats import file_name
from ..progress import progress
from .tap import Tap

FORMAT = 1
PAUSE = 0.02  # the most that is added at random between visits, so that they meet any grid anywhere

# Makes one visit, given how many of its label came before, and returns the bytes that it received.
Visitor = Callable[[int], int]


@dataclass(frozen=True)
class Plan:
    """Every trace covers the same length of time.

    A capture that ended with its visit would show how long the visit took, even through cover.
    """

    repeat: int = 30
    seed: int = 0
    duration: float | None = None  # None: half as long again as the slowest visit, plus the tail
    tail: float = 0.3  # for the traffic that follows a visit, such as its close


@dataclass(frozen=True)
class Recording:
    traces: int
    duration: float
    overruns: int  # visits that were not over when their trace ended
    empty: int  # visits that left no packet, and so no trace
    received: int  # bytes, the first round included


def _first_round(visitors: Mapping[str, Visitor], plan: Plan) -> tuple[float, int]:
    """Not recorded. It warms caches, finds bad URLs early, and shows how long a trace must be."""
    slowest, received = 0.0, 0
    for visit in progress(visitors.values(), "Warming up", "visit"):
        start = time.monotonic()
        received += visit(0)
        slowest = max(slowest, time.monotonic() - start)
    time.sleep(plan.tail)
    return plan.duration or 1.5 * slowest + plan.tail, received


def _save(tap: Tap, out: Path, done: Sequence[tuple[str, int, int]], duration: float) -> int:
    """Return the number of visits that left no packet, as when the machine stalled."""
    windows = [(start, start + round(duration * 1e9)) for _, _, start in done]
    empty: Counter[str] = Counter()
    for (label, turn, _), capture in zip(done, tap.cut(windows), strict=True):
        if capture is None:
            empty[label] += 1
        else:
            (out / file_name(label)).mkdir(exist_ok=True)
            (out / file_name(label) / f"{turn:04}.pcap").write_bytes(capture)
    order = [{"label": label, "number": turn, "start_ns": start} for label, turn, start in done]
    record = {"format": FORMAT, "filter": tap.filter, "duration": duration, "visits": order}
    (out / "record.json").write_text(json.dumps(record))
    # Silence that marks a label must not vanish from the audit.
    visits = Counter(label for label, _, _ in done)
    for label, count in empty.items():
        if count > visits[label] / 3:
            raise PacerError(
                f"in {count} of {visits[label]} visits of {label!r}, no packet on {tap.interface}"
                f" matched `{tap.filter}`; check --interface and --filter"
            )
    return empty.total()


def record(visitors: Mapping[str, Visitor], tap: Tap, out: Path, plan: Plan) -> Recording:
    """Each round visits every label once, so that a drift of the machine favours none.

    If a visit fails, or the user interrupts, the traces so far are saved.
    """
    rng = random.Random(plan.seed)
    labels = list(visitors)
    turns = [(label, n) for n in range(plan.repeat) for label in rng.sample(labels, len(labels))]
    done: list[tuple[str, int, int]] = []
    overruns = empty = 0
    with tap:
        duration, received = _first_round(visitors, plan)
        try:
            for label, turn in progress(turns, "Recording", "visit"):
                time.sleep(rng.uniform(0, PAUSE))
                start, began = time.time_ns(), time.monotonic()
                received += visitors[label](turn)
                left = began + duration - time.monotonic()
                overruns += left < 0
                time.sleep(max(left, plan.tail))
                done.append((label, turn, start))
        finally:
            if done:
                empty = _save(tap, out, done, duration)
    return Recording(len(done) - empty, duration, overruns, empty, received)
