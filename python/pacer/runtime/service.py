"""Lets `pacer status`, `pacer reload` and Prometheus reach a daemon that is not a tunnel.

registry = CollectorRegistry()
signatures = Counter("pacer_keys_signatures", "Signatures made", registry=registry)
with service.reporting("keys serve", registry, metrics=config.metrics, reload=reload):
    serve_forever()
"""

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from prometheus_client import CollectorRegistry

from ..base import log, prometheus
from ..base.address import Address
from . import instances


@contextmanager
def reporting(
    command: str,
    registry: CollectorRegistry,
    *,
    metrics: Address | None = None,
    describe: Callable[[], Iterable[str]] = tuple,
    problems: Callable[[], Iterable[str]] = tuple,
    reload: Callable[[], str] = lambda: "nothing to read again",
) -> Iterator[Address | None]:
    """Yield where the metrics are served. Log lines carry the time from here on.

    `describe` gives the lines that `pacer status` prints above the registry's figures, and any of
    `problems` makes it exit with 1. `reload` also runs on SIGHUP, and returns a summary or raises
    PacerError. All three run in one thread of their own.
    """
    began = time.monotonic()
    log.show_times()

    def status() -> dict[str, Any]:
        return {
            "pid": os.getpid(),
            "command": command,
            "uptime_s": round(time.monotonic() - began, 1),
            "description": list(describe()),
            "metrics": str(bound) if bound else None,
            "samples": [sample._asdict() for sample in prometheus.samples_of(registry)],
            "problems": list(problems()),
        }

    def answer() -> None:
        handlers = {"status": status, "reload": lambda: instances.reloaded(reload)}
        ready = select.poll()
        ready.register(requests, select.POLLIN)
        ready.register(woken, select.POLLIN)
        while True:
            if requests.fileno() in dict(ready.poll()):
                instances.answer(requests, handlers)
            elif woken.recv(4096):
                instances.reloaded(reload)
            else:
                return

    with ExitStack() as stack:
        bound = stack.enter_context(prometheus.serving(metrics, registry)) if metrics else None
        if bound:
            log.say(f"metrics at http://{bound}/metrics")
        requests = stack.enter_context(instances.listening())
        woken, wake = map(stack.enter_context, socket.socketpair())
        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        stack.callback(thread.join, instances.ANSWER_WITHIN)
        stack.callback(wake.shutdown, socket.SHUT_WR)
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGHUP, lambda *_: wake.send(b"!"))
            stack.callback(signal.signal, signal.SIGHUP, before)
        yield bound
