"""WSGI and ASGI middleware that gives each reply a class: by its size, or as the application says.

    app.wsgi_app = pacer.web.WSGI(app.wsgi_app)     # Flask
    application = pacer.web.WSGI(application)       # Django
    app = pacer.web.ASGI(app)                       # Starlette, FastAPI

A reply with the header `Pacer-Class: 7` has that class. Any other has the size class of its body,
and is gathered whole first unless it has a Content-Length. With `proxy=True` the class is left in
that header, for nginx or Apache to indicate.
"""

import ctypes
import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from typing import Any

from .abi import PART_BYTES_MAX, size_class
from .base.log import Throttle
from .indicator import Indication, indicate

HEADER = "pacer-class"

Headers = list[tuple[str, str]]
Message = MutableMapping[str, Any]
Send = Callable[[Message], Awaitable[None]]
Peer = tuple[bytes, int]  # an IPv6 address, which may map an IPv4 one, and a port

_WARNINGS = {
    Indication.NO_TUNNEL: "this request came through no tunnel, so its reply is not shaped;"
    " behind nginx or Apache, give the middleware proxy=True",
    Indication.IGNORED: "an indicator was ignored; does the client await each reply?",
}
_MAPPED = bytes(10) + b"\xff\xff"
_getpeername = ctypes.CDLL(None).getpeername


def _peer_of(fd: int) -> Peer | None:
    """A socket object would do, but making one can change the descriptor's blocking mode."""
    name, length = ctypes.create_string_buffer(128), ctypes.c_uint32(128)
    if _getpeername(fd, name, ctypes.byref(length)) or length.value not in (16, 28):
        return None
    raw = name.raw
    return _MAPPED + raw[4:8] if length.value == 16 else raw[8:24], int.from_bytes(raw[2:4])


def _named_class(headers: Headers) -> int | None:
    """The class that the headers settle, or None if it takes the whole body."""
    found = {name.lower(): value.strip() for name, value in headers}
    if (text := found.get(HEADER)) is not None:
        if not (text.isdecimal() and len(text) <= 10 and int(text) < 2**32):
            raise ValueError(f"Pacer-Class is {text!r}; give it a class number")
        return int(text)
    if found.get("content-length", "").isdecimal():
        return size_class(int(found["content-length"]))
    # It never ends, so it can't be gathered. Only cover hides it.
    return 0 if found.get("content-type", "").startswith("text/event-stream") else None


class _Middleware:
    def __init__(self, app: Callable[..., Any], *, proxy: bool = False) -> None:
        self.app, self._proxy = app, proxy
        self._sockets: dict[Peer | None, int] = {}
        self._throttle = Throttle()

    def _socket(self, host: str, port: int) -> int | None:
        """Neither WSGI nor ASGI gives an application its socket, so it is found by its peer."""
        address = ip_address(host)
        peer = (b"" if isinstance(address, IPv6Address) else _MAPPED) + address.packed, port
        fd = self._sockets.get(peer)
        if fd is None or _peer_of(fd) != peer:
            self._sockets = {_peer_of(n): n for n in map(int, os.listdir("/proc/self/fd"))}
            fd = self._sockets.get(peer)
        return fd

    def _indicate(self, client: Any, class_id: int, headers: Headers) -> Headers:
        """Return the headers to send."""
        headers = [each for each in headers if each[0].lower() != HEADER]
        if self._proxy:
            return [*headers, (HEADER, str(class_id))]
        warning: str | None = _WARNINGS[Indication.NO_TUNNEL]
        try:
            fd = None
            with suppress(TypeError, ValueError):  # as for a Unix socket
                fd = self._socket(client[0], int(client[1]))
            if fd is not None:
                warning = _WARNINGS.get(indicate(fd, class_id))
        except FileNotFoundError:
            warning = "the schedule lacks a reply's class; run `pacer tune`, then `pacer reload`"
        except OSError as error:
            warning = f"an indicator did not reach GPace: {error.strerror}; see `pacer status`"
        if warning and self._throttle.allows(warning):
            logging.getLogger("pacer").warning("pacer: %s", warning)
        return headers


class _Reply:
    """What a WSGI application has given so far. Nothing goes on until the class is known."""

    def __init__(self, begin: Callable[[str, Headers, int], Callable[[bytes], object]]) -> None:
        self._begin = begin
        self._write: Callable[[bytes], object] | None = None
        self._head: tuple[str, Headers] = "", []
        self._named: int | None = None
        self._held: list[bytes] = []
        self._size = 0

    def start_response(self, status: str, headers: Headers, error: Any = None) -> Any:
        if error and self._write:
            raise error[1].with_traceback(error[2])
        self._head, self._named = (status, headers), _named_class(headers)
        self._held, self._size = [], 0
        return self.write

    def write(self, chunk: bytes) -> None:
        for each in self.take(chunk):
            assert self._write
            self._write(each)

    def take(self, chunk: bytes, last: bool = False) -> list[bytes]:
        """Return what may be sent now."""
        self._held.append(chunk)
        self._size += len(chunk)
        if not self._write:
            if self._named is None and not last and self._size <= PART_BYTES_MAX:
                return []
            class_id = size_class(self._size) if self._named is None else self._named
            self._write = self._begin(*self._head, class_id)
        held, self._held = self._held, []
        # In one piece, so that a server's framing of each adds nothing to the size.
        return [b"".join(held)] if any(held) else []


class _Body:
    def __init__(self, reply: _Reply, chunks: Iterable[bytes]) -> None:
        self._reply, self._chunks = reply, chunks
        self.close = getattr(chunks, "close", lambda: None)

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            if chunk:
                yield from self._reply.take(chunk)
        yield from self._reply.take(b"", last=True)


class WSGI(_Middleware):
    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        # Before any middleware within rewrites it.
        client = environ.get("REMOTE_ADDR"), environ.get("REMOTE_PORT")

        def begin(status: str, headers: Headers, class_id: int) -> Any:
            return start_response(status, self._indicate(client, class_id, headers))

        reply = _Reply(begin)
        return _Body(reply, self.app(environ, reply.start_response))


class ASGI(_Middleware):
    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        client = scope.get("client")
        start: Message | None = None
        held = bytearray()

        def headers_of(message: Message) -> Headers:
            pairs = message.get("headers", ())
            return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs]

        async def begin(message: Message, class_id: int) -> None:
            headers = self._indicate(client, class_id, headers_of(message))
            pairs = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
            await send({**message, "headers": pairs})

        async def gather(message: Message) -> None:
            nonlocal start
            if message["type"] == "http.response.start":
                start = {**message, "headers": list(message.get("headers", ()))}
                if (class_id := _named_class(headers_of(start))) is not None:
                    await begin(start, class_id)
                    start = None
                return
            if start is not None:
                size = PART_BYTES_MAX  # of a file that the server is to send
                if message["type"] == "http.response.body":
                    held.extend(message.get("body", b""))
                    if message.get("more_body") and len(held) <= PART_BYTES_MAX:
                        return
                    message, size = {**message, "body": bytes(held)}, len(held)
                await begin(start, size_class(size))
                start = None
            await send(message)

        await self.app(scope, receive, gather if scope["type"] == "http" else send)
