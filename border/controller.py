"""Keeps the programs attached and their keys and servers current, and reports on them.

Three threads take turns under one lock: the main one rotates keys and watches interfaces, another
waits for DNS, and the third answers `pacer status` and `pacer reload`.
"""

import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from ..base.errors import InputError, PacerError
from ..base.log import say
from ..base.prometheus import Sample, Sampled
from ..runtime import keynode, service
from . import host, names, report, servers
from .config import load
from .datapath import Datapath
from .keys import Keyring
from .libbpf import Place

TICK = 0.5  # seconds
SAVE_EVERY = 60


class Border:
    """One configuration's programs. A reload makes another, which takes over with no gap."""

    def __init__(self, path: Path, records: dict[str, names.Record]) -> None:
        """Does all that may fail or wait, but attaches nothing."""
        self.config, self.records = load(path), records
        self.keyring = Keyring(self.config)
        # The node may answer later, and until then protected packets must be dropped.
        with suppress(keynode.Withheld):
            self.keyring.open()
        if faults := list(host.faults(self.config, host.links())):
            raise PacerError("\n".join(f"{path}: {fault}" for fault in faults))
        self.records = self.ask_names()
        self.pairs = servers.Pairs()
        self.troubles: dict[str, list[str]] = {}  # by the duty that found them
        self.attached: dict[Place, int] = {}
        self._save_at = 0.0
        self.datapath = Datapath(self.config)

    @contextmanager
    def duty(self, name: str) -> Iterator[list[str]]:
        """A duty that fails is reported and tried again, and holds up no other."""
        found: list[str] = []
        try:
            yield found
        except (PacerError, OSError) as error:
            found.append(str(error))
        before, self.troubles[name] = self.troubles.get(name, []), found
        for problem in found:
            if problem not in before:
                say(problem)
        if before and not found:
            say(f"no more trouble with {name}")

    def rotate(self) -> None:
        with self.duty("keys"):
            live = {}
            try:
                live = self.keyring.live()
            finally:
                self.datapath.set_keys(live)
        if self.keyring.ratchet and self.config.state and time.monotonic() >= self._save_at:
            self._save_at = time.monotonic() + SAVE_EVERY
            with self.duty("the state"):
                self.keyring.ratchet.save(self.config.state)

    def map_servers(self, records: dict[str, names.Record]) -> None:
        with self.duty("servers") as found:
            self.records, self.pairs = records, servers.pair(self.config, records)
            found += self.pairs.problems
            self.datapath.set_servers(self.pairs)

    def attach(self) -> None:
        """Also to an interface that has been made anew, or has lost its filters."""
        links = host.links()
        mtus = [links[name].mtu for name in self.config.outside if name in links]
        own = [address for link in links.values() for address in link.addresses]
        self.datapath.set_links(min(mtus, default=1280), own)
        with self.duty("the machine") as found:
            found += [*host.faults(self.config, links), *host.hindrances(self.config)]
        places = host.places(self.config, links)
        self.attached = {place: n for place, n in self.attached.items() if place in places}
        for place, (program, interface) in places.items():
            if place not in self.attached or place.occupant() != self.attached[place]:
                if place in self.attached:
                    say(f"{interface} had lost the program {program}, so clients may have shown")
                descriptor = self.datapath.programs.program(program)
                self.attached[place] = host.attach(place, descriptor, interface)

    def ask_names(self) -> dict[str, names.Record]:
        wanted = [server.name for server in self.config.servers if server.name]
        return names.refreshed(self.records, wanted, self.config.resolver)


def check(path: Path) -> tuple[list[str], list[str]]:
    """What `run` would do, and its problems. The programs are loaded, but attached to nothing."""
    border = Border(path, {})
    with closing(border.datapath):
        border.keyring.live()
        pairs = servers.pair(border.config, border.records)
        lines = list(report.describe(border.config, border.keyring, pairs))
        return lines, [*host.hindrances(border.config), *pairs.problems]


class Controller:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._earlier: Counter[str] = Counter()  # what the programs before a reload counted
        self.border = Border(path, {})

    def start(self) -> None:
        self.border.map_servers(self.border.records)
        self.border.rotate()
        self.border.attach()
        host.detach(keep=self.border.attached)

    def reload(self) -> str:
        new = Border(self._path, self.border.records)
        with self._lock:
            old, self.border = self.border, new
            try:
                if new.config.metrics != old.config.metrics:
                    raise InputError(f"{self._path}: a change of metrics needs a restart")
                new.keyring.open()
                new.keyring.follow(old.keyring)
                self.start()
            except (PacerError, OSError):
                old, self.border = new, old
                self.border.attached.clear()
                self.start()
                raise
            finally:
                self._earlier.update(old.datapath.counters())
                old.datapath.close()
        return f"{len(new.pairs.forward)} servers' addresses"

    def tick(self) -> None:
        with self._lock:
            self.border.rotate()
            with self.border.duty("the filters"):
                self.border.attach()

    def keep_names_fresh(self) -> NoReturn:
        while True:
            time.sleep(TICK)
            border = self.border
            records = border.ask_names()
            with self._lock:
                if border is self.border and records != border.records:
                    border.map_servers(records)

    def describe(self) -> list[str]:
        with self._lock:
            return list(report.describe(self.border.config, self.border.keyring, self.border.pairs))

    def problems(self) -> list[str]:
        return [problem for found in list(self.border.troubles.values()) for problem in found]

    def samples(self) -> list[Sample]:
        with self._lock:
            counts = self._earlier + Counter(self.border.datapath.counters())
            return list(report.samples(counts, self.border.pairs, len(self.problems())))

    def close(self) -> None:
        self._lock.acquire()  # for good: the programs are about to go
        self.border.datapath.close()


def run(path: Path) -> NoReturn:
    """Until SIGINT or SIGTERM, which raise KeyboardInterrupt."""
    load(path)  # a mistake in the file is named first, to any user
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with host.exclusively(), closing(Controller(path)) as controller:
        controller.start()
        with service.reporting(
            "border",
            Sampled(controller.samples),
            metrics=controller.border.config.metrics,
            describe=controller.describe,
            problems=controller.problems,
            reload=controller.reload,
        ):
            for line in controller.describe():
                say(line)
            fetcher = threading.Thread(target=controller.keep_names_fresh, daemon=True)
            fetcher.start()
            while fetcher.is_alive():
                controller.tick()
                time.sleep(TICK)
    raise PacerError("the thread that keeps names fresh has failed; please report it")
