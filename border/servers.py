"""Pairs servers' IPv4 and IPv6 addresses, from the file's table and from their names' records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address

from . import abi
from .config import Config, Server
from .names import Record

UNKNOWN = IPv6Address(0)  # packets for a server that has this address are dropped


@dataclass
class Pairs:
    forward: dict[IPv4Address, tuple[IPv6Address, int]] = field(default_factory=dict)  # and hold
    back: dict[IPv6Address, list[IPv4Address]] = field(default_factory=dict)
    unresolved: bool = False
    problems: list[str] = field(default_factory=list)

    def admit(self, six: IPv6Address, four: IPv4Address) -> bool:
        """Let replies from `six` come from `four`, if there is room."""
        if six == UNKNOWN or (six not in self.back and len(self.back) == abi.SERVERS):
            return False
        aliases = self.back.setdefault(six, [])
        if four not in aliases and len(aliases) < abi.ALIASES:
            aliases.append(four)
        return four in aliases

    def add(self, four: IPv4Address, six: IPv6Address, hold: int) -> None:
        if four in self.forward:
            return
        if len(self.forward) == abi.SERVERS:
            self.unresolved = True
        else:
            self.forward[four] = (six if self.admit(six, four) else UNKNOWN, hold)


def _add_named(pairs: Pairs, config: Config, server: Server, record: Record) -> None:
    # A name's owner must not be able to draw the network's own traffic outside.
    usable = [address for address in record.seen if config.may_serve(address)]
    fours = [address for address in usable if isinstance(address, IPv4Address)]
    sixes = [address for address in usable if isinstance(address, IPv6Address)]
    current = [six for six in sixes if six in record.current] or [UNKNOWN]
    for n, four in enumerate(fours):
        pairs.add(four, current[n % len(current)], server.hold)

    def problem(text: str) -> None:
        pairs.problems.append(f"{server.name} {text}")

    if not record.answered:
        pairs.unresolved = True
        problem(f"has never resolved, so UDP to unmapped servers is dropped: {record.failure}")
    elif record.failure:
        problem(f"does not resolve now, so it keeps its last addresses: {record.failure}")
    elif not any(four in record.current for four in fours):
        problem("has no A record beyond the border; check the name")
    elif current == [UNKNOWN]:
        problem("has no AAAA record beyond the border, so its packets are dropped")
    elif any(pairs.forward.get(a) == (UNKNOWN, server.hold) for a in fours if a in record.current):
        problem(f"has over {abi.ALIASES} IPv4 addresses to an IPv6 one, so the rest are dropped")


def pair(config: Config, records: Mapping[str, Record]) -> Pairs:
    """The table comes before names, and an earlier name before a later one."""
    pairs = Pairs()
    for server in config.servers:
        for four, six in server.pairs:
            pairs.add(four, six, server.hold)
    named = [(server, records[server.name]) for server in config.servers if server.name]
    for server, record in named:
        _add_named(pairs, config, server, record)
    # A packet may have left under an earlier pairing, or another border's.
    for _, record in named:
        fours = [a for a in record.seen if isinstance(a, IPv4Address) and a in pairs.forward]
        for address in record.seen:
            if isinstance(address, IPv6Address) and config.may_serve(address):
                for four in fours[: abi.ALIASES]:
                    pairs.admit(address, four)
    if len(pairs.forward) == abi.SERVERS and pairs.unresolved:
        pairs.problems.append("the table of servers is full, so UDP to unmapped ones is dropped")
    return pairs
