"""What a service's main thread does: offer metrics, and wait to be stopped."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server

from ..base.address import Address
from ..base.errors import PacerError


def stop_signal() -> threading.Event:
    """An event that SIGTERM and SIGINT set."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop


@contextmanager
def metrics(address: Address | None, registry: CollectorRegistry) -> Iterator[None]:
    """Serve the registry to Prometheus until the block ends, if there is an address."""
    if address is None:
        yield
        return
    try:
        server, _ = start_http_server(address.port, str(address.ip), registry)
    except OSError as error:
        raise PacerError(f"can't listen at {address}: {error.strerror}") from None
    with server:
        try:
            yield
        finally:
            server.shutdown()
