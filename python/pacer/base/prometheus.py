"""Prints and serves metrics. Their names begin with pacer_, and a counter's ends in _total."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Metric, MetricsHandler, generate_latest

from .address import Address, cannot_listen


class Sample(NamedTuple):
    name: str
    help: str
    labels: Mapping[str, object]
    value: float


class Sampled(CollectorRegistry):
    """For figures that are kept elsewhere, as in a BPF map. `read` runs at each scrape."""

    def __init__(self, read: Callable[[], Iterable[Sample]]) -> None:
        super().__init__()
        self._read = read

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for name, text, labels, value in self._read():
            if name not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                families[name] = Metric(name.removesuffix("_total"), text, kind)
            families[name].add_sample(name, {k: str(v) for k, v in labels.items()}, value)
        return families.values()


def samples_of(registry: CollectorRegistry) -> list[Sample]:
    return [
        Sample(each.name, family.documentation, each.labels, each.value)
        for family in registry.collect()
        for each in family.samples
        if not each.name.endswith("_created")
    ]


def render(samples: Iterable[Sample]) -> str:
    return generate_latest(Sampled(lambda: samples)).decode()


@contextmanager
def serving(address: Address, metrics: CollectorRegistry) -> Iterator[Address]:
    """Serve from a thread. Yields the address as it was bound."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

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
