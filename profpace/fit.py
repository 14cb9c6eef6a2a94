"""Fits a schedule to samples, and predicts how a schedule does on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pacer import abi
from pacer.base.units import US
from pacer.config import schedule
from pacer.config.schedule import Class, Load, Schedule, Timing

from .arrays import Ints
from .samples import NEVER, Flags, Samples

# The paper's rule (its section 5.4).
DELAY_MISSES, SPACING_PERCENTILE, SPARE_CELLS_PERCENT = 0.01, 90, 10

# Samples are grouped by class. Those without an indicator go to [first] or [default].
FIRST, DEFAULT = -1, 0
HELD_OUT_SHARE = 0.2
TIME_STEP_NS = 100 * US
LOAD_SAMPLES, RUNNING_PERCENTILE = 100, 90


@dataclass(frozen=True)
class Goal:
    miss_rate: float | None  # None: the paper's percentiles.
    # The log's clock is GPace's. The engine sees a write up to an epoch later, and GPace saw
    # the request some time after the engine did.
    slack_ns: int
    min_spacing_ns: int

    @property
    def tail(self) -> float:
        """The share of samples that one limit may leave out. Two limits can each cause a miss."""
        return DELAY_MISSES if self.miss_rate is None else self.miss_rate / 2

    @property
    def enough(self) -> int:
        """With fewer samples, not even their maximum leaves out so small a share."""
        return math.ceil(1 / self.tail) - 1

    def limit(self, times: Ints) -> int:
        """Return a time that a new sample exceeds with a probability of `tail` at most."""
        rank = min(math.ceil((len(times) + 1) * (1 - self.tail)), len(times)) - 1
        time = max(int(np.partition(times, rank)[rank]), 0) + self.slack_ns
        return min(-(-time // TIME_STEP_NS) * TIME_STEP_NS, schedule.MAX_TIME_NS // 2)


@dataclass(frozen=True)
class Prediction:
    exchanges: int
    padding: float  # Bytes that the reply parts carry / bytes of the replies - 1.
    median_ns: int  # From one reply to the next, for a busy client on an ideal network.
    p99_ns: int
    late_indicators: float
    overflows: float  # Late writes too.
    misses: float  # Either.
    misses_at_most: float = 1.0  # With 95% confidence.


def groups(samples: Samples) -> Ints:
    exchanges = samples.exchanges
    return np.where(exchanges.first & (exchanges.class_id == 0), FIRST, exchanges.class_id)


def held_out(samples: Samples) -> Flags:
    return np.random.default_rng(0).random(len(samples.exchanges.class_id)) < HELD_OUT_SHARE


def _split(keys: Ints, chosen: Flags) -> Iterator[tuple[int, Ints]]:
    """Yield each key with the chosen rows that have it, in their order."""
    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    values, starts = np.unique(keys[rows], return_index=True)
    return zip(values.tolist(), np.split(rows, starts[1:]), strict=False)


def _cells(sizes: Ints, cell: int) -> Ints:
    return np.maximum(-(-sizes // schedule.payload_bytes(cell)), 1)


def _roomy(sizes: Ints, least: int, cell: int) -> int:
    """Return the most cells that any size needs, plus a tenth, and no fewer than `least`."""
    most = int(_cells(sizes, cell).max(initial=1))
    spare = -(-most * SPARE_CELLS_PERCENT // 100)
    return min(max(most + spare, least), schedule.max_cells(cell))


def reply_of(site: Schedule, group: int) -> Class:
    first = site.opening
    if group == FIRST:
        return Class(first.delay_ns, first.cells, first.spacing_ns)
    return site.reply(group)


def _spacing(samples: Samples, rows: Ints, cell: int) -> int:
    """Return a percentile of the time between two cells' worth of bytes, in these writes."""
    writes, payload = samples.writes, schedule.payload_bytes(cell)
    rows = rows[writes.size[rows] > 0]
    owner = writes.exchange[rows]
    written = samples.exchanges.reply_bytes[owner] - writes.left[rows]
    begun = -(-(written + writes.size[rows]) // payload) + written // -payload
    rows, owner, begun = rows[begun > 0], owner[begun > 0], begun[begun > 0]
    pauses = np.sort(np.diff(writes.time[rows])[owner[1:] == owner[:-1]])
    # All the cells that one write begins but the first follow with no pause.
    at_once = int((begun - 1).sum())
    rank = math.ceil((at_once + len(pauses)) * SPACING_PERCENTILE / 100) - 1 - at_once
    return min(-(-int(pauses[rank]) // US) * US, schedule.MAX_SPACING_NS) if rank >= 0 else 0


def _delays(samples: Samples, rows: Ints, reply: Class, cell: int) -> Ints:
    """Return the delay that each exchange with one of these writes needed."""
    writes = samples.writes
    starts = np.flatnonzero(np.diff(writes.exchange[rows], prepend=-1))
    # Each write must be in time for its own slot, and spare slots are left as a margin. The
    # first write alone says too little: it is often a TLS ticket, sent before any work is done.
    whole = _cells(samples.exchanges.reply_bytes[writes.exchange[rows]], cell)
    slot = whole - _cells(writes.left[rows], cell)
    return np.maximum.reduceat(writes.time[rows] - slot * reply.spacing_ns, starts)


def fit(samples: Samples, chosen: Flags, base: Schedule, goal: Goal) -> Schedule:
    """Fit to the chosen exchanges. What they don't show comes from `base`; cells never shrink."""
    exchanges, owner, cell = samples.exchanges, samples.writes.exchange, base.cell
    group_of = groups(samples)
    writes_of = dict(_split(group_of[owner], chosen[owner]))
    replies = {group: reply_of(base, group) for group in (FIRST, DEFAULT, *base.classes)}
    delays = {}
    for group, members in _split(group_of, chosen):
        known = replies.get(group, replace(base.reply(group), cells=1))
        reply = replace(known, cells=_roomy(exchanges.reply_bytes[members], known.cells, cell))
        if group in writes_of:
            # The spacing of [default] and [first] is also that of requests and of new classes.
            spacing = _spacing(samples, writes_of[group], cell) if group > DEFAULT else 0
            reply = replace(reply, spacing_ns=max(spacing, goal.min_spacing_ns))
            delays[group] = _delays(samples, writes_of[group], reply, cell)
        replies[group] = reply

    indicated = exchanges.indicated[chosen & (exchanges.indicated != NEVER)]
    decide = goal.limit(indicated) if len(indicated) else base.default.decide_ns
    # Where flows begin with a TLS handshake, that need not wait for an indicator.
    opening = exchanges.indicated[chosen & exchanges.first]
    only_handshakes = len(indicated) and len(opening) and (opening == NEVER).all()
    decides = decide, min(decide, goal.slack_ns) if only_handshakes else decide
    # A class with few samples or none gets at least the delay that all classes together need.
    pool = [times for group, times in delays.items() if group > DEFAULT]
    pooled = goal.limit(np.concatenate(pool)) if pool else 0
    for group, reply in replies.items():
        times = delays.get(group, np.empty(0, np.int64))
        delay = goal.limit(times) if len(times) else reply.delay_ns
        if len(times) < goal.enough and not (group == FIRST and only_handshakes):
            delay = max(delay, pooled)
        spacing = max(reply.spacing_ns, goal.min_spacing_ns)
        replies[group] = Class(
            max(delay, decides[group == FIRST] + TIME_STEP_NS), reply.cells, spacing
        )

    # A handshake lands in [default] when a grid point parts a connect from its first write. Room
    # for it costs little, unless [default] carries the site's own replies.
    if FIRST in delays and (pool or len(delays.get(DEFAULT, ())) < goal.enough):
        first, usual = replies[FIRST], replies[DEFAULT]
        delay, cells = max(first.delay_ns, usual.delay_ns), max(first.cells, usual.cells)
        replies[DEFAULT] = replace(usual, delay_ns=delay, cells=cells)

    def timing(group: int, old: Timing, members: Flags) -> Timing:
        reply = replies.pop(group)
        request_cells = _roomy(exchanges.request_bytes[members], old.request_cells, cell)
        decide = decides[group == FIRST]
        return Timing(request_cells, decide, reply.delay_ns, reply.cells, reply.spacing_ns)

    return replace(
        base,
        grid_ns=max(goal.limit(samples.reactions), US) if len(samples.reactions) else base.grid_ns,
        first=timing(FIRST, base.opening, chosen & exchanges.first),
        default=timing(DEFAULT, base.default, chosen & ~exchanges.first),
        classes=replies,
    )


def fit_and_test(
    samples: Samples, base: Schedule, goal: Goal
) -> tuple[Schedule, Prediction | None]:
    """Fit to all the samples, and predict from a fit to most of them."""
    tested, prediction = held_out(samples), None
    if tested.any() and not tested.all():
        prediction = predict(samples, tested, fit(samples, ~tested, base, goal), goal.slack_ns)
    return fit(samples, np.ones_like(tested), base, goal), prediction


def load_of(samples: Samples, site: Schedule) -> Load | None:
    """Return the load that the exchanges met, or None if they are too few to tell.

    Half of them came at this pace or faster, and a busier server misses more. So at this pace it
    misses twice as often as in the whole log, at the most. Idle hours in a log count for nothing.
    """
    anchors = samples.exchanges.anchor
    if len(anchors) < LOAD_SAMPLES:
        return None
    known, index = np.unique(groups(samples), return_inverse=True)
    delays = np.array([reply_of(site, group).delay_ns for group in known.tolist()])
    starts, ends = np.sort(anchors), np.sort(anchors + delays[index])
    met = np.searchsorted(starts, starts, "right") - np.searchsorted(ends, starts, "right")
    running = int(np.percentile(met, RUNNING_PERCENTILE, method="higher"))
    # Requests come in bunches, a grid step apart, so the pace is taken over several of those.
    span = min(max(4 * running, LOAD_SAMPLES // 2), len(starts) // 2)
    interval = int(np.median(starts[span:] - starts[:-span])) // span
    return Load(
        min(max(running, 1), abi.FLOWS_MAX),
        min(max(interval, 0) // US * US, schedule.MAX_SPACING_NS),
    )


def predict(samples: Samples, chosen: Flags, site: Schedule, slack_ns: int) -> Prediction:
    """Play the chosen exchanges against `site`."""
    exchanges, writes = samples.exchanges, samples.writes
    known, index = np.unique(groups(samples), return_inverse=True)
    table = [reply_of(site, group) for group in known.tolist()]
    delay, cells, spacing = np.array([(r.delay_ns, r.cells, r.spacing_ns) for r in table])[index].T
    timings = [(t.request_cells, t.decide_ns, t.spacing_ns) for t in (site.default, site.opening)]
    request_cells, decide, request_spacing = np.array(timings)[exchanges.first.astype(int)].T

    late = (exchanges.indicated != NEVER) & (exchanges.indicated + slack_ns > decide)
    owner = writes.exchange
    slots_gone = np.maximum(-((delay[owner] - writes.time - slack_ns) // spacing[owner]), 0)
    overflow = _cells(exchanges.request_bytes, site.cell) > request_cells
    overflow[owner[slots_gone + _cells(writes.left, site.cell) > cells[owner]]] = True

    # A client's next request leaves one grid step after the release at a grid point.
    busy = (request_cells - 1) * request_spacing + delay + (cells - 1) * spacing
    latency = ((busy // site.grid_ns + 2) * site.grid_ns)[chosen]
    carried = int(cells[chosen].sum()) * schedule.payload_bytes(site.cell)
    missed, met = int((late | overflow)[chosen].sum()), int((~(late | overflow))[chosen].sum())
    return Prediction(
        exchanges=int(chosen.sum()),
        padding=carried / max(int(exchanges.reply_bytes[chosen].sum()), 1) - 1,
        median_ns=int(np.percentile(latency, 50, method="higher")),
        p99_ns=int(np.percentile(latency, 99, method="higher")),
        late_indicators=float(late[chosen].mean()),
        overflows=float(overflow[chosen].mean()),
        misses=missed / (missed + met),
        misses_at_most=float(special.betaincinv(missed + 1, met, 0.95)) if met else 1.0,
    )
