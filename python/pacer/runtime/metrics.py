"""Status reports in Prometheus's text format: the provider's view, or the tenant's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from ..abi import counters
from ..base import prometheus
from ..base.address import Address

Report = dict[str, Any]

# The field of a tunnel, its metric, whether that is secret, and its help.
_PER_TUNNEL = (
    ("cells_sent", "peer_cells_sent_total", False, "Full cells sent to the peer"),
    ("cells_received", "peer_cells_received_total", False, "Full cells received from the peer"),
    ("window", "peer_window_cells", False, "The tunnel's congestion window"),
    ("flows", "peer_flows", True, "Open flows"),
    ("bytes_sent", "peer_bytes_sent_total", True, "Stream bytes sent to the peer"),
    ("bytes_received", "peer_bytes_received_total", True, "Stream bytes received from the peer"),
    ("padding_sent", "peer_padding_sent_total", True, "Bytes of padding spent on the peer"),
    ("padding_received", "peer_padding_received_total", True, "Bytes of padding from the peer"),
)
_PER_BRIDGE = (
    ("connections", "bridge_connections", "Open TCP connections that carry datagrams"),
    ("connections_refused", "bridge_refused_total", "Connections turned away at a limit"),
    ("datagrams_dropped", "bridge_dropped_total", "Datagrams or cells that found no room"),
)


def _samples(report: Report, secret: bool) -> Iterator[tuple[str, str, dict[str, Any], float]]:
    """Yield name, help, labels and value."""
    declared = counters.ALL if secret else counters.PUBLIC
    for counter in declared:
        yield f"{counter.name}_total", counter.help, {}, report["counters"][counter.name]
    for name in (counter.name for counter in declared if counter.departure):
        text = "Events that may have let a secret show in the traffic's shape"
        yield "departures_total", text, {"kind": name}, report["counters"][name]
        if name not in report.get("expected_departures", ()):
            text = "Departures, less those that a shared CPU always causes"
            yield "avoidable_departures_total", text, {"kind": name}, report["counters"][name]
    engine = report["engine"]
    yield "epoch_seconds", "Time between batches", {}, engine["epoch_ns"] / 1e9
    yield "guard_seconds", "Time allowed to prepare a batch", {}, engine["guard_ns"] / 1e9
    dedicated = int(engine["masking"] == "dedicated")
    yield "dedicated_cpu", "1 if the engine has a CPU to itself, so masking holds", {}, dedicated
    for bridge in report.get("bridges", ()):
        # Cells are public, and a service's datagrams are not.
        for field, name, text in _PER_BRIDGE if secret or bridge["kind"] == "tcp" else ():
            yield name, text, {key: bridge[key] for key in ("kind", "address")}, bridge[field]
    for tunnel in report["tunnels"]:
        # The provider sees tunnels on the wire, but not who holds their keys.
        labels = {"tunnel": tunnel["tunnel"]} | ({"peer": tunnel["name"]} if secret else {})
        yield "peer_up", "1 if the tunnel is up", labels, int(tunnel["state"] == "up")
        slow = any(name.startswith("slow") for name in tunnel.get("troubles", ()))
        yield "peer_path_slow", "1 if the path can't carry the cover rate", labels, int(slow)
        yield "peer_rtt_seconds", "The tunnel's round trip", labels, tunnel["rtt_us"] / 1e6
        for field, name, is_secret, text in _PER_TUNNEL:
            if (secret or not is_secret) and field in tunnel:
                yield name, text, labels, tunnel[field]


def samples(reports: Iterable[Report], secret: bool, by_pid: bool) -> Iterator[prometheus.Sample]:
    for report in reports:
        own = {"pid": report["pid"]} if by_pid else {}
        for name, text, labels, value in _samples(report, secret):
            yield prometheus.Sample(f"pacer_{name}", text, own | labels, value)


def render(reports: Iterable[Report], secret: bool, by_pid: bool = False) -> str:
    return prometheus.render(samples(reports, secret, by_pid))


def serving(
    address: Address, latest: Callable[[], Report], secret: bool
) -> AbstractContextManager[Address]:
    """Serve the last poll's report, so that a scrape can't time GPace's work."""
    return prometheus.serving(
        address, prometheus.Sampled(lambda: samples([latest()], secret, False))
    )
