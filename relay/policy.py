"""What an exit may reach: nothing, but for its rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from ..base.address import is_name, join, parse_name, split

IP = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
MAX_RULES = 256

# Not the public internet's, or able to stand for an address that isn't. Python's own list varies
# with its version. The first that holds an address is the widest range that may name it.
_SPECIAL_TEXT = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24
    224.0.0.0/3 ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2
    fc00::/7 fe80::/10 8000::/1
"""
_SPECIAL = [ip_network(text) for text in _SPECIAL_TEXT.split()]


@dataclass(frozen=True)
class Rule:
    host: str | Network  # a name, *.NAME, * or a network
    low: int
    high: int

    def __str__(self) -> str:
        ports = str(self.low) if self.low == self.high else f"{self.low}-{self.high}"
        return f"{join(str(self.host), 0).removesuffix(':0')}:{ports}"

    def has_name(self, host: str) -> bool:
        if not isinstance(self.host, str):
            return False
        return host.endswith(self.host[1:]) if self.host[0] == "*" else host == self.host


def parse_rule(text: str) -> Rule:
    found = re.fullmatch(
        r"(?:\[(.+)\]|([^:]+)):(?:\*|([0-9]{1,5})(?:-([0-9]{1,5}))?)", text.strip()
    )
    cure = 'write as "*:443", "*.example.org:80-89", "10.1.0.0/16:*" or "[2001:db8::/32]:22"'
    if not found:
        raise ValueError(f"{text!r} is not a rule; {cure}")
    host, low, high = found[1] or found[2], int(found[3] or 1), int(found[4] or found[3] or 65535)
    if not 0 < low <= high <= 65535:
        raise ValueError(f"{text!r} has no such ports; choose from 1 to 65535, the lower first")
    if host == "*":
        return Rule(host, low, high)
    try:
        if found[1] or re.fullmatch(r"[0-9./]+", host):
            return Rule(ip_network(host), low, high)
        if not is_name(name := parse_name(host.removeprefix("*."))):
            raise ValueError
    except ValueError:
        raise ValueError(f"{text!r} has no host, nor the start of a network; {cure}") from None
    return Rule("*." * host.startswith("*.") + split(name)[0], low, high)


def allows(rules: Iterable[Rule], host: str, port: int, ip: IP, own: bool = False) -> bool:
    """`ip` is what `host` resolved to, and `own` whether that is the exit's own machine."""
    if isinstance(ip, IPv6Address) and ip.ipv4_mapped:
        ip = ip.ipv4_mapped
    rules = [rule for rule in rules if rule.low <= port <= rule.high]
    networks = [rule.host for rule in rules if not isinstance(rule.host, str) and ip in rule.host]
    special = next((each for each in _SPECIAL if ip in each), ip_network(ip) if own else None)
    if special:
        return any(network.prefixlen >= special.prefixlen for network in networks)
    return bool(networks) or any(rule.has_name(host) for rule in rules)


def promise(rules: Iterable[Rule], target: str) -> int:
    """As a client sees it, with no DNS: 0 if they refuse, 1 if they may allow, 2 if they should."""
    host, port = split(target)
    try:
        return 2 * allows(rules, host, port, ip_address(host))
    except ValueError:
        rules = [rule for rule in rules if rule.low <= port <= rule.high]
    if any(rule.has_name(host) for rule in rules):
        return 2
    return int(any(not isinstance(rule.host, str) for rule in rules))
