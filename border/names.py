"""Keeps the A and AAAA records of servers' names fresh."""

import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address, IPv6Address, ip_address

import dns.exception
import dns.resolver

from ..base.address import Address

# In seconds.
PATIENCE = 3
SOONEST, LATEST = 1, 300  # between questions, which come at half the records' lifetime
RETRY = 5
LINGER = 86400  # clients go on using an address long after its record has gone
REMEMBERED = 256  # addresses of one name


@dataclass(frozen=True)
class Record:
    current: tuple[IPv4Address | IPv6Address, ...] = ()
    seen: Mapping[IPv4Address | IPv6Address, float] = field(default_factory=dict)  # newest first
    answered: bool = False
    failure: str | None = None
    due: float = 0


def _ask(name: str, at: Address | None) -> tuple[list[IPv4Address | IPv6Address], float]:
    resolver = dns.resolver.Resolver(configure=at is None)
    if at:
        resolver.nameservers, resolver.port = [str(at.ip)], at.port
    found: list[IPv4Address | IPv6Address] = []
    lifetimes = []
    for kind in ("A", "AAAA"):
        try:
            answer = resolver.resolve(f"{name}.", kind, lifetime=PATIENCE)
        except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
            lifetimes.append(2.0 * RETRY)
        else:
            found += sorted(ip_address(each.address) for each in answer)
            lifetimes.append(answer.expiration - time.time())
    return found, min(lifetimes)


def _renewed(name: str, old: Record, resolver: Address | None) -> Record:
    try:
        found, lifetime = _ask(name, resolver)
    except (dns.exception.DNSException, OSError) as error:
        return replace(old, failure=str(error), due=time.monotonic() + RETRY)
    now = time.monotonic()
    older = [(a, at) for a, at in old.seen.items() if a not in found and now - at < LINGER]
    seen = dict.fromkeys(found, now) | dict(older[:REMEMBERED])
    return Record(tuple(found), seen, True, None, now + min(max(lifetime / 2, SOONEST), LATEST))


def refreshed(
    records: Mapping[str, Record], names: Collection[str], resolver: Address | None
) -> dict[str, Record]:
    """The records of `names`, after asking for those that are due."""
    kept = {name: records.get(name, Record()) for name in names}
    due = [name for name, record in kept.items() if record.due <= time.monotonic()]
    with ThreadPoolExecutor(32) as pool:
        renewed = pool.map(lambda name: _renewed(name, kept[name], resolver), due)
        return kept | dict(zip(due, renewed, strict=True))
