"""Both ends of a few tunnels in one process, so that a scenario holds both applications' sockets.

It runs in the VMs too, so it needs nothing but the standard library and `pacer`.
"""

import os
import re
import socket
import struct
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pacer import abi, config
from pacer.config import keys
from pacer.runtime import engine as backend
from pacer.runtime.tenant import Tenant

PATIENCE = 90  # seconds; nothing that works takes this long, even emulated on a busy machine
SMALL, LARGE = 7, 9  # classes
CELLS = {0: 2, SMALL: 11, LARGE: 30}
MODES = ("quick", "cover")

# Services.
PLAIN, REFUSING, PROXIED, DUAL_STACK, IPV6 = range(5)


def schedule(decide_ms):
    classes = "".join(f"[class.{n}]\ncells = {CELLS[n]}\n" for n in (SMALL, LARGE))
    return f"""format = 1
        [default]
        request_cells = 2
        decide = "{decide_ms}ms"
        delay = "{decide_ms + 10}ms"
        cells = {CELLS[0]}
        spacing = "50us"
        {classes}"""


# No indicator is in time for `quick`, and every one is for `patient`.
SHAPES = {
    "quick": 'schedules = "quick.toml"',
    "patient": 'schedules = "patient.toml"',
    "cover": 'cover = "5mbit"\nburst = "200ms"',
    "learn": "learn = true",
}


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


@contextmanager
def as_user(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def abort(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def is_reset(connection):
    """Read to the end, and say whether that was RST and not FIN."""
    try:
        while connection.recv(1 << 16):
            pass
    except ConnectionResetError:
        return True
    return False


def _listen_on_ipv6(host):
    """None where this machine has no IPv6."""
    try:
        return socket.create_server((host, 0), family=socket.AF_INET6, dualstack_ipv6=True)
    except (OSError, ValueError):
        return None


def _children():
    names = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            pid, name, parent = re.match(r"(\d+) \((.*)\) . (\d+)", path.read_text(), re.S).groups()
            if int(parent) == os.getpid():
                names[int(pid)] = name
    return names


class Rig(ExitStack):
    """`server` and `client` are Tenants, with one tunnel for each of SHAPES."""

    def __init__(self, folder, gpace, flows=256, backend_listener=None):
        super().__init__()
        self.folder, self.gpace = Path(tempfile.mkdtemp(dir=folder)), gpace
        self.daemons = {}  # process ids, by "server" or "client", then by name
        self.log = self.folder / "events.log"
        self._engine = f'''[engine]
            gpace = "{gpace}"
            priority = 0
            epoch = "5ms"
            guard = "500us"
            guard_cap = "500us"  # timing is not tested here, and spinning costs CPU
            memory = "16MiB"
            flows = {flows}
        '''
        refusing = socket.socket()
        refusing.bind(("127.0.0.1", 0))
        self.backends = {
            PLAIN: backend_listener or socket.create_server(("127.0.0.1", 0), backlog=1024),
            REFUSING: refusing,
            PROXIED: socket.create_server(("127.0.0.1", 0)),
            DUAL_STACK: _listen_on_ipv6("::ffff:127.0.0.1"),
            IPV6: _listen_on_ipv6("::1"),
        }
        self.backends = {n: each for n, each in self.backends.items() if each}
        for each in self.backends.values():
            self.enter_context(each).settimeout(PATIENCE)

    def __enter__(self):
        with ExitStack() as undo:
            undo.callback(self.close)
            (self.folder / "quick.toml").write_text(schedule(1))
            (self.folder / "patient.toml").write_text(schedule(2000))
            for name in SHAPES:
                (self.folder / f"{name}.key").write_text(keys.generate())
            self.server = self._start("server", self.server_text())
            self.client = self._start("client", self._client_text())
            undo.pop_all()
        return self

    def server_text(self, services=None):
        text = f'listen = "127.0.0.1:0"\nlog = "{self.log}"\n{self._engine}'
        for number in services or self.backends:
            host = "[::1]" if number == IPV6 else "127.0.0.1"
            text += f'[service.{number}]\nto = "{host}:{self.backends[number].getsockname()[1]}"\n'
            text += "proxy_protocol = true\n" * (number == PROXIED)
        for name, shape in SHAPES.items():
            text += f'[shape.{name}]\n{shape}\n[client.{name}]\nkey = "{name}.key"\n'
            text += f'shape = "{name}"\n'
        return text

    def _client_text(self):
        local = ", ".join(f'{number} = "127.0.0.1:0"' for number in self.backends)
        return self._engine + "".join(
            f'[server.{name}]\npeer = "{self.server.listen[0]}"\nkey = "{name}.key"\n'
            f"local = {{ {local} }}\n"
            for name in SHAPES
        )

    def load(self, name, text):
        path = self.folder / f"{name}.toml"
        path.write_text(f"format = 1\n{text}")
        return config.load(path)

    def _start(self, name, text):
        settings = self.load(name, text)
        before = _children()
        tenant = Tenant(self.enter_context(backend.attached(settings)), settings, None)
        self.daemons[name] = {each: pid for pid, each in _children().items() - before.items()}
        tenant.apply(settings)
        return tenant

    def tunnel(self, shape):
        """Its number, which is the same at both ends."""
        return next(n for n, peer in self.client.peers.items() if peer.name == shape)

    def entrance(self, shape, service=PLAIN):
        return self.client.local[self.tunnel(shape), service]

    def dial(self, shape, service=PLAIN):
        connection = socket.socket()
        connection.settimeout(PATIENCE)
        try:
            connection.connect(("127.0.0.1", self.entrance(shape, service).port))
        except OSError:
            connection.close()
            raise
        return connection

    def accept(self, service=PLAIN):
        connection, _ = self.backends[service].accept()
        connection.settimeout(PATIENCE)
        return connection

    def pair(self, shape, service=PLAIN, request=b""):
        """The client's socket and the server's, which has read `request`."""
        client = self.dial(shape, service)
        client.sendall(request)
        server = self.accept(service)
        assert receive(server, len(request)) == request
        return client, server

    def watch(self, name, tenant=None):
        """Return a function that says how much a counter has risen since now."""
        control = (tenant or self.server).control
        before = control.counters()[name]
        return lambda: control.counters()[name] - before

    def blocks_in_use(self):
        """Of the server's tx and rx pools, then the client's."""
        return [
            count
            for control in (self.server.control, self.client.control)
            for count in (
                control.guest().tx_blocks_used,
                control.call(abi.Op.COUNTERS, abi.Counters()).rx_blocks_used,
            )
        ]

    def wait_for_sockets(self, count=0):
        controls = self.server.control, self.client.control
        eventually(lambda: all(c.guest().sockets == count for c in controls), f"{count} sockets")

    def settle(self):
        """Wait until every flow is gone, and has given back all that it took."""
        controls = self.server.control, self.client.control
        self.wait_for_sockets()
        eventually(
            lambda: not any(c.tunnel(n).flows for c in controls for n in self.client.peers),
            "flows to end",
        )
        eventually(lambda: not any(self.blocks_in_use()), "blocks to be freed")


def receive(connection, count=None):
    """So many bytes, or all up to the stream's end."""
    data = bytearray()
    while count is None or len(data) < count:
        chunk = connection.recv(1 << 18 if count is None else min(count - len(data), 1 << 18))
        if not chunk:
            break
        data += chunk
    return bytes(data)
