"""What was last read from a tenant's engine."""

import time

from .. import abi
from ..config import Peer
from .control import Control

RECENT = 60  # seconds for which an event counts against health


class Reading:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._began = time.monotonic()
        self._risen: dict[str, float] = {}
        self.counters = control.counters()
        self.host, self.guest = control.host(), control.guest()
        self.tunnels: dict[int, tuple[str, abi.TunnelStatus]] = {}  # each with its peer's name

    @property
    def uptime(self) -> float:
        return time.monotonic() - self._began

    def refresh(self) -> set[str]:
        """Read all but the tunnels again. Return the counters that have risen."""
        before, self.counters = self.counters, self._control.counters()
        self.host, self.guest = self._control.host(), self._control.guest()
        risen = {name for name, count in self.counters.items() if count > before[name]}
        self._risen |= dict.fromkeys(risen, time.monotonic())
        return risen

    def rose_recently(self, counter: str) -> bool:
        return counter in self._risen and time.monotonic() - self._risen[counter] < RECENT

    def refresh_tunnels(self, peers: list[tuple[int, Peer]]) -> None:
        asked = (bytes(abi.TunnelStatus(tunnel=tunnel)) for tunnel, _ in peers)
        answers = self._control.run_all(abi.Op.TUNNEL, asked)
        for (tunnel, peer), answer in zip(peers, answers, strict=True):
            self.tunnels[tunnel] = peer.name, abi.TunnelStatus.from_buffer_copy(answer)

    def tunnel(self, tunnel: int, peer: Peer) -> abi.TunnelStatus:
        """A number may have passed to another peer since it was read."""
        name, status = self.tunnels.get(tunnel, ("", None))
        return status if status and name == peer.name else abi.TunnelStatus(state=abi.State.DOWN)
