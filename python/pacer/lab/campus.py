"""A campus in network namespaces: clients, one border or two, and a server beyond them."""

import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Self

from ..config import keys
from .checkout import Unavailable
from .instance import Instance
from .namespaces import Namespace

CLIENTS = ("10.1.0.2", "10.1.0.3")
SERVER4, SERVER6 = "198.51.100.53", "2001:db8:5::53"
UNMAPPED = "198.51.100.99"  # the server has this address too
PREFIX = "2001:db8:b0::/64"

CONFIG = f"""
prefix = "{PREFIX}"
clients = ["10.1.0.0/16"]
inside = "lan"
outside = "wan"
secret = "border.key"

[policy]
tcp = "pass"
unmapped = "pass"
ipv6 = "drop"

[servers.lab]
ipv4 = "{SERVER4}"
ipv6 = "{SERVER6}"
"""


def _script(space: Namespace, *lines: str) -> None:
    command = [*space.prefix, "ip", "-batch", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


class Campus(ExitStack):
    """Packets leave through the first border, and come back through the last.

    A border's interfaces are `lan` and `wan`. With `transit`, a router stands before the server,
    and its interface `far` leads there. Links carry single packets, as wires do, and no trains.
    """

    def __init__(self, borders: int = 1, transit: bool = False) -> None:
        super().__init__()
        self._count, self._has_transit = borders, transit

    def __enter__(self) -> Self:
        try:
            self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="campus-")))
            (self.folder / "border.key").touch(0o600)
            (self.folder / "border.key").write_text(keys.generate())
            self._build()
        except BaseException:
            self.close()
            raise
        return self

    def _space(self, forwards: bool) -> Namespace:
        try:
            space = Namespace(self, ["unshare", "--net"], None)
        except Unavailable:
            raise Unavailable("this needs root, for network namespaces and BPF") from None
        space.run(
            f"sysctl net.ipv4.ip_forward={forwards:d} net.ipv6.conf.all.forwarding={forwards:d} "
            "net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0 "
            "net.ipv6.conf.default.accept_dad=0"
        )
        space.run("ip link set lo up")
        return space

    def _join(self, net: str, *ends: tuple[Namespace, str]) -> None:
        """The first end is host 1 of the network, and the second is host 2."""
        (near, name), (far, other) = ends
        near.run(f"ip link add name {name} type veth peer name {other} netns {far.pid}")
        for host, (space, device) in enumerate(ends, 1):
            _script(
                space,
                f"address add 10.{net}.{host}/24 dev {device}",
                f"address add fd00:{net.replace('.', ':')}::{host}/64 dev {device}",
                f"link set {device} gso_max_segs 1 up",
            )

    def _one_link(self) -> str:
        """A host has one link to all borders, and WireGuard answers where it was spoken to."""
        if self._count == 1:
            return "wire0"
        lines = ["link add site up type bridge", "address add fd00:1::2/64 dev site"]
        for n in range(self._count):
            lines += [f"address flush dev wire{n}", f"link set wire{n} master site"]
            lines.append(f"address add 10.1.{n}.2/24 dev site")
        _script(self.client, *lines)
        return "site"

    def _build(self) -> None:
        self.client, self.server = self._space(False), self._space(False)
        self.borders = [self._space(True) for _ in range(self._count)]
        self.transit = self._space(True) if self._has_transit else self.server
        for n, border in enumerate(self.borders):
            self._join(f"1.{n}", (border, "lan"), (self.client, f"wire{n}"))
            self._join(f"9.{n}", (self.transit, f"wire{n}"), (border, "wan"))
            _script(
                border,
                f"route add default via 10.9.{n}.1",
                f"route add default via fd00:9:{n}::1",
                f"route add 10.1.0.0/16 via 10.1.{n}.2",
            )
        _script(
            self.client,
            f"address add {CLIENTS[1]}/24 dev {self._one_link()}",
            "route add default via 10.1.0.1",
            "route add default via fd00:1::1",
        )
        _script(
            self.server,
            *(f"address add {a} dev lo" for a in (SERVER4, f"{SERVER6} nodad", UNMAPPED)),
        )
        last = self._count - 1
        _script(
            self.transit,
            f"route add 10.1.0.0/16 via 10.9.{last}.2",
            f"route add 2001:db8:b0::/48 via fd00:9:{last}::2",
        )
        if not self._has_transit:
            # Not all servers take care to reply from the address that they were called at.
            _script(
                self.server, f"route change 2001:db8:b0::/48 via fd00:9:{last}::2 src {SERVER6}"
            )
        else:
            self._join("8.0", (self.transit, "far"), (self.server, "wire0"))
            _script(
                self.transit, *(f"route add default via {a}" for a in ("10.8.0.2", "fd00:8::2"))
            )
            _script(
                self.server,
                *(f"route add default via {a}" for a in ("10.8.0.1", f"fd00:8::1 src {SERVER6}")),
            )

    def finish_checksums(self) -> None:
        """Have the ends fill in their checksums and verify others', which veth lets them skip."""
        devices = [
            (self.client, "wire0"),
            (self.server, f"wire{0 if self._has_transit else self._count - 1}"),
        ]
        for space, device in devices:
            space.run(f"ethtool --offload {device} tx off rx off")

    def start(self, config: str = CONFIG, which: int = 0, first: str = "") -> Instance:
        """Run a border, until the campus closes. `first` is Python that runs before it does."""
        path = self.folder / f"border{which}.toml"
        path.write_text(config)
        prefix = self.borders[which].prefix
        if first:
            code = f"{first}\nimport sys, pacer.main\nsys.exit(pacer.main.main(sys.argv[4:]))"
            prefix = [*prefix, sys.executable, "-c", code]
        return self.enter_context(
            Instance(["border", "run", path], path.with_suffix(".log"), prefix)
        )

    @contextmanager
    def running(self, space: Namespace, *words: object) -> Iterator[subprocess.Popen[bytes]]:
        with (
            (self.folder / f"{Path(str(words[0])).name}.log").open("ab") as log,
            subprocess.Popen([*space.prefix, *map(str, words)], stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.terminate()

    def dns_server(self, hosts: Path) -> AbstractContextManager[subprocess.Popen[bytes]]:
        """It knows only the names in `hosts`, and logs questions to dnsmasq.log."""
        return self.running(
            self.server,
            *("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file="),
            *("--user=root", "--no-resolv", "--no-hosts", f"--addn-hosts={hosts}"),
            *("--log-queries", "--log-facility=-"),
        )

    def udp(self, space: Namespace, host: str, port: int = 0) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound: socket.socket = self.enter_context(space.socket(socket.SOCK_DGRAM, family))
        bound.bind((host, port))
        bound.settimeout(30)
        return bound


def counters(border: Instance) -> dict[str, int]:
    return {
        sample["name"].removeprefix("pacer_border_").removesuffix("_total"): int(sample["value"])
        for sample in border.status()["samples"]
    }
