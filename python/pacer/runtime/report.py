"""A tenant's status, as `pacer status --json` prints it."""

import os
from typing import Any

from .. import abi
from ..abi import counters
from ..base.address import Address
from ..config import Client, Key, Peer, Server, shape
from . import advice, sources
from .reading import Reading
from .tenant import Tenant


def problems(tenant: Tenant, reading: Reading) -> list[str]:
    """A server's clients come and go, but a client needs its tunnel."""
    cell = tenant.limits.cell
    statuses = [
        (tenant.as_called(peer), reading.tunnel(n, peer)) for n, peer in tenant.servers.items()
    ]
    found = [
        f"tunnel to {peer.name}: {advice.on_tunnel(peer, status, cell) or 'not up yet'}"
        for peer, status in statuses
        if status.state != abi.State.UP
    ]
    if reading.guest.log_errno:
        found.append(f"can't write the event log: {os.strerror(reading.guest.log_errno)}")
    if reading.rose_recently("backend_failures"):
        service = tenant.config.services.get(reading.guest.failed_service)
        backend = f"the backend at {service.to}" if service else "a backend"
        found.append(f"can't connect to {backend}: flows were reset within the last minute")
    return found


def _describe_tunnel(tenant: Tenant, reading: Reading, tunnel: int, peer: Peer) -> dict[str, Any]:
    status = reading.tunnel(tunnel, peer)
    described = {
        "name": peer.name,
        "tunnel": tunnel,
        "role": "server" if isinstance(peer, Client) else "client",
        "state": abi.State(status.state).name.lower(),
        "peer": str(Address.unpack(status.peer)) if status.peer.port else None,
        "mode": abi.Mode(status.mode).name.lower(),
        "learn": bool(status.flags & abi.SHAPE_LEARN),
        "shape": shape.describe(status),
        "troubles": advice.on_path(status),
        "handshake": "a shared key" if isinstance(peer.key, Key) else None,
    }
    if isinstance(peer, Server):
        local = {str(n): str(tenant.local[tunnel, n]) for n in peer.local}
        described |= {"peer": str(tenant.as_called(peer).peer), "local": local}
    elif not all(tenant.config.services[number].hide_clients for number in peer.services):
        described["source"] = str(tenant.source_of(tunnel, peer).ip)
    bridged = tenant.config.listen_tcp and Address.unpack(status.peer).ip in sources.BY_TCP
    described["via"] = "tcp" if bridged else "udp"
    carried = status.cells_received * max(0, status.cell - abi.CELL_OVERHEAD)
    described["padding_received"] = max(0, carried - status.bytes_received)
    numbers = "cell grid_us burst_us rtt_us window cells_sent cells_received"
    secrets = "flows bytes_sent bytes_received padding_sent"
    return described | {name: getattr(status, name) for name in f"{numbers} {secrets}".split()}


def build(tenant: Tenant, reading: Reading, command: str) -> dict[str, Any]:
    """Documentation/commands.md has the fields."""
    host = reading.host
    dedicated = host.flags & abi.Host.DEDICATED
    return {
        "pid": os.getpid(),
        "command": command,
        "uptime_s": round(reading.uptime, 1),
        "listen": [str(address) for address in tenant.listen],
        "engine": {
            "hypace": "xen" if host.flags & abi.Host.XEN else "hypaced",
            "gpace": "module" if reading.guest.flags & abi.Guest.KERNEL else "gpaced",
            "masking": "dedicated" if dedicated else "best-effort",
            "features": [str(flag.name).lower() for flag in abi.Host if host.flags & flag],
            "epoch_ns": host.epoch_ns,
            "guard_ns": host.guard_ns,
            "send_errors": host.send_errors,
            "late_turns": host.late_turns,
            "sockets": reading.guest.sockets,
        },
        "limits": {
            name: getattr(tenant.limits, name)
            for name in ("cell", "cells_per_epoch", "tunnels", "flows", "classes")
        }
        | {"memory": tenant.limits.tx_blocks * abi.BLOCK},
        "tunnels": [
            _describe_tunnel(tenant, reading, n, peer)
            for n, peer in sorted(tenant.everyone.items())
        ],
        "counters": reading.counters,
        "departures": {c.name: reading.counters[c.name] for c in counters.DEPARTURES},
        "recent_departures": [c.name for c in counters.DEPARTURES if reading.rose_recently(c.name)],
        "expected_departures": [] if dedicated else ["late_batches"],
        "resets": {c.name: reading.counters[c.name] for c in counters.RESETS},
        "problems": problems(tenant, reading),
    }
