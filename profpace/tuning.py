"""Learns, fits, enforces and audits a site on this machine, through tunnels of its own."""

import json
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
from scipy import stats

from pacer import abi
from pacer.abi import counters, eventlog
from pacer.base import address
from pacer.base.errors import InputError, PacerError
from pacer.base.units import MS, SECOND, US
from pacer.config import keys, schedule
from pacer.config.schedule import Load, Schedule
from pacer.lab.instance import PACER, Instance

from . import fit, samples, size_classes
from .crowd import FLAT_OUT, Connect, Crowd, Outcome

THINK_NS = 100 * MS
SURVEYED = 60  # URLs whose class is noted, for the audit to choose from
LEARN_SAMPLES = 2  # times the least that the miss rate needs
OVERLOAD = 2


@dataclass(frozen=True)
class Site:
    to: tuple[str, int]
    urls: Sequence[Any]  # each as often as it is to be fetched, with its URL as `text`
    client: Callable[[tuple[str, int]], Connect]  # for an address
    connections: int
    scratch: Path
    engine: Sequence[object] = ()  # flags for both ends
    prefixes: tuple[Sequence[str], Sequence[str]] = (), ()  # before a client, and the server

    def crowd(self, port: int | None = None, connections: int | None = None) -> Crowd:
        """With no port, straight to the server."""
        connect = self.client(("127.0.0.1", port) if port else self.to)
        return Crowd(connect, connections or self.connections)


@dataclass(frozen=True)
class Step:
    """What a run of load through a tunnel came to."""

    outcome: Outcome
    exchanges: int
    misses: int
    overflows: int
    padding: float


class Tunnels:
    """A server with two clients' keys. Each has its own port, so that one can be watched alone."""

    def __init__(self, site: Site, shape: Schedule | None) -> None:
        self._site, self._folder = site, Path(mkdtemp(dir=site.scratch))
        self.log = self._folder / "events.log"
        for number in range(2):
            (self._folder / f"{number}.key").touch(0o600)
            (self._folder / f"{number}.key").write_text(keys.generate())
        self._shape: list[object] = ["--learn"]
        if shape:
            self._shape = ["--schedules", self._folder / "site.toml"]
            schedule.dump(shape, self._folder / "site.toml")

    def __enter__(self) -> "Tunnels":
        words = ["serve", "--listen", "127.0.0.1:0", "--listen", "127.0.0.2:0", *self._shape]
        words += ["--to", address.join(*self._site.to), "--key", self._folder, "--log", self.log]
        said = self._folder / "serve.txt"
        self.server = Instance([*words, *self._site.engine], said, self._site.prefixes[1])
        self.server.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.stop()

    @contextmanager
    def client(self, number: int) -> Iterator[tuple[Instance, int]]:
        """Yields it, and its TCP port."""
        words = ["connect", "--peer", self.server.status()["listen"][number], *self._site.engine]
        words += ["--local", "127.0.0.1:0", "--key", self._folder / f"{number}.key"]
        with Instance(words, self._folder / f"{number}.txt", self._site.prefixes[0]) as client:
            client.wait_until_up()
            [local] = client.status()["tunnels"][0]["local"].values()
            yield client, address.split(local)[1]

    @contextmanager
    def crowd(self) -> Iterator[Crowd]:
        with self.client(0) as (_, port), self._site.crowd(port) as crowd:
            crowd.open_all(self._site.urls[0])
            yield crowd

    def step(self, crowd: Crowd, rate: float, seconds: float) -> Step:
        before = self.server.status()["counters"]
        outcome = crowd.run(self._site.urls, rate, seconds)
        rise = Counter(self.server.status()["counters"]) - Counter(before)
        # A late indicator makes its reply late too.
        late = max(rise["late_indicators"], rise["late_writes"]) + rise["late_closes"]
        padding = rise["padding_sent"] / max(rise["bytes_sent"], 1)
        return Step(
            outcome, rise["exchanges"], late + rise["overflows"], rise["overflows"], padding
        )

    def settle(self) -> None:
        """A flow's last exchange is logged whole only once the flow has closed."""

        def closed() -> bool:
            count = self.server.status()["counters"]
            return bool(count["flows_opened"] == count["flows_closed"])

        self.server.wait(closed, "close its flows")


@dataclass(frozen=True)
class Survey:
    samples: samples.Samples
    exchanges_per_request: float
    asked: dict[Any, tuple[int, int]]  # by URL: its indicator, and the bytes of its body


def survey(site: Site) -> Survey:
    """Fetch each URL once, in learn mode."""
    urls = list(dict.fromkeys(site.urls))
    some = urls[:: -(-len(urls) // SURVEYED)]
    with Tunnels(site, None) as tunnels, tunnels.client(0) as (_, port):
        with site.crowd(port, 1) as crowd:
            first = crowd.play((0, url) for url in some)
        exchanges = tunnels.server.status()["counters"]["exchanges"]
        with site.crowd(port, min(site.connections, 8)) as crowd:
            rest = crowd.play((0, url) for url in set(urls) - set(some))
        tunnels.settle()
    if failed := [fetch.error for fetch in first + rest if fetch.error]:
        raise InputError(f"{len(failed):,} of {len(urls):,} URLs failed. The first: {failed[0]}")
    # GPace's clock is ours.
    ends = [fetch.done * SECOND for fetch in first]
    indicated = (e for e in eventlog.read(tunnels.log) if e.kind == eventlog.Kind.INDICATE)
    classes = {int(np.searchsorted(ends, event.time_ns)): event.value for event in indicated}
    asked = {fetch.url: (classes.get(n, 0), fetch.size) for n, fetch in enumerate(first)}
    # One connection's handshake and close are no part of each request's cost.
    each = max(round((exchanges - 2) / len(some)), 1)
    return Survey(samples.read([tunnels.log], THINK_NS), each, asked)


def _draft(found: Survey, base: Schedule, goal: fit.Goal) -> Schedule:
    """It has the right sizes, and replies early, so that it holds no server back."""
    seen = size_classes.rounded(found.samples, base)
    return fit.fit(seen, np.ones_like(seen.exchanges.first), base, replace(goal, miss_rate=0.4))


def peak(site: Site, found: Survey, base: Schedule, goal: fit.Goal, seconds: float) -> float:
    """The most requests a second through a tunnel, whose own work takes from the server's CPU."""
    draft = replace(_draft(found, base, goal), load=None)
    with Tunnels(site, draft) as tunnels, tunnels.crowd() as crowd:
        return crowd.run(site.urls, FLAT_OUT, seconds).served


def learn(
    site: Site, found: Survey, base: Schedule, goal: fit.Goal, rate: float, seconds: float
) -> tuple[Schedule, fit.Prediction | None]:
    """Fit to the server as it is when it is given `rate` requests a second, evenly spaced."""
    interval = round(SECOND / rate / found.exchanges_per_request / US) * US
    pace = Load(abi.FLOWS_MAX, min(interval, schedule.MAX_SPACING_NS))
    draft = _draft(found, base, goal)
    with Tunnels(site, replace(draft, load=pace)) as tunnels, tunnels.client(0) as (_, port):
        with site.crowd(port) as crowd:
            crowd.run(site.urls, OVERLOAD * rate, max(seconds, LEARN_SAMPLES * goal.enough / rate))
        tunnels.settle()
    loaded = size_classes.rounded(samples.read([tunnels.log], THINK_NS), draft)
    fitted, prediction = fit.fit_and_test(loaded, draft, goal)
    return replace(fitted, load=fit.load_of(loaded, fitted) or pace), prediction


def admitted(site: Schedule, found: Survey) -> float:
    """Requests a second."""
    assert site.load
    return SECOND / max(site.load.interval_ns, US) / found.exchanges_per_request


def kept(steps: Sequence[Step], miss_rate: float) -> bool:
    """False if there were more misses than twice this rate could well have given."""
    misses, exchanges = sum(s.misses for s in steps), sum(s.exchanges for s in steps)
    return bool(stats.binom.sf(misses - 1, exchanges, 2 * miss_rate) > 0.01)


def unlike_classmates(found: Survey, site: Schedule) -> list[Any]:
    """The two URLs of one class whose sizes differ most, or none if each is alone in its class."""
    limits, members = site.size_limits(), dict[int, list[Any]]()
    for url, (class_id, _) in sorted(found.asked.items(), key=lambda each: each[1][1]):
        if (size := schedule.size_of(class_id)) is not None:
            class_id = abi.size_class(next((n for n in limits if n >= size), limits[-1]))
        members.setdefault(class_id, []).append(url)
    pairs = [[urls[0], urls[-1]] for urls in members.values() if len(urls) > 1]
    return max(pairs, key=lambda p: found.asked[p[1]][1] - found.asked[p[0]][1], default=[])


def audit(
    site: Site,
    tunnels: Tunnels,
    crowd: Crowd,
    rate: float,
    pair: list[Any],
    flags: Sequence[object],
) -> dict[str, Any]:
    """Run `pacer verify` as a second client, while the crowd goes on. Returns its JSON.

    The caller judges the count of misses, which the crowd's are part of.
    """
    listing = site.scratch / "pair.txt"
    listing.write_text(f"small {pair[0].text}\nlarge {pair[1].text}\n")
    allowed = [f"--allow={counter.name}" for counter in counters.DEPARTURES]
    with tunnels.client(1) as (client, _), ThreadPoolExecutor(1) as pool:
        words = ["verify", listing, "--tunnel", client.pid, "--json", *allowed, *flags]
        background = pool.submit(crowd.run, site.urls, rate, 86400)
        try:
            time.sleep(1)
            command = [*site.prefixes[0], *PACER, *map(str, words)]
            done = subprocess.run(command, capture_output=True, text=True)
        finally:
            crowd.halt.set()
        background.result()
    if not done.stdout:
        why = done.stderr.strip().removeprefix("pacer: ")
        raise PacerError(f"the audit could not run: {why}; or give --no-audit")
    result: dict[str, Any] = json.loads(done.stdout)
    return result
