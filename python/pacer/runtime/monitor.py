"""Polls a tenant's engine, and logs its departures, its faults and the state of its tunnels."""

import errno
import os
from typing import Any

from .. import abi
from ..abi import counters
from ..base.log import Throttle, say
from ..config import Client, Key, Peer, shape
from . import report
from .advice import CURES, on_path, on_tunnel
from .reading import Reading
from .tenant import Tenant

TUNNELS_PER_POLL = 64

_LOGGED = [c for c in counters.ALL if c.departure or c.name in CURES or c in counters.RESETS]
_RESETS = {counter.name for counter in counters.RESETS}
# Learn mode has no schedule to miss, so these say nothing there, and their cures would mislead.
_MISSES = {"unknown_classes", "overflows", "late_indicators", "late_writes", "late_closes"}
_LIVE = (abi.State.UP, abi.State.SILENT)


class Monitor:
    def __init__(self, tenant: Tenant, command: str) -> None:
        self._tenant, self._command = tenant, command
        self._throttle = Throttle()
        self._turn = 0
        self._logged: dict[str, int] = {}
        self._reading = Reading(tenant.control)

    @property
    def is_settled(self) -> bool:
        """Whether a slow poll will do. At first someone is waiting to hear of the tunnel."""
        return self._reading.uptime > 5 or not report.problems(self._tenant, self._reading)

    def poll(self, everything: bool = False) -> None:
        """The engine sees when it is asked, so this runs on a timer and never on a flow's event."""
        errors = self._reading.host.send_errors
        risen = self._reading.refresh()
        self._log_counters()
        self._log_faults(errors, risen)

        peers = list(self._tenant.everyone.items())
        if not everything and len(peers) > TUNNELS_PER_POLL:
            self._turn = (self._turn + TUNNELS_PER_POLL) % len(peers)
            peers = (peers + peers)[self._turn : self._turn + TUNNELS_PER_POLL]
        before = [self._reading.tunnel(*each) for each in peers]
        self._reading.refresh_tunnels(peers)
        for (tunnel, peer), was in zip(peers, before, strict=True):
            if peer.key:  # visitors may come and go between polls, so Reception logs those
                self._log_tunnel(peer, was, self._reading.tunnel(tunnel, peer))

    def report(self) -> dict[str, Any]:
        """As of the last poll."""
        return report.build(self._tenant, self._reading, self._command)

    def state(self, tunnel: int) -> int:
        return int(self._reading.tunnel(tunnel, self._tenant.peers[tunnel]).state)

    def unanswered(self, tunnel: int) -> bool:
        status = self._reading.tunnel(tunnel, self._tenant.peers[tunnel])
        return bool(status.state == abi.State.SILENT or status.unanswered_hellos > 1)

    def refused_cell(self) -> int | None:
        """The size of a server's cells, if they are larger than the engine accepts."""
        statuses = [status for _, status in self._reading.tunnels.values()]
        return max((s.cell for s in statuses if s.refusal == abi.Refusal.CELL), default=None)

    def flush(self) -> None:
        """Log the counts that the rate limit has held back, before stopping."""
        self._reading.refresh()
        self._throttle = Throttle()
        self._log_counters()
        say(f"stopping; open connections to reset: {self._reading.guest.sockets}")

    def _only_learns(self) -> bool:
        shapes, servers = self._tenant.config.shapes.values(), self._tenant.servers.items()
        return all(isinstance(each, shape.Exchanges) and each.learn for each in shapes) and all(
            self._reading.tunnel(*server).flags & abi.SHAPE_LEARN for server in servers
        )

    def _log_counters(self) -> None:
        if self._only_learns():
            self._logged |= {name: self._reading.counters[name] for name in _MISSES}
        for name, departure, text in _LOGGED:
            total = self._reading.counters[name]
            if (new := total - self._logged.get(name, 0)) and self._throttle.allows(name):
                self._logged[name] = total
                kind = "departure" if departure else "reset" if name in _RESETS else "warning"
                cure = CURES.get(name)
                say(f"{kind}: {name} +{new} ({total} in all). {text}{f': {cure}' if cure else ''}")

    def _log_faults(self, errors: int, risen: set[str]) -> None:
        code = self._reading.host.last_send_errno
        if self._reading.host.send_errors > errors and self._throttle.allows(("send", code)):
            cure = "will keep trying"
            if code == errno.EMSGSIZE:
                cure = f"cells of {self._tenant.limits.cell} bytes exceed the MTU, so lower --cell"
            say(f"warning: can't send cells: {os.strerror(code)}; {cure}")
        if (code := self._reading.guest.log_errno) and self._throttle.allows("log"):
            say(f"warning: can't write {self._tenant.config.log}: {os.strerror(code)}")
        shares_keys = any(isinstance(peer.key, Key) for peer in self._tenant.peers.values())
        if (
            shares_keys
            and {"tunnels_lost", "handshakes"} <= risen
            and self._throttle.allows("displaced")
        ):
            say(
                "a tunnel began anew, and its connections were reset; "
                "if this keeps happening, check that no two clients share a key"
            )
        if (
            "junk_packets" in risen
            and not self._reading.counters["handshakes"]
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
        advice = on_tunnel(self._tenant.as_called(peer), now, self._tenant.limits.cell)
        if advice and self._throttle.allows((title, now.state, now.refusal)):
            say(f"{title}: {advice}")
        for trouble, text in on_path(now).items():
            if self._throttle.allows((title, trouble)):
                say(f"warning: {title}: {text}")
