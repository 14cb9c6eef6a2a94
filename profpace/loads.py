"""Puts whole page loads into classes, and gives each class its rounds.

A load has levels. The page is level 0, and a request is one level above the highest reply that had
begun when it was sent. A class gives each level a round, with the cells and the wait that most
members needed. A browser may miss such a round, so spare passes follow, which repeat the rounds
with cells and waits that are ample for all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import ceil
from urllib.parse import urlsplit

import numpy as np

from pacer.base.errors import InputError
from pacer.base.units import MS
from pacer.config import visits
from pacer.config.schedule import cells_for
from pacer.config.visits import Round, Rounds, Visits

from . import documents, har, update, videos
from .arrays import Floats, Ints
from .corpus import Names
from .plan import FIRST_CLASS, Plan

MAX_LEVELS = 40
# What TLS adds: a share of a reply, bytes for each, and a new connection's handshake.
SHARE, FRAMING = 1.01, 100
HELLO, CERTIFICATES = 2200, 6000
# The clustering takes a round trip to be worth this many cells.
ROUND_CELLS = 8
USUAL = 0.9  # the share of a class's members that the first pass is fitted to
LEAST_WAIT_MS, LEAST_SPARE_WAIT_MS = 15, 100
# A click must wait for the round that is running, so longer waits are split into several.
LONGEST_WAIT_MS = 250


@dataclass
class Level:
    down: int = 0  # cells
    up: int = 0
    think_ms: float = 0  # from the replies before it to its last request


@dataclass
class Site:
    """What each page needs. Several loads of one page count as the most of each."""

    cell: int
    pages: dict[str, list[Level]] = field(default_factory=dict)
    received: dict[str, int] = field(default_factory=dict)  # bytes
    parts: dict[str, str] = field(default_factory=dict)  # a page that needs each
    elsewhere: dict[str, str] = field(default_factory=dict)  # by host, likewise

    def add(self, load: har.Load) -> None:
        name, host = har.page_of(load[0].url), urlsplit(load[0].url).netloc
        known = self.pages.setdefault(name, [])
        for number, level in enumerate(levels_of(load, self.cell)):
            known += [level][: number + 1 - len(known)]
            known[number] = Level(*map(max, vars(known[number]).values(), vars(level).values()))
        self.received[name] = max(self.received.get(name, 0), sum(each.down for each in load))
        for fetch in load[1:]:
            if (other := urlsplit(fetch.url).netloc) != host:
                self.elsewhere.setdefault(other, name)
            else:
                self.parts.setdefault(har.page_of(fetch.url), name)

    def table(self, column: str) -> Floats:
        """A row for each page and a column for each level."""
        depth = max(map(len, self.pages.values()))
        rows = (levels + [Level()] * (depth - len(levels)) for levels in self.pages.values())
        return np.array([[getattr(level, column) for level in row] for row in rows], float)

    def warnings(self) -> Iterator[str]:
        if self.elsewhere:
            host, page = next(iter(self.elsewhere.items()))
            yield (
                f"pages load from {len(self.elsewhere):,} other hosts, as /{page} does from {host}."
                " Unless the tunnel publishes those too, their traffic shows the page"
            )
        if framed := [name for name in self.parts if name in self.pages]:
            yield (
                f"{len(framed):,} pages are also parts of others, as /{framed[0]} is of"
                f" /{self.parts[framed[0]]}. Each names its own class in the middle of that visit,"
                " which shows; leave them out of the list"
            )


def _steps(load: har.Load) -> Iterator[tuple[int, float, str, int, int]]:
    """Yield each step's level, thinking time, connection, and bytes up and down."""
    placed: list[tuple[har.Fetch, int]] = []
    ready = {load[0].connection: 0}  # the first level that each connection can serve
    for fetch in load:
        before = [each for each in placed if each[0].answered <= fetch.sent] or placed[:1]
        level = max((each + 1 for _, each in before), default=0)
        heard = (f.ended if f.ended <= fetch.sent else f.answered for f, _ in before)
        think = max(0, fetch.sent - max(heard, default=fetch.sent))
        if fetch.connection not in ready:
            yield level, think, fetch.connection, HELLO, CERTIFICATES
            ready[fetch.connection] = level + 1
        if level < ready[fetch.connection]:
            level, think = ready[fetch.connection], 0
        if level >= MAX_LEVELS:
            raise InputError(
                f"{load[0].url}: takes over {MAX_LEVELS} round trips; leave it out, or use cover"
            )
        placed.append((fetch, level))
        yield level, think, fetch.connection, fetch.up + FRAMING, ceil(fetch.down * SHARE) + FRAMING


def levels_of(load: har.Load, cell: int) -> list[Level]:
    steps = list(_steps(load))
    levels = [Level() for _ in range(1 + max(step[0] for step in steps))]
    shares: dict[tuple[int, str], tuple[int, int]] = {}
    for number, think, connection, up, down in steps:
        levels[number].think_ms = max(levels[number].think_ms, 1000 * think)
        so_far = shares.get((number, connection), (0, 0))
        shares[number, connection] = so_far[0] + up, so_far[1] + down
    # A cell serves one connection.
    for (number, _), (up, down) in shares.items():
        levels[number].up += cells_for(up, cell)
        levels[number].down += cells_for(down, cell)
    return levels


def cluster(site: Site, min_size: int, old: Plan | None) -> Plan:
    """A load is clustered as a video is, with levels for its segments."""
    down, names = site.table("down"), Names(list(site.pages))
    costs = (down + site.table("up") + ROUND_CELLS * (down > 0)).astype(np.int64)
    if old and (known := old.labels_of(names)).max() != update.NEW:
        labels = update.update_videos(costs, known, min_size)
    else:
        labels = videos.anneal(costs, min_size)
    received = np.array(list(site.received.values()))
    return Plan(names, labels, documents.ceilings(received, labels), [])


def _round(down: float, wait_ms: float, up: float) -> Iterator[Round]:
    """One cell more each way carries the talk of TLS and HTTP/2, and closes of old connections."""
    pieces = ceil(wait_ms / LONGEST_WAIT_MS)
    for piece in range(pieces):
        cells = int(down) * (piece == 0), int(up) * (piece == pieces - 1)
        yield Round(cells[0] + 1, ceil(wait_ms / pieces) * MS, cells[1] + 1)


def _rounds(down: Floats, up: Floats, think: Floats, spares: int) -> Iterable[Round]:
    """Of one class, from its members' rows."""
    present = down > 0
    depth = int(present.any(axis=0).sum())
    most_down, most_up = down.max(axis=0), up.max(axis=0)
    usual = [np.quantile(think[present[:, n], n], USUAL) for n in range(depth)]
    ample = [max(2 * usual[n], think[:, n].max(), LEAST_SPARE_WAIT_MS) for n in range(depth)]
    first = np.quantile(down, USUAL, axis=0, method="higher") if spares else most_down
    # The wait before a level, its request, and its reply.
    steps = [(max(usual[n], LEAST_WAIT_MS), most_up[n], first[n]) for n in range(1, depth)]
    again = [(ample[n], most_up[n], most_down[n]) for n in range(1, depth)]
    # The page itself may be late or large, and then takes the place of what follows it.
    if (short := most_down[0] - first[1:].sum()) > 0:
        again.insert(0, (LEAST_SPARE_WAIT_MS, 0, short))
    reply = first[0] + 1
    for wait_ms, request, next_reply in [*steps, *again * spares, (LEAST_SPARE_WAIT_MS, 0, 0)]:
        yield from _round(reply, wait_ms, request)
        reply = next_reply


def schedule(site: Site, plan: Plan, base: Visits, spares: int) -> Visits:
    tables = [site.table(column) for column in ("down", "up", "think_ms")]
    classes: dict[int, Rounds] = {0: base.classes[0]}
    for label in plan.used().tolist():
        down, up, think = (table[plan.labels == label] for table in tables)
        rounds = classes[label + FIRST_CLASS] = tuple(_rounds(down, up, think, spares))
        too_large = np.greater(visits.length(rounds), visits.limits(base.cell)).any()
        if too_large or len(rounds) > visits.MAX_ROUNDS:
            page = list(site.pages)[np.flatnonzero(plan.labels == label)[down.sum(axis=1).argmax()]]
            raise InputError(
                f"the class of /{page} would take {len(rounds):,} rounds and"
                f" {visits.length(rounds)[0]:,} cells, past the limits of {visits.MAX_ROUNDS} and"
                f" {visits.limits(base.cell)[0]:,}; leave out its largest or slowest pages"
            )
    return replace(base, classes=classes)


def cells_sent(plan: Plan, made: Visits) -> Ints:
    """For each page, both ways: one round that opens the visit, its class, and the last cell."""
    opening = made.request_cells + sum(visits.length(made.classes[0][:1])) + 1
    totals = {number: opening + sum(visits.length(each)) for number, each in made.classes.items()}
    return np.array([totals[label + FIRST_CLASS] for label in plan.labels.tolist()])
