"""A live tunnel on loopback, made with the commands that a user would run."""

import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..base import address, textfile
from ..config import keys
from . import instance
from .faults import FaultyRelay

# A real-time engine would starve the rest of a small machine.
POLITE = ["--priority", "0"]
# An engine spins for its guard. Several that run for long must leave each other some CPU.
CALM = ["--epoch", "5ms", "--guard", "400us", "--guard-cap", "600us"]


def pacer(*words, cwd=None, prefix=()):
    """Run a command to its end."""
    command = [*prefix, *instance.PACER, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=cwd)


def make_key(path):
    path.touch(0o600)
    path.write_text(keys.generate())
    return path


class Identities:
    """Stands for a key in serve() and connect(): a server that allows one client, alice."""

    def __init__(self, folder):
        self.folder, self.clients = folder, folder / "clients"
        self.clients.mkdir()
        self.server = self.make("server", folder)
        self.server_key = folder / "server.pub"
        self.alice = self.make("alice", self.clients)
        self.serving = ["--identity", self.server, "--allow", self.clients]
        self.calling = ["--server-key", self.server_key, "--identity", self.alice]

    def make(self, name, public_folder):
        """Return the file of a new identity."""
        path = self.folder / f"{name}.key"
        path.touch(0o600)
        path.write_text(keys.generate(keys.PRIVATE))
        public = keys.text_of(keys.Identity.load(path).public, keys.PUBLIC)
        textfile.write_text(public_folder / f"{name}.pub", public + "\n")
        return path


def port_of(text):
    return address.split(text)[1]


class Instance(instance.Instance):
    def __exit__(self, kind, *_):
        self.stop()
        if kind:
            print(f"--- {' '.join(self.process.args[3:])}\n{self.log()}")

    @property
    def port(self):
        """A server's UDP port, or else a client's first TCP port."""
        status = self.status()
        return port_of((status["listen"] or list(status["tunnels"][0]["local"].values()))[0])

    def counters(self):
        return self.status()["counters"]

    def departures(self):
        return {name: count for name, count in self.status()["departures"].items() if count}

    def wait_for_log(self, text):
        self.wait(lambda: text in self.log(), f"say {text!r}")

    def daemons(self):
        """The process ids of its children, by name."""
        listed = subprocess.check_output(["ps", "-o", "comm=,pid=", "--ppid", str(self.pid)])
        return {name: int(pid) for name, pid in map(str.split, listed.decode().splitlines())}

    def crash(self):
        """End it as a power cut would, with no word to its peers."""
        for pid in (self.daemons()["hypaced"], self.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    @contextmanager
    def suspended(self):
        pids = [self.pid, *self.daemons().values()]
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)


def _log_in(folder, command):
    return folder / f"{command}-{len(list(folder.glob(f'{command}-*.log')))}.log"


def _address(port_or_text):
    return f"127.0.0.1:{port_or_text}" if isinstance(port_or_text, int) else port_or_text


def serve(folder, key, to, *flags, listen=0, prefix=()):
    """An address is text, or a port on 127.0.0.1."""
    words = ["serve", "--listen", _address(listen), "--to", _address(to)]
    words += key.serving if isinstance(key, Identities) else ["--key", key]
    return Instance([*words, *POLITE, *flags], _log_in(folder, "serve"), prefix)


def connect(folder, key, peer, *flags, local=0, prefix=()):
    words = ["connect", "--peer", _address(peer), "--local", _address(local)]
    words += key.calling if isinstance(key, Identities) else ["--key", key]
    return Instance([*words, *POLITE, *flags], _log_in(folder, "connect"), prefix)


def up(config, prefix=()):
    """The file should set priority = 0 under [engine]."""
    return Instance(["up", config], _log_in(config.parent, "up"), prefix)


class Tunnel(ExitStack):
    """`with Tunnel(tmp_path, web.port, "--cover", "20mbit") as tunnel:` then use tunnel.port.

    `flags` go to `pacer serve`. `schedule` is the text of a site.toml, and stands for --schedules.
    With `relay`, cells pass through tunnel.relay, a FaultyRelay. With `between`, a client's and a
    server's namespace, the ends run in those. `prefixes` go before the client's and the server's
    commands. With `identities`, tunnel.key is an Identities.
    """

    def __init__(
        self,
        folder,
        to,
        *flags,
        schedule=None,
        client_flags=(),
        relay=False,
        between=None,
        prefixes=((), ()),
        identities=False,
    ):
        super().__init__()
        self._host = between[1].address if between else "127.0.0.1"
        self._client_prefix, self._server_prefix = (
            [*(between[end].prefix if between else ()), *prefixes[end]] for end in (0, 1)
        )
        self.folder = Path(tempfile.mkdtemp(prefix="tunnel-", dir=folder))
        self.key = Identities(self.folder) if identities else make_key(self.folder / "client.key")
        self.schedule = self.folder / "site.toml"
        if schedule is not None:
            self.schedule.write_text(schedule)
            flags = (*flags, "--schedules", self.schedule)
        self._to, self._flags, self._client_flags, self.relay = to, flags, client_flags, relay
        self.server_port = 0

    def __enter__(self):
        try:
            self.start_server()
            if self.relay:
                self.relay = self.enter_context(FaultyRelay(self.server_port))
            peer = self.relay.port if self.relay else f"{self._host}:{self.server_port}"
            client = connect(
                self.folder, self.key, peer, *self._client_flags, prefix=self._client_prefix
            )
            self.client = self.enter_context(client)
            self.client.wait_until_up()
            self.port = self.client.port
        except BaseException:
            self.close()
            raise
        return self

    def start_server(self):
        """After the first, on the same port."""
        where = {"listen": f"{self._host}:{self.server_port}", "prefix": self._server_prefix}
        server = serve(self.folder, self.key, self._to, *self._flags, **where)
        self.server = self.enter_context(server)
        self.server_port = self.server.port
