"""Status reports in Prometheus's text format: the provider's view, or the tenant's."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from ..abi import counters
from ..base.address import Address
from .tenant import cannot_listen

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
)


def _samples(report: Report, secret: bool) -> Iterator[tuple[str, str, dict[str, Any], float]]:
    """Yield name, help, labels and value."""
    declared = counters.ALL if secret else counters.PUBLIC
    for counter in declared:
        yield f"{counter.name}_total", counter.help, {}, report["counters"][counter.name]
    for name in (counter.name for counter in declared if counter.departure):
        text = "Events that may have let a secret show in the traffic's shape"
        yield "departures_total", text, {"kind": name}, report["counters"][name]
    engine = report["engine"]
    yield "epoch_seconds", "Time between batches", {}, engine["epoch_ns"] / 1e9
    yield "guard_seconds", "Time allowed to prepare a batch", {}, engine["guard_ns"] / 1e9
    dedicated = int(engine["masking"] == "dedicated")
    yield "dedicated_cpu", "1 if the engine has a CPU to itself, so masking holds", {}, dedicated
    for tunnel in report["tunnels"]:
        # The provider sees tunnels on the wire, but not who holds their keys.
        labels = {"tunnel": tunnel["tunnel"]} | ({"peer": tunnel["name"]} if secret else {})
        yield "peer_up", "1 if the tunnel is up", labels, int(tunnel["state"] == "up")
        yield "peer_rtt_seconds", "The tunnel's round trip", labels, tunnel["rtt_us"] / 1e6
        for field, name, is_secret, text in _PER_TUNNEL:
            if secret or not is_secret:
                yield name, text, labels, tunnel[field]


def render(reports: Iterable[Report], secret: bool, by_pid: bool = False) -> str:
    families: dict[str, list[str]] = {}
    for report in reports:
        for short, text, labels, value in _samples(report, secret):
            name, kind = f"pacer_{short}", "counter" if short.endswith("_total") else "gauge"
            lines = families.setdefault(name, [f"# HELP {name} {text}", f"# TYPE {name} {kind}"])
            # No label needs escaping: a peer's name has no quote, backslash or line end.
            labels = ({"pid": report["pid"]} if by_pid else {}) | labels
            inside = ",".join(f'{key}="{label}"' for key, label in labels.items())
            lines.append(f"{name}{{{inside}}} {value}" if inside else f"{name} {value}")
    return "".join(line + "\n" for lines in families.values() for line in lines)


@contextmanager
def serving(address: Address, latest: Callable[[], Report], secret: bool) -> Iterator[Address]:
    """Serve the last poll's report, so that a scrape can't time GPace's work."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/metrics":
                self.send_error(404, "The metrics are at /metrics")
                return
            body = render([latest()], secret).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    class Server(ThreadingTCPServer):
        address_family = address.family
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: Any, client_address: Any) -> None:
            """A scraper that hangs up is its own affair."""

    try:
        server = Server(address.sockaddr, Handler)
    except OSError as error:
        raise cannot_listen(address, error.errno, error.strerror) from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield address._replace(port=server.server_address[1])
        finally:
            server.shutdown()
