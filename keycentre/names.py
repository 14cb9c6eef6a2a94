"""Parsers for what people type. They raise ValueError, with the cure."""

import re

from ..base import address

PORT = 7443
NAME = "[a-z0-9][a-z0-9._-]{0,47}"
LAST_PCR = 15  # software can reset some of the later ones


def parse_name(text: str) -> str:
    if not re.fullmatch(NAME, name := text.strip().lower()):
        raise ValueError(f"{text!r} is not a name; use up to 48 letters, digits, '.', '-' and '_'")
    return name


def parse_fingerprint(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", plain := re.sub(r"[\s:]", "", text).lower()):
        raise ValueError(f"{text!r} is not a fingerprint; run `pacer keys ek` on the node")
    return plain


def parse_host(text: str) -> str:
    """HOST:PORT, from that or from an https:// URL."""
    bare = re.sub(r"(?i)^https://|/$", "", text.strip())
    try:
        return address.parse_name(address.join(*address.split(bare, PORT)))
    except ValueError:
        raise ValueError(f"{text!r} is not an address; write as keys.example.org:{PORT}") from None
