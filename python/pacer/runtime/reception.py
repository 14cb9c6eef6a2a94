"""Decides which hellos get a tunnel, and ends the tunnels of those who are allowed no longer.

A visitor is one device of a client with an identity. It has a tunnel only while it is here.
"""

import ctypes
import threading
import time
from collections import Counter, OrderedDict
from ctypes import byref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import abi
from ..abi import handshake
from ..abi.handshake import Result
from ..base.address import Address
from ..base.log import Throttle, say
from ..base.units import MS
from ..config import Client, keys
from ..config.identities import Group, Host, Mix
from ..config.keys import Identity
from ..config.roster import MAX_KEYS, Roster
from ..config.shape import Cover
from .tenant import Tenant

STOCK_DEVICES, STOCK_PER_ADDRESS = 8, 16
# Seconds for which a tunnel's number stays with a visitor that has left. By then the engine has
# let go of it, and GPace has seen the last of its flows.
REST = 2
Device = tuple[bytes, int]  # a public key, and the number that one run of a client goes by


def party_of(identity: Identity, mix: Mix) -> handshake.Party:
    party = handshake.Party(ctypes.pointer(identity.native), mix.policy)
    party.preshared[:] = mix.preshared
    return party


def describe(post_quantum: bool, mix: Mix) -> str:
    return "X25519" + " + ML-KEM-768" * post_quantum + " + pre-shared key" * bool(mix.path)


@dataclass
class Visitor:
    tunnel: int
    device: Device
    name: str
    group: Group
    rate: int  # of its cover
    share: bytes  # whose cap it counts against: its key's, or if it is anyone, its network's
    letter: int = 0  # the count of letters, up to its last hello
    handshake: str = ""
    up: bool = False


def _network(address: Address) -> bytes:
    """Whoever has one IPv6 address has its whole /64."""
    return address.ip.packed[:8]


class Reception:
    """The tenant's lock guards all but the rosters, which are slow to read and have their own."""

    def __init__(self, tenant: Tenant, desk: handshake.Desk) -> None:
        self._tenant, self._desk, self._library = tenant, desk, handshake.library()
        self._mailbox = abi.Mailbox.from_address(desk.mailbox)
        names_at = desk.mailbox + ctypes.sizeof(abi.Mailbox)
        self._names = (ctypes.c_uint64 * tenant.limits.tunnels).from_address(names_at)
        self._host: Host | None = None
        self._party = handshake.Party()
        self._rosters: dict[tuple[Path, ...], Roster] = {}
        self._reading, self._throttle = threading.Lock(), Throttle()
        self._visitors: dict[Device, Visitor] = {}
        self._resting: dict[int, tuple[float, Visitor]] = {}  # until when, by tunnel
        self._serials: OrderedDict[Device, int] = OrderedDict()
        self._shares: Counter[bytes] = Counter()
        self._rate = self._next_tunnel = 0
        self._refusals: Counter[str] = Counter()

    def _complain(self, message: str) -> None:
        if self._throttle.allows(message):
            say(f"warning: left out: {message}")

    def prepare(self, host: Host | None) -> None:
        """Read the rosters. One that is new must be right, or this raises."""
        with self._reading:
            for group in host.groups if host else ():
                if group.sources in self._rosters:
                    self._rosters[group.sources].read(self._complain)
                elif group.sources:
                    self._rosters = self._rosters | {group.sources: Roster(group.sources).read()}

    def apply(self, host: Host | None) -> None:
        """Call under the tenant's lock, after prepare() and before the tenant takes new shapes."""
        old, self._host = self._host, host
        if host:
            self._party = party_of(host.identity, host.mix)
        same = old and host and (old.identity, old.mix) == (host.identity, host.mix)
        self._dismiss(
            [each for each in self._visitors.values() if not (same and self._is_allowed(each))],
            "its terms have changed",
        )

    def recount(self) -> None:
        """Call when the tenant's shapes may have changed."""
        for visitor in self._visitors.values():
            visitor.rate = self._rate_of(visitor.group)
        self._rate = sum(visitor.rate for visitor in self._visitors.values())

    def _rate_of(self, group: Group) -> int:
        shape = self._tenant.config.shapes[group.shape]
        return shape.down if isinstance(shape, Cover) else 0

    def _find(self, key: bytes) -> tuple[str, Group] | None:
        if not self._host:
            return None
        for group in self._host.groups:
            member = group.sources and self._rosters[group.sources].members.get(key)
            if member and not member.has_expired():
                return member.name, group
        anyone = self._host.anyone
        return (f"anyone-{key[:8].hex()}", anyone) if anyone else None

    def _is_allowed(self, visitor: Visitor) -> bool:
        return self._find(visitor.device[0]) == (visitor.name, visitor.group)

    def _refuse(self, reason: str, message: str | None = None) -> None:
        self._refusals[reason] += 1
        if message and self._throttle.allows(reason):
            say(f"turned away {message}")

    def take_hello(self) -> None:
        host, desk, party = self._host, self._desk, self._party
        if not host or self._library.hs_desk_read_hello(byref(desk), byref(party)):
            return self._refuse("forged")
        key = bytes(party.greeting.noise.peer)
        device = key, party.terms.device
        if not (found := self._find(key)):
            text = keys.text_of(key, keys.PUBLIC)
            return self._refuse("unknown", f"{text}, which is not listed or has expired")
        if party.terms.serial <= self._serials.get(device, 0):
            return self._refuse("replayed")
        self._serials[device] = party.terms.serial
        self._serials.move_to_end(device)
        if len(self._serials) > MAX_KEYS:
            self._serials.popitem(last=False)

        name, group = found
        visitor = self._visitors.get(device)
        if visitor and (visitor.name, visitor.group) != found:
            return None  # the sweep is about to dismiss it
        share = key if group.sources else _network(Address.unpack(desk.letter.sender))
        if not visitor or visitor.share != share:
            most, setting = host.admission.max_devices or STOCK_DEVICES, "max_devices"
            if not group.sources:
                most, setting = (
                    host.admission.max_per_address or STOCK_PER_ADDRESS,
                    "max_per_address",
                )
            if self._shares[share] >= most:
                return self._refuse(setting, f"{name}, at the limit of {most} in `{setting}`")
        if visitor:
            self._count(visitor, -1)
            visitor.share = share
        elif not (visitor := self._seat(host, device, name, group, share)):
            return None
        self._count(visitor, 1)
        return self._answer(host, visitor)

    def _answer(self, host: Host, visitor: Visitor) -> None:
        group, party = visitor.group, self._party
        visitor.letter = self._desk.taken
        result = self._library.hs_desk_admit(
            byref(self._desk),
            byref(party),
            visitor.tunnel,
            self._tenant.shape_index(group.shape),
            (group.timeout or 0) // MS,
        )
        if result == Result.NO_KEM:
            self._refuse("post_quantum", f"{visitor.name}, which has no ML-KEM")
        elif result:
            self._refuse("forged")
        else:
            visitor.handshake = describe(party.terms.post_quantum, host.mix)

    def _count(self, visitor: Visitor, sign: int) -> None:
        self._shares[visitor.share] += sign
        if not self._shares[visitor.share]:
            del self._shares[visitor.share]

    def _seat(
        self, host: Host, device: Device, name: str, group: Group, share: bytes
    ) -> Visitor | None:
        tenant, rate = self._tenant, self._rate_of(group)
        # Anyone may take most of a server, but not the last of it from those who are listed.
        part = 7 / 8 if not group.sources and len(host.groups) > 1 else 1
        if host.total_rate and self._rate + rate > max(host.total_rate * part, rate):
            self._refuse("max_total_rate", f"{name}, at the limit in `max_total_rate`")
            return None
        tunnels = tenant.limits.tunnels
        if len(tenant.peers) + len(tenant.seats) >= tunnels * part:
            self._refuse("tunnels", f"{name}, at the limit of {tunnels:,} in `tunnels`")
            return None
        while self._next_tunnel in tenant.peers or self._next_tunnel in tenant.seats:
            self._next_tunnel = (self._next_tunnel + 1) % tunnels
        tenant.seat(
            self._next_tunnel, Client(name, None, group.shape, group.services), bool(group.sources)
        )
        self._rate += rate
        visitor = self._visitors[device] = Visitor(
            self._next_tunnel, device, name, group, rate, share
        )
        return visitor

    def _release(self, visitor: Visitor, why: str) -> None:
        del self._visitors[visitor.device]
        self._rate -= visitor.rate
        # A stranger's number counts while it rests, or one address could take all by leaving often.
        if visitor.group.sources:
            self._count(visitor, -1)
        self._tenant.unseat(visitor.tunnel)
        self._resting[visitor.tunnel] = time.monotonic() + REST, visitor
        if visitor.up and visitor.group.sources:
            say(f"tunnel from {visitor.name} is down: {why}")

    def _dismiss(self, visitors: list[Visitor], why: str) -> None:
        """The engine also forgets any answer that we have written, and it has not yet sent."""
        removals = (bytes(abi.Peer(each.tunnel, abi.Role.NONE)) for each in visitors)
        self._tenant.control.run_all(abi.Op.PEER, removals)
        for visitor in visitors:
            self._release(visitor, why)

    def sweep(self) -> None:
        with self._reading:
            wanted = {group.sources for group in self._host.groups} if self._host else set()
            for sources, roster in self._rosters.items():
                if sources in wanted and roster.has_changed():
                    roster.read(self._complain)
        with self._tenant.lock:
            unwanted = [each for each in self._visitors.values() if not self._is_allowed(each)]
            self._dismiss(unwanted, "it was revoked or has expired")
            # The engine sets a tunnel's name before it counts the letter as collected.
            collected, now = self._mailbox.collected, time.monotonic()
            for visitor in list(self._visitors.values()):
                name = self._names[visitor.tunnel]
                if name == abi.NAME_NONE and collected >= visitor.letter:
                    self._release(visitor, "its connections were reset")
                elif name > abi.NAME_OFFERED and not visitor.up:
                    visitor.up = True
                    if visitor.group.sources:
                        say(f"tunnel from {visitor.name} is up, by {visitor.handshake}")
            for visitor in [visitor for until, visitor in self._resting.values() if until < now]:
                del self._resting[visitor.tunnel]
                del self._tenant.seats[visitor.tunnel]
                if not visitor.group.sources:
                    self._count(visitor, -1)

    def handshakes(self) -> dict[int, str]:
        """Of the visitors that have a session, by tunnel."""
        named = [v for v in self._visitors.values() if self._names[v.tunnel] > abi.NAME_OFFERED]
        return {visitor.tunnel: visitor.handshake for visitor in named}

    def report(self) -> dict[str, Any] | None:
        if not (host := self._host):
            return None
        rosters = [self._rosters[group.sources] for group in host.groups if group.sources]
        return {
            "public_key": keys.text_of(host.identity.public, keys.PUBLIC),
            "allow": [str(source.absolute()) for each in rosters for source in each.sources],
            "allow_anyone": bool(host.anyone),
            "keys": sum(len(each.members) for each in rosters),
            "turned_away": dict(self._refusals),
        }
