"""The web site of the demo: an ordinary server that indicates, and a client."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ..base.errors import InputError
from ..indicator import indicate

MAX_FILES = 100_000  # to look through


def choose(folder: Path, pattern: str, count: int, largest: int) -> list[Path]:
    """Files of up to `largest` bytes, with sizes that are spread evenly."""
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; name one that holds a site's files")
    by_size = {}
    for _, path in zip(range(MAX_FILES), folder.glob(pattern), strict=False):
        if os.access(path, os.R_OK) and path.is_file() and 0 < path.stat().st_size <= largest:
            by_size[path.stat().st_size] = path
    if len(by_size) < 2:
        raise InputError(
            f"{folder}: the demo needs two files of different sizes, up to {largest:,} bytes each"
        )
    top, chosen = max(by_size), []
    for step in range(min(count, len(by_size)), 0, -1):
        size = min(by_size, key=lambda size: abs(size - top * (step / count) ** 1.5))
        chosen.append((size, by_size.pop(size)))
    return [path for _, path in sorted(chosen)]


@contextmanager
def serving(pages: Mapping[str, bytes], class_id: int) -> Iterator[int]:
    """Serve `pages`, all in one class. Yields the port."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            if self.path not in pages:
                self.send_error(404)
                return
            indicate(self.connection, class_id)  # all that a server has to add
            self.send_response(200)
            self.send_header("Content-Length", str(len(pages[self.path])))
            self.end_headers()
            self.wfile.write(pages[self.path])

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def client(port: int) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", port, timeout=30)


def fetch(connection: HTTPConnection, path: str) -> bytes:
    connection.request("GET", path)
    return connection.getresponse().read()
