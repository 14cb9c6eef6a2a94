"""An IP address and a port, as text and in the control ABI."""

import errno
import re
import socket
from ctypes import Structure, c_uint8, c_uint16, c_uint32
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from .errors import NotYet, PacerError

_MAPPED = bytes(10) + b"\xff\xff"


def split(text: str, stock_port: int | None = None) -> tuple[str, int]:
    """Return the host and port of HOST:PORT or [HOST]:PORT."""
    match = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:\[\]\s/]+))(?::([0-9]{1,5}))?", text.strip())
    port = int(match[3]) if match and match[3] else stock_port
    if not match or port is None or port > 65535:
        raise ValueError(f"{text!r} is not an address; write as 127.0.0.1:4500 or [::1]:4500")
    return match[1] or match[2], port


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Packed(Structure):
    """control.h's struct pacer_address."""

    _fields_ = [
        ("ip", c_uint8 * 16),
        ("scope", c_uint32),
        ("port", c_uint16),
        ("reserved", c_uint16),
    ]


class Address(NamedTuple):
    ip: IPv4Address | IPv6Address
    port: int = 0
    scope: int = 0

    def __str__(self) -> str:
        return join(f"{self.ip}%{self.scope}" if self.scope else str(self.ip), self.port)

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET if self.ip.version == 4 else socket.AF_INET6

    @property
    def sockaddr(self) -> tuple[str, int] | tuple[str, int, int, int]:
        if self.ip.version == 4:
            return str(self.ip), self.port
        return str(self.ip), self.port, 0, self.scope

    def pack(self) -> Packed:
        return Packed(tuple((_MAPPED + self.ip.packed)[-16:]), self.scope, self.port)

    @classmethod
    def unpack(cls, packed: Packed) -> "Address":
        ip = IPv6Address(bytes(packed.ip))
        return cls(ip.ipv4_mapped or ip, packed.port, packed.scope)


LOOPBACK = Address(IPv4Address("127.0.0.1"))


def cannot_listen(address: Address, code: int | None, reason: str | None) -> PacerError:
    cures = {
        errno.EADDRINUSE: "stop the program that has the port, or choose another",
        errno.EADDRNOTAVAIL: "choose an address of this machine",
        errno.EACCES: "choose a port that you may use",
    }
    cure = cures.get(code or 0, "choose another address")
    return PacerError(f"can't listen at {address}: {reason}; {cure}")


class Unresolved(NotYet, ValueError):
    """A name has no address now. While a machine starts, most names have none."""


def resolve(text: str) -> list[Address]:
    """All addresses of HOST:PORT, those of IPv4 first."""
    host, port = split(text)
    try:
        found = socket.getaddrinfo(host if not host.isascii() else host.encode(), port)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "not a host name")
        kind = Unresolved if is_name(text) else ValueError
        raise kind(f"can't resolve {host!r} ({reason}); check it, or give an IP") from None
    addresses = dict.fromkeys(
        Address(ip_address(str(host).partition("%")[0]), port, int(rest[-1]) if rest else 0)
        for *_, (host, _, *rest) in found
    )
    return sorted(addresses, key=lambda address: address.ip.version)


def is_name(text: str) -> bool:
    """Whether HOST:PORT has a well-formed name, and not a number."""
    return bool(re.fullmatch(r"(?:[\w-]{1,63}\.)*(?!\d+\.?$)[\w-]{1,63}\.?", split(text)[0]))


def parse_local(text: str) -> Address:
    """To listen at: port 0 means any. A name is resolved now, to IPv4 if it can be."""
    return resolve(text)[0]


def parse_remote(text: str) -> Address:
    address = parse_local(text)
    if not address.port or address.ip.is_unspecified:
        raise ValueError(f"{text!r} can't be called; give one host, and a port other than 0")
    return address


def parse_peer(text: str) -> tuple[Address, str | None]:
    """A server's address, and its HOST:PORT if that has a name. 0.0.0.0 means none as yet."""
    name = text.strip() if is_name(text) else None
    try:
        return parse_remote(text), name
    except Unresolved:
        if not (port := split(text)[1]):
            raise ValueError(f"{text!r} can't be called; give a port other than 0") from None
        return Address(IPv4Address(0), port), name


def parse_name(text: str) -> str:
    """A name that a server publishes, as HOST:PORT in one spelling. The stock port is 443."""
    host, port = split(text, 443)
    try:
        host = str(ip_address(host))
    except ValueError:
        try:
            host = host.removesuffix(".").encode("idna").decode().lower()
        except UnicodeError:
            host = ""
        if not re.fullmatch(r"[a-z0-9_.-]{0,252}[a-z0-9_-]", host):
            raise ValueError(f"{text!r} is not a host name; write as www.example.org:443") from None
    return join(host, port)


def parse_published(text: str) -> str:
    """As parse_name(), or *.NAME for every name that has one more label."""
    name = text.strip()
    return "*." * name.startswith("*.") + parse_name(name.removeprefix("*."))
