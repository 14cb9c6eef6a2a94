"""The names of sites, as operators write them and as visitors paste them."""

import re
import unicodedata
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import idna

MAX_PASTED = 2000  # characters
_LABEL = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


class Place(NamedTuple):
    host: str
    path: str  # with its query, escaped for a URL


def parse_host(text: str) -> str:
    """In lower-case ASCII: only letters, digits, hyphens and dots, which are text anywhere."""
    try:
        host = idna.encode(text.strip(), uts46=True).decode().removesuffix(".")
    except UnicodeError:
        host = ""
    if not re.fullmatch(rf"({_LABEL}\.)+{_LABEL}", host):
        raise ValueError(f"{text[:80]!r} is not a host name; write as www.example.org")
    return host


def display(host: str) -> str:
    return idna.decode(host)


def parse_pasted(text: str) -> Place:
    """A name or an address, with whatever came along from a message or a document."""
    if len(text) > MAX_PASTED:
        raise ValueError("too long")
    text = "".join(each for each in text if unicodedata.category(each) != "Cf").strip()
    if address := re.search(r"(?i)https?:[/\\]*([^\s<>\"]+)", text):
        # In "example.org/?next=https://example.net", the site is the first.
        bare = re.fullmatch(r"[^\s\[(]*\.[^\s\[(]*[/?#][^\s(]*", text[: address.start()])
        text = text if bare else address[1]
    text = text.lstrip("<([\"'“‘«/ ").rstrip(">)]\"'”’».,;:! ").replace("\\", "/")
    parts = urlsplit(f"//{text}")
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Place(parse_host(parts.hostname or ""), quote(path, "/?%&=+,;:@!$()*"))
