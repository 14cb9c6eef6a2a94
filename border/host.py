"""The router that the border runs on: its interfaces and settings, and the filters' places."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from ipaddress import ip_network
from pathlib import Path
from typing import Any, NamedTuple

from ..base.errors import PacerError
from .config import Config, Network
from .datapath import NEEDS_PRIVILEGE
from .libbpf import EGRESS, INGRESS, Place

LOCKS = Path("/run/pacer-border")
# Each program's side, direction and handle. Later versions must find these, to replace them.
PROGRAMS = {
    "guard": ("outside", EGRESS, 0xB0D3),
    "inbound": ("outside", INGRESS, 0xB0D2),
    "outbound": ("inside", INGRESS, 0xB0D1),
}


class Link(NamedTuple):
    number: int
    mtu: int
    is_ethernet: bool
    addresses: tuple[Network, ...]


def _iproute(program: str, *words: str) -> list[dict[str, Any]]:
    path = shutil.which(program, path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")
    if not path:
        raise PacerError(f"the border needs the program {program}; install iproute2")
    done = subprocess.run([path, "-json", *words], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise PacerError(f"`{program} {' '.join(words)}` failed: {done.stderr.strip()}")
    return list(json.loads(done.stdout or "[]"))


def links() -> dict[str, Link]:
    return {
        link["ifname"]: Link(
            link["ifindex"],
            link["mtu"],
            link["link_type"] == "ether",
            tuple(ip_network(each["local"]) for each in link["addr_info"] if "local" in each),
        )
        for link in _iproute("ip", "address")
    }


def _sysctl(name: str) -> int:
    path = Path("/proc/sys/net", name)
    return int(path.read_text()) if path.exists() else 0


def faults(config: Config, found: Mapping[str, Link]) -> Iterator[str]:
    """What keeps the programs from being attached."""
    for name in (*config.inside, *config.outside):
        if name not in found:
            yield f"there is no interface {name}; this machine has {', '.join(found)}"
        elif not found[name].is_ethernet:
            yield f"{name} is not Ethernet; name the Ethernet, VLAN, bond or bridge interface"
    for name, link in found.items():
        for address in link.addresses:
            if address[0] in config.prefix:
                yield f"{name} has {address[0]}, in the prefix; give the border a prefix of its own"


def hindrances(config: Config) -> Iterator[str]:
    """What keeps the kernel from routing the packets that the programs make."""
    if not _sysctl("ipv6/conf/all/forwarding"):
        yield "IPv6 is not forwarded; run sysctl net.ipv6.conf.all.forwarding=1"
    routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
    defaults = {route[0] for route in routes if route[7] == "00000000"}
    for name in config.outside:
        if not _sysctl(f"ipv4/conf/{name}/forwarding"):
            yield f"IPv4 is not forwarded from {name}; run sysctl net.ipv4.ip_forward=1"
        mode = max(_sysctl(f"ipv4/conf/{each}/rp_filter") for each in ("all", name))
        if (mode == 1 and name not in defaults) or (mode == 2 and not defaults):
            yield f"rp_filter drops replies, as no IPv4 default route uses {name}; set it to 0"


def places(config: Config, found: Mapping[str, Link]) -> dict[Place, tuple[str, str]]:
    """Where programs belong, with the program's name and the interface's."""
    return {
        Place(found[name].number, point, handle): (program, name)
        for program, (side, point, handle) in PROGRAMS.items()
        for name in getattr(config, side)
        if name in found and found[name].is_ethernet
    }


def _hook(interface: str) -> str | None:
    kinds = {qdisc["kind"] for qdisc in _iproute("tc", "qdisc", "show", "dev", interface)}
    return min(kinds & {"clsact", "ingress"}, default=None)


def attach(place: Place, program: int, interface: str) -> int:
    # The older qdisc would take a filter for what leaves, and run it on what arrives.
    if _hook(interface) == "ingress":
        raise PacerError(f"{interface} has an ingress qdisc; move its filters to a clsact qdisc")
    try:
        return place.attach(program)
    except OSError as error:
        cure = "free tc's priority 1 there, and use a kernel with NET_CLS_BPF and NET_SCH_INGRESS"
        cure = NEEDS_PRIVILEGE if error.errno == errno.EPERM else cure
        raise PacerError(f"can't attach to {interface} ({error.strerror}); {cure}") from None


def detach(keep: Collection[Place] = ()) -> list[str]:
    """Remove any border's filters, and then a qdisc that has no others. Return the interfaces."""
    freed = []
    for name, link in links().items():
        ours = [Place(link.number, point, handle) for _, point, handle in PROGRAMS.values()]
        ours = [place for place in ours if place not in keep and place.occupant()]
        for place in ours:
            place.detach()
        if ours:
            freed.append(name)
            sides = ("ingress", "egress")
            if not any(_iproute("tc", "filter", "show", "dev", name, side) for side in sides):
                _iproute("tc", "qdisc", "del", "dev", name, "clsact")
    return freed


@contextmanager
def exclusively() -> Iterator[None]:
    """A network namespace has one border."""
    path = LOCKS / f"{os.stat('/proc/self/ns/net').st_ino}.lock"
    try:
        LOCKS.mkdir(0o700, exist_ok=True)
        file = path.open("a")
    except PermissionError:
        raise PacerError(f"may not write in {LOCKS}; {NEEDS_PRIVILEGE}") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PacerError("a border is running here; stop it first") from None
        yield
