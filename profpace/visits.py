"""Counts the requests for each path in web servers' access logs."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from pacer.base.errors import InputError

from .arrays import Ints
from .corpus import Names

# The request and the status, as the common and the combined format have them.
REQUEST = re.compile(rb'"(\w+) (?:https?://[^/ ]*)?([^ ?#]+)([^ #]*)[^ ]* HTTP/[\d.]+"\s+(\d{3})\b')
SERVED = (b"200", b"206", b"304")
MAX_LINE = 1 << 16


def _lines(log: Path) -> Iterator[bytes]:
    try:
        with gzip.open(log) if log.suffix.lower() == ".gz" else log.open("rb") as file:
            yield from iter(partial(file.readline, MAX_LINE), b"")
    except (OSError, EOFError, zlib.error) as error:
        why = getattr(error, "strerror", None) or error
        raise InputError(f"{log}: {why}; name an access log, plain or .gz") from None


def targets(log: Path) -> list[str]:
    """The path and query of each GET that was answered with content. Others may change things."""
    requests = (request for line in _lines(log) for request in REQUEST.findall(line))
    return [
        (path + query).replace(b"\\x", b"%").decode(errors="replace")
        for method, path, query, status in requests
        if method == b"GET" and status == b"200" and path.startswith(b"/")
    ]


class Visits:
    def __init__(self, logs: Sequence[Path]) -> None:
        self.logs = logs
        self.warnings: list[str] = []
        self._paths: Counter[str] = Counter()
        for log in logs:
            self._read(log)

    def _read(self, log: Path) -> None:
        requests, odd, first_odd = 0, 0, 0
        for number, line in enumerate(_lines(log), 1):
            if not (matches := REQUEST.findall(line)) and line.strip():
                odd, first_odd = odd + 1, first_odd or number
            for method, target, _, status in matches:
                requests += 1
                if method == b"GET" and status in SERVED:
                    # Servers write an odd byte as \xHH.
                    path = unquote(target.replace(b"\\x", b"%"), errors="surrogateescape")
                    self._paths[path + "index.html" * path.endswith("/")] += 1
        if not requests:
            raise InputError(
                f'{log}: no line has a request such as "GET /a.html HTTP/1.1" 200; name an access'
                " log in the common or the combined format, as the server wrote it"
            )
        if odd:
            self.warnings.append(f"{log}:{first_odd}: left out {odd:,} lines that hold no request")

    def of(self, names: Names, prefix: str) -> Ints:
        start = f"/{prefix.strip('/')}/".replace("//", "/")
        paths = (start + name.removeprefix("./").lstrip("/") for name in names)
        counts = np.fromiter((self._paths.get(path, 0) for path in paths), np.int64)
        if not counts.any():
            raise InputError(
                f"{self.logs[0]}: none of the objects was fetched under {start}; check --prefix"
            )
        if elsewhere := self._paths.total() - int(counts.sum()):
            self.warnings.append(f"left out {elsewhere:,} visits to paths that have no class")
        return counts
