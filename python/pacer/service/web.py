"""Serves a FastAPI application over HTTPS, with limits on each request's size, time and rate."""

import asyncio
import math
import socket
import ssl
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from ipaddress import IPv6Address, ip_address
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from ..base.address import Address
from ..base.errors import InputError, PacerError

MAX_HEADERS = 16 << 10
MAX_CONNECTIONS = 4096
REQUEST_SECONDS = 30.0  # for a request to arrive whole, and for a connection to sit idle


class Refusal(PacerError):
    """Raise it in a route. The client gets {"check": CHECK, "message": MESSAGE}."""

    def __init__(self, check: str, message: str, code: int = 403, wait: float = 0) -> None:
        super().__init__(f"{message} (check: {check})")
        self.check, self.message, self.code, self.wait = check, message, code, wait

    def response(self) -> JSONResponse:
        headers = {"Retry-After": str(math.ceil(self.wait))} if self.wait else {}
        return JSONResponse({"check": self.check, "message": self.message}, self.code, headers)


class Limiter:
    """A token bucket for each caller, in bounded memory: the longest idle are forgotten."""

    def __init__(self, per_second: float, burst: float, callers: int = 100_000) -> None:
        self._rate, self._burst, self._callers = per_second, burst, callers
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()
        self._lock = threading.Lock()

    def spend(self, caller: Hashable) -> None:
        """Take a token, or raise a Refusal."""
        with self._lock:
            now = time.monotonic()
            tokens, then = self._buckets.pop(caller, (self._burst, now))
            tokens = min(self._burst, tokens + (now - then) * self._rate)
            self._buckets[caller] = (tokens - 1 if tokens >= 1 else tokens, now)
            if len(self._buckets) > self._callers:
                self._buckets.popitem(last=False)
        if tokens < 1:
            wait = (1 - tokens) / self._rate
            raise Refusal("rate", f"too many requests; try again in {math.ceil(wait)} s", 429, wait)


def caller(scope: Scope) -> bytes:
    """Whom to charge: an IPv4 address, or the /64 of an IPv6 one, since one host has all of it."""
    ip = ip_address(scope["client"][0])
    if isinstance(ip, IPv6Address):
        ip = ip.ipv4_mapped or ip
    return ip.packed[:8]


class _Limits:
    """Reads the whole body first, so that no route runs for a request past a limit."""

    def __init__(self, app: ASGIApp, max_body: int, limiter: Limiter) -> None:
        self._app, self._max_body, self._limiter = app, max_body, limiter

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            raise Refusal("size", f"a request may have {self._max_body:,} bytes at most", 413)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body, more = bytearray(), True
        try:
            self._limiter.spend(caller(scope))
            self._check_size(int(dict(scope["headers"]).get(b"content-length", 0)))
            while more:
                message = await receive()
                if message["type"] != "http.request":
                    return
                body += message["body"]
                more = message.get("more_body", False)
                self._check_size(len(body))
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
            return
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)


def new_app(max_body: int, limiter: Limiter) -> FastAPI:
    """An application with no routes. Every request is charged to its address in `limiter`."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(_Limits, max_body=max_body, limiter=limiter)

    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> JSONResponse:
        return refusal.response()

    # The stock answer would quote the request, which may hold a key.
    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][1:])) or "the request"
        return Refusal("form", f"{place}: {first['msg']}", 400).response()

    return app


class _Protocol(H11Protocol):
    """uvicorn would wait for ever for a request that comes slowly, or not at all."""

    _deadline: asyncio.TimerHandle | None = None

    def _arm(self) -> None:
        self._disarm()
        self._deadline = self.loop.call_later(REQUEST_SECONDS, self._expire)

    def _disarm(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def _expire(self) -> None:
        if self.cycle and not self.cycle.more_body and not self.cycle.response_complete:
            self._arm()  # the request is whole, and its route is still at work
        else:
            self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._arm()

    def on_response_complete(self) -> None:
        self._arm()
        super().on_response_complete()  # type: ignore[no-untyped-call, unused-ignore]

    def connection_lost(self, exc: Exception | None) -> None:
        self._disarm()
        super().connection_lost(exc)


def listen(address: Address) -> socket.socket:
    try:
        return socket.create_server(address.sockaddr, family=address.family, backlog=2048)
    except OSError as error:
        raise PacerError(f"can't listen at {address}: {error.strerror}") from None


@contextmanager
def serving(
    app: ASGIApp,
    address: Address,
    certificate: Path | None,
    key: Path | None,
    *,
    connections: int = MAX_CONNECTIONS,
    **options: Any,
) -> Iterator[Address]:
    """Serve in a thread until the block ends. Yields the address, with its real port.

    With no certificate it serves plain HTTP, for a proxy in front. `options` are uvicorn's.
    """
    stock: dict[str, Any] = {
        "http": _Protocol,
        "ws": "none",
        "lifespan": "off",
        "log_level": "error",
        "access_log": False,
        "server_header": False,
        "proxy_headers": False,
        "limit_concurrency": connections,
        "h11_max_incomplete_event_size": MAX_HEADERS,
        "timeout_keep_alive": int(REQUEST_SECONDS),
        "timeout_graceful_shutdown": 1,
    }
    config = uvicorn.Config(app, ssl_certfile=certificate, ssl_keyfile=key, **stock | options)
    try:
        config.load()
    except OSError as error:
        cause = "they are not a pair in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"{certificate}, {key}: {cause}; check both files") from None
    server = uvicorn.Server(config)
    with listen(address) as listener:
        # Accepted sockets inherit it. Without it, a reply's body waits 40 ms behind its head.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound = address._replace(port=listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield bound
        finally:
            server.should_exit = True
            thread.join()
