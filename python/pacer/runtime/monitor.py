"""Watches a tenant's engine: logs departures and faults, and keeps the status to report."""

import errno
import os
import time
from typing import Any

from .. import abi
from ..abi import counters
from ..base.address import Address
from ..base.log import Throttle, say
from ..base.units import format_rate, format_size
from ..config import Client, Peer, Server, shape
from .tenant import Tenant

RECENT = 60  # seconds for which a departure counts against health
TUNNELS_PER_POLL = 64
HELLOS_BEFORE_ADVICE = 3

_MORE_FLOWS = "start the engine with a larger `flows` setting"
# What to do when a counter rises. Departures are logged whether or not they are here.
_CURES = {
    "late_batches": "give the engine a CPU of its own, or a longer `guard`",
    "unknown_classes": "add the class to the schedule",
    "overflows": "raise cells or request_cells",
    "late_indicators": "raise decide",
    "late_writes": "raise delay",
    "late_closes": "raise delay, or let the client close first",
    "renewed_bursts": "a longer burst hides more",
    "memory_resets": "raise the `memory` setting",
    "ring_backlogs": "raise the `cells_per_epoch` setting",
    "flows_refused": _MORE_FLOWS,
    "flows_turned_away": _MORE_FLOWS,
    "connections_refused": _MORE_FLOWS,
    "events_dropped": "check the disk that holds the event log",
    "ring_faults": "this is a bug in GPace; please report it",
    "peer_faults": "check that the peer runs a matching version",
}
_LOGGED = [counter for counter in counters.ALL if counter.departure or counter.name in _CURES]
# Learn mode has no schedule to miss, so these say nothing there, and their cures would mislead.
_MISSES = {"unknown_classes", "overflows", "late_indicators", "late_writes", "late_closes"}
_LIVE = (abi.State.UP, abi.State.SILENT)


def _refusal(status: abi.TunnelStatus) -> str:
    rate = format_rate(shape.rate_of(status.spacing_ns, status.cell))
    part = f"its parts have up to {status.part_cells:,} cells"
    reasons = {
        abi.Refusal.CELL: f"its cells have {status.cell} bytes, more than our --cell",
        abi.Refusal.PART: f"{part}, which is past --max-part; raise that to accept it",
        abi.Refusal.RATE: f"it sends at {rate}, which is past --max-rate; raise that to accept it",
        abi.Refusal.MEMORY: f"{part} ({format_size(status.part_cells * status.cell)}); "
        "set --memory to more than twice that",
    }
    return "refused the server: " + reasons.get(status.refusal, "its shape needs a later Pacer")


class Monitor:
    def __init__(self, tenant: Tenant, command: str) -> None:
        self._tenant, self._command = tenant, command
        self._began = time.monotonic()
        self._throttle = Throttle()
        self._turn = 0
        self._tunnels: dict[int, tuple[str, abi.TunnelStatus]] = {}
        self._logged: dict[str, int] = {}
        self._departed: dict[str, float] = {}
        self._counters = tenant.control.counters()
        self._host = tenant.control.host()
        self._guest = tenant.control.guest()

    @property
    def is_settled(self) -> bool:
        """Whether a slow poll will do. At first someone is waiting to hear of the tunnel."""
        return time.monotonic() - self._began > 5 or not self._problems()

    def poll(self, everything: bool = False) -> None:
        """The engine sees when it is asked, so this runs on a timer and never on a flow's event."""
        control = self._tenant.control
        before, errors = self._counters, self._host.send_errors
        self._counters, self._host, self._guest = (
            control.counters(),
            control.host(),
            control.guest(),
        )
        self._log_counters(before)
        self._log_faults(errors, before)

        peers = list(self._tenant.peers.items())
        if not everything and len(peers) > TUNNELS_PER_POLL:
            self._turn = (self._turn + TUNNELS_PER_POLL) % len(peers)
            peers = (peers + peers)[self._turn : self._turn + TUNNELS_PER_POLL]
        for tunnel, peer in peers:
            was, status = self._status(tunnel, peer), control.tunnel(tunnel)
            self._tunnels[tunnel] = peer.name, status
            self._log_tunnel(peer, was, status)

    def refused_cell(self) -> int | None:
        """The size of a server's cells, if they are larger than the engine accepts."""
        statuses = [status for _, status in self._tunnels.values()]
        return max((s.cell for s in statuses if s.refusal == abi.Refusal.CELL), default=None)

    def flush(self) -> None:
        """Log the departures that the rate limit has held back, before stopping."""
        before, self._counters = self._counters, self._tenant.control.counters()
        self._throttle = Throttle()
        self._log_counters(before)

    def _status(self, tunnel: int, peer: Peer) -> abi.TunnelStatus:
        name, status = self._tunnels.get(tunnel, ("", None))
        return status if status and name == peer.name else abi.TunnelStatus(state=abi.State.DOWN)

    def _only_learns(self) -> bool:
        shapes, servers = self._tenant.config.shapes.values(), self._tenant.servers.items()
        return all(isinstance(each, shape.Exchanges) and each.learn for each in shapes) and all(
            self._status(*server).flags & abi.SHAPE_LEARN for server in servers
        )

    def _log_counters(self, before: dict[str, int]) -> None:
        if self._only_learns():
            self._logged |= {name: self._counters[name] for name in _MISSES}
        for name, departure, text in _LOGGED:
            total = self._counters[name]
            if departure and total > before[name]:
                self._departed[name] = time.monotonic()
            if (new := total - self._logged.get(name, 0)) and self._throttle.allows(name):
                self._logged[name] = total
                kind, cure = "departure" if departure else "warning", _CURES.get(name)
                say(f"{kind}: {name} +{new} ({total} in all). {text}{f': {cure}' if cure else ''}")

    def _log_faults(self, errors: int, before: dict[str, int]) -> None:
        code = self._host.last_send_errno
        if self._host.send_errors > errors and self._throttle.allows(("send", code)):
            cure = "will keep trying"
            if code == errno.EMSGSIZE:
                cure = f"cells of {self._tenant.limits.cell} bytes exceed the MTU, so lower --cell"
            say(f"warning: can't send cells: {os.strerror(code)}; {cure}")
        if (code := self._guest.log_errno) and self._throttle.allows("log"):
            say(f"warning: can't write {self._tenant.config.log}: {os.strerror(code)}")
        risen = {name for name, count in self._counters.items() if count > before[name]}
        if {"tunnels_lost", "handshakes"} <= risen and self._throttle.allows("displaced"):
            say(
                "a tunnel began anew, and its connections were reset; "
                "if this keeps happening, check that no two clients share a key"
            )
        if (
            "junk_packets" in risen
            and not self._counters["handshakes"]
            and self._throttle.allows("junk")
        ):
            say("packets arrive that no key opens; if they are a peer's, compare the key files")

    def _log_tunnel(self, peer: Peer, was: abi.TunnelStatus, now: abi.TunnelStatus) -> None:
        title = f"tunnel {'from' if isinstance(peer, Client) else 'to'} {peer.name}"
        if now.state in _LIVE:
            if was.state not in _LIVE or shape.describe(was) != shape.describe(now):
                say(f"{title} is up: {shape.describe(now)}")
        elif was.state in _LIVE:
            say(f"{title} is down, and its connections were reset")
        advice = self._advice(peer, now)
        if advice and self._throttle.allows((title, now.state, now.refusal)):
            say(f"{title}: {advice}")

    def _advice(self, peer: Peer, status: abi.TunnelStatus) -> str | None:
        if isinstance(peer, Client) or status.state == abi.State.UP:
            return None
        if status.state == abi.State.SILENT:
            return "the server has fallen silent; waiting for it, and shaking hands again"
        if status.refusal:
            return _refusal(status)
        if status.unanswered_hellos < HELLOS_BEFORE_ADVICE:
            return None
        return (
            f"no answer from {peer.peer}. A server is silent to strangers, so check that:\n"
            f"  - it is running, and no firewall blocks UDP port {peer.peer.port};\n"
            f"  - it has the key in {peer.key.path};\n"
            f"  - the path's MTU lets UDP packets of {self._tenant.limits.cell} bytes through "
            "(if not, try --cell 1200 at both ends);\n"
            "  - this machine's clock has not been set back (if it has, restart the server)."
        )

    def _problems(self) -> list[str]:
        """A server's clients come and go, but a client needs its tunnel."""
        statuses = [(peer, self._status(n, peer)) for n, peer in self._tenant.servers.items()]
        problems = [
            f"tunnel to {peer.name}: {self._advice(peer, status) or 'not up yet'}"
            for peer, status in statuses
            if status.state != abi.State.UP
        ]
        if self._guest.log_errno:
            problems.append(f"can't write the event log: {os.strerror(self._guest.log_errno)}")
        return problems

    def _describe_tunnel(self, tunnel: int, peer: Peer) -> dict[str, Any]:
        status = self._status(tunnel, peer)
        described = {
            "name": peer.name,
            "tunnel": tunnel,
            "role": "server" if isinstance(peer, Client) else "client",
            "state": abi.State(status.state).name.lower(),
            "peer": str(Address.unpack(status.peer)) if status.peer.port else None,
            "mode": abi.Mode(status.mode).name.lower(),
            "learn": bool(status.flags & abi.SHAPE_LEARN),
            "shape": shape.describe(status),
        }
        if isinstance(peer, Server):
            local = {str(n): str(self._tenant.local[tunnel, n]) for n in peer.local}
            described |= {"peer": str(peer.peer), "local": local}
        else:
            described["source"] = str(self._tenant.sources[peer.name].ip)
        numbers = "cell grid_us burst_us rtt_us window cells_sent cells_received"
        secrets = "flows bytes_sent bytes_received padding_sent"
        return described | {name: getattr(status, name) for name in f"{numbers} {secrets}".split()}

    def report(self) -> dict[str, Any]:
        """As of the last poll. Documentation/commands.md has the fields."""
        tenant, host, now = self._tenant, self._host, time.monotonic()
        return {
            "pid": os.getpid(),
            "command": self._command,
            "uptime_s": round(now - self._began, 1),
            "listen": [str(address) for address in tenant.listen],
            "engine": {
                "hypace": "xen" if host.flags & abi.Host.XEN else "hypaced",
                "gpace": "module" if self._guest.flags & abi.Guest.KERNEL else "gpaced",
                "masking": "dedicated" if host.flags & abi.Host.DEDICATED else "best-effort",
                "features": [str(flag.name).lower() for flag in abi.Host if host.flags & flag],
                "epoch_ns": host.epoch_ns,
                "guard_ns": host.guard_ns,
                "send_errors": host.send_errors,
                "sockets": self._guest.sockets,
            },
            "limits": {
                name: getattr(tenant.limits, name)
                for name in ("cell", "cells_per_epoch", "tunnels", "flows", "classes")
            }
            | {"memory": tenant.limits.tx_blocks * abi.BLOCK},
            "tunnels": [self._describe_tunnel(n, peer) for n, peer in sorted(tenant.peers.items())],
            "counters": self._counters,
            "departures": {c.name: self._counters[c.name] for c in counters.DEPARTURES},
            "recent_departures": [name for name, at in self._departed.items() if now - at < RECENT],
            "problems": self._problems(),
        }
