"""Reads page loads from HAR files, as browsers' developer tools and `pacer cluster` save them."""

import json
from collections.abc import Iterator
from datetime import datetime
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pacer.base import textfile
from pacer.base.errors import InputError

MAX_BYTES = 256 << 20
MAX_FETCHES = 2000  # of one load
# What headers take where a file doesn't say. HTTP/2 sends those that repeat as one byte each.
HEADERS, PACKED_HEADERS = 700, 150


class Fetch(NamedTuple):
    """Times are in seconds."""

    url: str
    connection: str
    sent: float
    answered: float
    ended: float
    up: int
    down: int


Load = list[Fetch]  # in the order in which they were sent; the first is the page's


def page_of(url: str) -> str:
    """The name by which a class map knows it."""
    path = unquote(urlsplit(url).path, errors="surrogateescape") or "/"
    return (path + "index.html" * path.endswith("/")).lstrip("/").replace("\0", "%00")


def files_in(source: Path) -> list[Path]:
    every = sorted(source.rglob("*")) if source.is_dir() else [source]
    return [path for path in every if path.suffix.lower() == ".har"]


def read(path: Path) -> Iterator[Load]:
    text = textfile.read_text(path, MAX_BYTES)
    try:
        yield from loads_in(json.loads(text), str(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON; save the HAR file again") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply; save the HAR file again") from None


def loads_in(har: Any, name: str) -> Iterator[Load]:
    """`name` is for messages."""
    pages: dict[str, list[tuple[Fetch, int]]] = {}
    place = "log.entries"
    try:
        for number, entry in enumerate(har["log"]["entries"], 1):
            place = f"entry {number}"
            url, status = entry["request"]["url"], int(entry["response"]["status"])
            if status <= 0 or urlsplit(url).scheme not in ("http", "https"):
                continue
            fetches = pages.setdefault(entry.get("pageref", ""), [])
            if status != 304 and not entry.get("_fromCache"):
                fetches.append((_fetch(entry), status))
            elif all(fetch.url != url for fetch, _ in fetches):
                raise InputError(
                    f"{name}: {place} came from a cache, so a first visit would outrun its class;"
                    " record again with the cache disabled"
                )
            if len(fetches) > MAX_FETCHES:
                raise InputError(f"{name}: a page has over {MAX_FETCHES:,} requests; leave it out")
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{name}: {place} is not as in HAR 1.2 ({what}); save it again") from None
    if not pages:
        raise InputError(f"{name}: holds no request; open the network panel before the page")
    for fetches in pages.values():
        fetches.sort(key=lambda each: each[0].sent)
        # Redirects pass in the rounds that open a visit, before any class is named.
        start = next((n for n, (_, status) in enumerate(fetches) if status // 100 != 3), None)
        if start is None or fetches[start][1] >= 400:
            raise InputError(f"{name}: {fetches[0][0].url} gave no page; leave it out")
        yield [fetch for fetch, _ in fetches[start:]]


def _amount(table: dict[str, Any], *keys: str) -> float:
    """HAR writes -1 for what does not apply."""
    total = sum(max(float(table.get(key) or 0), 0) for key in keys)
    if not isfinite(total) or total > 1e12:
        raise ValueError(f"{keys[0]} is out of range")
    return total


def _fetch(entry: dict[str, Any]) -> Fetch:
    request, response, timings = entry["request"], entry["response"], entry["timings"]
    sent = datetime.fromisoformat(entry["startedDateTime"]).timestamp()
    sent += _amount(timings, "blocked", "dns", "connect") / 1000
    answered = sent + _amount(timings, "send", "wait") / 1000
    body = _amount(response, "bodySize") or _amount(response.get("content", {}), "size")
    down = _amount(response, "_transferSize") or body + (
        _amount(response, "headersSize") or HEADERS
    )
    if response.get("httpVersion", "").lower().startswith(("h2", "h3", "http/2", "http/3")):
        headers: float = PACKED_HEADERS + len(request["url"])
    else:
        headers = _amount(request, "headersSize") or HEADERS + len(request["url"])
    return Fetch(
        request["url"],
        f"{urlsplit(request['url']).netloc} {entry.get('connection', '')}",
        sent,
        answered,
        answered + _amount(timings, "receive") / 1000,
        int(headers + _amount(request, "bodySize")),
        int(down),
    )
