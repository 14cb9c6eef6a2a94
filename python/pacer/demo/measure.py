"""Fetches each page directly and through a tunnel, and records both."""

import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from .. import abi
from ..base import address, textfile
from ..base.errors import PacerError
from ..base.units import MS, US
from ..config import keys, schedule
from ..config.schedule import Class, Schedule, Timing
from ..lab.instance import Instance
from ..lab.relay import Packet, Relay, tapped
from . import site

CLASS = 1
HEADER_BYTES = 512
ATTEMPTS = 4  # at each fetch


@dataclass
class Visit:
    packets: list[Packet]
    seconds: float  # until the client had the page
    # What the tunnel counted that may have changed this visit's shape.
    upsets: Counter[str] = field(default_factory=Counter)

    def size(self) -> int:
        return sum(packet.size for packet in self.packets)

    def cells(self, upward: bool) -> int:
        return sum(p.upward == upward and p.size > abi.SHORT_CELL for p in self.packets)


@dataclass
class Result:
    schedule: Schedule
    direct: list[Visit] = field(default_factory=list)
    shaped: list[Visit] = field(default_factory=list)
    repeats: int = 0  # visits that were made again, because they were upset
    departures: Counter[str] = field(default_factory=Counter)


def _schedule(largest: int) -> Schedule:
    """The times suit a server in Python, on a busy machine."""
    cells = schedule.cells_for(largest + HEADER_BYTES)
    default = Timing(request_cells=2, decide_ns=20 * MS, delay_ns=25 * MS, cells=2)
    reply = Class(default.delay_ns, cells, min(400 * US, 100 * MS // cells))
    return Schedule(grid_ns=15 * MS, default=default, classes={CLASS: reply})


def _fetch(port: int, path: str, page: bytes) -> float:
    began = time.monotonic()
    with closing(site.client(port)) as connection:
        try:
            if site.fetch(connection, path) != page:
                raise PacerError("a page arrived damaged; this is a bug, so please report it")
        except (OSError, HTTPException) as error:
            raise PacerError(f"a page did not arrive: {error}") from None
        return time.monotonic() - began


class Tunnel:
    def __init__(self, stack: ExitStack, backend: int, shape: Schedule) -> None:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="pacer-demo-")))
        identity, schedules = keys.Identity.new(), folder / "site.toml"
        private, public = folder / "server.key", folder / "server.pub"
        textfile.write_text(private, keys.text_of(identity.secret, keys.PRIVATE), 0o600)
        textfile.write_text(public, keys.text_of(identity.public, keys.PUBLIC))
        schedule.dump(shape, schedules)

        def start(line: str, *more: object) -> Instance:
            words = [*line.split(), *more]
            return stack.enter_context(Instance(words, folder / f"{words[0]}.log"))

        serving = f"serve --listen 127.0.0.1:0 --to 127.0.0.1:{backend} --allow-anyone"
        server = start(serving, "--identity", private, "--schedules", schedules)
        self.relay = stack.enter_context(Relay(address.split(server.status()["listen"][0])[1]))
        # A keep-alive or a new session would add a cell to whichever visit it fell in.
        calling = f"connect --peer 127.0.0.1:{self.relay.port} --local 127.0.0.1:0"
        self.client = start(f"{calling} --keepalive 20s --renew 5min", "--server-key", public)
        self.client.wait_until_up()
        self.port = address.split(self.client.status()["tunnels"][0]["local"]["0"])[1]
        self.ends = server, self.client

    def total(self, group: str) -> Counter[str]:
        return sum((Counter(end.status()[group]) for end in self.ends), Counter())

    def _upsets(self) -> Counter[str]:
        upsets, counters = self.total("departures"), self.total("counters")
        del upsets["late_batches"]  # these move cells, but add none
        upsets["retransmissions"] = counters["retransmissions"]
        # A flow has one for its page and one for its FINs. A third means that a grid point fell
        # between the client's connect and its request.
        upsets["extra exchanges"] = counters["exchanges"] - 2 * counters["flows_opened"]
        return upsets

    def _is_idle(self) -> bool:
        counters = self.total("counters")
        return counters["flows_closed"] == counters["flows_opened"]

    def visit(self, path: str, page: bytes) -> Visit:
        before, began = self._upsets(), time.time()
        seconds = _fetch(self.port, path, page)
        time.sleep(0.2)  # asking for the status would disturb the closing exchange
        self.client.wait(self._is_idle, "close a flow")
        upsets = self._upsets() - before
        return Visit(self.relay.between(began, time.time()), seconds, upsets)


def measure(files: list[Path]) -> Result:
    pages = {f"/{number}": file.read_bytes() for number, file in enumerate(files)}
    result = Result(_schedule(max(map(len, pages.values()))))
    with ExitStack() as stack:
        backend = stack.enter_context(site.serving(pages, CLASS))
        for path, page in pages.items():
            _fetch(backend, path, page)  # to warm Python up
            packets: list[Packet] = []
            with tapped(backend, packets) as port:
                result.direct.append(Visit(packets, _fetch(port, path, page)))

        tunnel = Tunnel(stack, backend, result.schedule)
        tunnel.visit(*next(iter(pages.items())))  # to open the congestion window
        for path, page in pages.items():
            visit = tunnel.visit(path, page)
            for _ in range(ATTEMPTS - 1):
                if visit.upsets:
                    visit = tunnel.visit(path, page)
                    result.repeats += 1
            result.shaped.append(visit)
        result.departures = tunnel.total("departures")
    return result
