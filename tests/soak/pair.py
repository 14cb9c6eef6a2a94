"""One tunnel under load. One end restarts in each round, and the other lives on to be measured."""

import os
import random
import re
import signal
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from pacer.lab.faults import FaultyRelay
from pacer.lab.servers import free_ports, tcp_server
from pacer.lab.tunnel import connect, make_key, serve

from . import traffic

SCHEDULE = f"""
[default]
grid = "20ms"
decide = "10ms"
delay = "20ms"
spacing = "1ms"

[class.{traffic.CLASS}]
cells = 24
"""
# Long epochs, so that eight engines spin on a small part of one CPU.
ENGINE = ["--epoch", "5ms", "--guard", "100us", "--guard-cap", "200us"]
# A server takes its rings in turn, so its memory rises until it has used each of them once.
ENGINE += ["--flows", "64"]
VISITORS = 6
LOSSES = (0, 0.01, 0.05)
ENDINGS = ("stop", "hypaced", "gpaced")
RECOVERY = 20  # seconds after a restart in which a reset is excused


class Sample(NamedTuple):
    memory_kb: int  # resident, files aside
    descriptors: int


def measure(instance):
    """Of pacer, hypaced and gpaced together."""
    folders = [Path(f"/proc/{pid}") for pid in (instance.pid, *instance.daemons().values())]
    status = "".join((folder / "status").read_text() for folder in folders)
    return Sample(
        sum(map(int, re.findall(r"^Rss(?:Anon|Shmem):\s*(\d+)", status, re.MULTILINE))),
        sum(len(os.listdir(folder / "fd")) for folder in folders),
    )


class Pair(ExitStack):
    def __init__(self, folder, mode, restarting):
        super().__init__()
        self.name = f"{mode}, {restarting} restarts"
        self.tally, self.faults, self.samples = Counter(), [], []
        self._folder, self._mode, self._restarting = folder, mode, restarting
        self._lock = threading.Lock()
        self._excused_until = 0.0
        self._ends = {}

    def start(self):
        self._folder.mkdir()
        schedule = self._folder / "site.toml"
        schedule.write_text(SCHEDULE)
        cover = ["--cover", "4mbit", "--cover-up", "1mbit"]
        self._shape = cover if self._mode == "cover" else ["--schedules", schedule]
        self._key = make_key(self._folder / "client.key")
        self._backend = self.enter_context(tcp_server(self._answer))
        self._server_port, [self._port] = 0, free_ports(1)
        self._start("server")
        self._server_port = self._ends["server"].port
        self._relay = self.enter_context(FaultyRelay(self._server_port))
        self._start("client")
        self._ends["client"].wait_until_up()

    def _start(self, end):
        common = self._folder, self._key
        if end == "server":
            made = serve(*common, self._backend, *self._shape, *ENGINE, listen=self._server_port)
        else:
            made = connect(*common, self._relay.port, "--rekey-log2=10", *ENGINE, local=self._port)
        self._ends[end] = self.enter_context(made)

    @property
    def survivor(self):
        return self._ends["client" if self._restarting == "server" else "server"]

    def _count(self, **counts):
        with self._lock:
            self.tally.update(counts)

    def _answer(self, connection):
        try:
            traffic.answer(connection)
        except ConnectionError:
            pass  # the visitor judges whether there was cause
        except Exception as error:
            self.faults.append(f"the server saw {error!r}")

    def _visit(self, seed, until):
        choices = random.Random(f"{self.name} {seed}")
        while time.monotonic() < until:
            began = time.monotonic()
            try:
                for size in traffic.visit(self._port, choices):
                    self._count(bytes=size)
                self._count(connections=1)
            except ConnectionRefusedError:
                time.sleep(0.5)
            except ConnectionError as error:
                self._count(cut=1)
                if began > self._excused_until:
                    self.faults.append(f"with no restart, a client saw {error!r}")
            except Exception as error:
                self.faults.append(f"a client saw {error!r}")
            time.sleep(choices.uniform(0, 0.3))

    def _restart(self, ending):
        self._excused_until = float("inf")
        old = self._ends[self._restarting]
        if ending != "stop":
            os.kill(old.daemons()[ending], signal.SIGKILL)
            old.process.wait(60)
        old.stop()
        self._start(self._restarting)
        self._excused_until = time.monotonic() + RECOVERY
        self._count(restarts=1)

    def _is_idle(self):
        reports = [end.status() for end in self._ends.values()]
        return not any(r["engine"]["sockets"] or r["tunnels"][0]["flows"] for r in reports)

    def run_round(self, number, seconds):
        """Load the tunnel, restart an end, let all flows end, and measure the other end."""
        until, before = time.monotonic() + seconds, self.tally["connections"]
        self._relay.loss = LOSSES[number % len(LOSSES)]
        self._relay.packets.clear()
        visitors = [
            threading.Thread(target=self._visit, args=[(number, each), until], daemon=True)
            for each in range(VISITORS)
        ]
        for visitor in visitors:
            visitor.start()
        time.sleep(seconds / 6)
        self._relay.rebind()
        time.sleep(seconds / 6)
        self._restart(ENDINGS[number // len(LOSSES) % len(ENDINGS)])
        for visitor in visitors:
            visitor.join()
        self.survivor.wait(self._is_idle, "free its flows")
        if self.tally["connections"] == before:
            self.faults.append(f"no connection got through in round {number}")
        # The answer to a status takes a descriptor for a moment.
        time.sleep(1)
        self.samples.append(measure(self.survivor))
