"""Loads the programs for a configuration, and keeps their maps as the controller wants them."""

import errno
import os
import secrets
from collections.abc import Iterable, Mapping
from ctypes import c_uint32
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path

from ..base.errors import PacerError
from ..base.native import NATIVE
from . import abi, libbpf
from .config import POLICIES, Config, Network
from .keys import dead_key
from .servers import Pairs

OBJECT = NATIVE / "border.bpf.o"
NEEDS_PRIVILEGE = "the border needs root, or CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON"
WELL_KNOWN = IPv6Network("64:ff9b::/96")
# RFC 6052 §3.1 keeps these from the well-known prefix.
NOT_GLOBAL = (
    "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 "
    "198.18.0.0/15 198.51.100.0/24 203.0.113.0/24"
)


def _settings(config: Config) -> abi.Settings:
    settings = abi.Settings(int(config.prefix[0]) >> 64, config.rotation, secrets.randbits(64))
    number = 0
    for n, network in enumerate(config.clients):
        settings.clients[n] = abi.Network(int(network[0]), network.num_addresses, number)
        number += network.num_addresses
    settings.networks = len(config.clients)
    settings.room_bits, settings.padding_bits, settings.check_bits = config.layout
    if config.nat64:
        settings.nat64[:] = config.nat64[0].packed
        settings.nat64_at[:] = [at for at in range(config.nat64.prefixlen // 8, 16) if at != 8][:4]
    for policy in POLICIES:
        setattr(settings, f"pass_{policy}", policy in config.passes)
    return settings


def _range(network: Network) -> bytes:
    address = (bytes(10) + b"\xff\xff" + network[0].packed)[-16:]
    return bytes(abi.Range(128 - network.max_prefixlen + network.prefixlen, tuple(address)))


def _number(value: int) -> bytes:
    return bytes(c_uint32(value))


def _load(config: Config, path: Path) -> libbpf.Object:
    if not path.exists():
        raise PacerError(
            "this Pacer was built without the border; install clang and libbpf-dev, and build again"
        )
    try:
        return libbpf.Object(path, {".rodata.settings": bytes(_settings(config))})
    except OSError as error:
        if error.errno == errno.EPERM:
            raise PacerError(f"may not load BPF programs; {NEEDS_PRIVILEGE}") from None
        cure = f"{NEEDS_PRIVILEGE}, and Linux 5.15 or later with CONFIG_BPF_SYSCALL"
        said = f". Its verifier said:\n{error.filename}" if error.filename else ""
        raise PacerError(
            f"Linux {os.uname().release} refused the programs ({error.strerror}); {cure}{said}"
        ) from None


class Datapath:
    """Until it has keys, it drops all that it would hide."""

    def __init__(self, config: Config, path: Path | None = None) -> None:
        self.programs = _load(config, path or OBJECT)
        self._config = config
        self._written: dict[str, dict[bytes, bytes]] = {}
        self._state = abi.State(mtu=1280)
        self._dead = dead_key()
        self.set_keys({})
        self.set_links(self._state.mtu, ())

    def _write(self, name: str, entries: dict[bytes, bytes]) -> None:
        written = self._written.setdefault(name, {})
        for key in written.keys() - entries.keys():
            self.programs.delete(name, key)
            del written[key]
        for key, value in entries.items():
            if written.get(key) != value:
                self.programs.update(name, key, value)
                written[key] = value

    def set_keys(self, live: Mapping[int, bytes]) -> None:
        """The other versions are overwritten."""
        self._write("keys", {_number(n): live.get(n, self._dead) for n in range(abi.VERSIONS)})

    def set_servers(self, pairs: Pairs) -> None:
        aliases = {
            six.packed: b"".join(four.packed for four in fours).ljust(4 * abi.ALIASES, b"\0")
            for six, fours in pairs.back.items()
        }
        servers = {
            four.packed: bytes(abi.Server(tuple(six.packed), hold))
            for four, (six, hold) in pairs.forward.items()
        }
        self._write("aliases", aliases)
        self._write("servers", servers)
        self._state.unresolved = pairs.unresolved
        self._write("state", {_number(0): bytes(self._state)})

    def set_links(self, mtu: int, own: Iterable[Network]) -> None:
        """`mtu` is the uplinks' smallest, and `own` has this machine's addresses."""
        near = (*self._config.near, *own)
        ranges = {_range(network): _number(abi.LOCAL) for network in near}
        for network in map(IPv4Network, NOT_GLOBAL.split()):
            inside = any(network[0] in wider and network[-1] in wider for wider in near)
            if self._config.nat64 == WELL_KNOWN and not inside:
                ranges[_range(network)] = _number(abi.NO_NAT64)
        self._write("ranges", ranges)
        self._state.mtu = min(mtu, abi.MTU_MAX)
        self._write("state", {_number(0): bytes(self._state)})

    def counters(self) -> dict[str, int]:
        return {
            counter.name: self.programs.sum_over_cpus("counters", _number(n))
            for n, counter in enumerate(abi.COUNTERS)
        }

    def close(self) -> None:
        """Erase the keys. Programs that are attached stay, and drop what they would have hidden."""
        self.set_keys({})
        self.programs.close()
