"""The list of URLs to record: each line is a URL, or a label and the URLs of one visit."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from pacer.base import textfile
from pacer.base.errors import InputError

from ..formats import file_name

MAX_LABELS = 10_000
MAX_LABEL_BYTES = 200
URL = re.compile(r"""(?<![^\s,;"'|])https?://""", re.IGNORECASE)
EXPECTED = "write an http:// or https:// URL, or a label and then the URLs of one visit"

# A visit is fetched in order, each URL when the one before has arrived.
Visit = tuple["Url", ...]


@dataclass(frozen=True)
class Url:
    text: str
    secure: bool
    host: str
    port: int
    target: str


def parse_url(text: str) -> Url:
    parts = urlsplit(text)
    if not parts.hostname:
        raise ValueError("it has no host")
    if parts.username is not None:
        raise ValueError("a password would show in messages; use --command with your own client")
    secure = parts.scheme == "https"
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    host, port = parts.hostname.encode("idna").decode(), parts.port or (443 if secure else 80)
    return Url(text, secure, host, port, quote(target, "%/?:@!$&'()*+,;=[]"))


def _line(line: str) -> tuple[str, Visit]:
    starts = [match.start() for match in URL.finditer(line)]
    if not starts:
        raise ValueError(EXPECTED)
    texts = [line[a:b].strip(" \t,;\"'|") for a, b in zip(starts, [*starts[1:], None], strict=True)]
    # Where commas or semicolons part the columns, one inside a URL starts another column.
    parts = "".join(set(line[: starts[0]].rstrip(" \"'")[-1:]) & set(",;"))
    if any(re.search(rf"[\s{parts}]", text) for text in texts):
        raise ValueError(
            "only URLs may follow a URL; put the label first, and percent-encode separators"
        )
    visit = tuple(map(parse_url, texts))
    label = line[: starts[0]].strip(" \t,;\"'|")
    if not label:
        label = re.sub(r"[^\w.=-]+", "_", visit[0].text.split("://", 1)[1]).strip("_")
    if len(file_name(label).encode()) > MAX_LABEL_BYTES:
        raise ValueError(f"a label may be {MAX_LABEL_BYTES} bytes; start the line with a short one")
    return label, visit


def read(path: Path) -> dict[str, list[Visit]]:
    """The visits of each label. Lines that share a label take turns."""
    visits: dict[str, list[Visit]] = {}
    for number, line in enumerate(textfile.read_text(path, 16 << 20).split("\n"), 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        # A title or a heading may come first; a URL that lost its scheme is not one.
        title = not visits and number <= 3 and not re.search(r"/|\w[.:]\w", line)
        if title or not line.strip(" \t,;\"'|"):
            continue
        try:
            label, visit = _line(line)
        except ValueError as error:
            raise InputError(f"{path}:{number}: {error}") from None
        visits.setdefault(label, []).append(visit)
        if len(visits) > MAX_LABELS:
            raise InputError(f"{path}: has over {MAX_LABELS:,} labels; record a sample of them")
    if not visits:
        raise InputError(f"{path}: has no URLs; {EXPECTED}")
    return visits
