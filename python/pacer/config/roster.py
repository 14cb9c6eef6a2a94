"""The clients that a server allows: files of public keys, and folders of NAME.pub.

A line holds a key, and may add its owner's name and when it expires:

    pacer-public-1:8Qx...kE= alice expires=2027-01-31

A person may have several keys. A key with no name takes its file's.
"""

import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from fcntl import LOCK_EX, flock
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from ..base import textfile
from ..base.errors import InputError
from . import keys

MAX_KEYS = 100_000
SUFFIX = ".pub"
DAY = 86400
FILES_A_LOOK = 500
SETTLING_NS = 50_000_000  # two changes that are closer than this may bear the same time
_UNITS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,62}")
_WORD = re.compile(r"[^\s,;\"]+")
_EXPIRY = re.compile(r"(?:expires=|(?=\d{4}-\d\d-\d\d))(.*)", re.IGNORECASE)
NAME_RULE = "use up to 63 letters, digits and _ . @ -"


class Member(NamedTuple):
    name: str
    key: bytes
    expires: float | None  # seconds from 1970
    path: str

    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= time.time()

    def line(self) -> str:
        expiry = f" expires={format_date(self.expires)}" if self.expires else ""
        return f"{keys.text_of(self.key, keys.PUBLIC)} {self.name}{expiry}\n"


def parse_name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise ValueError(f"{text!r} can't name a peer; {NAME_RULE}")
    return text


def format_date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _parse_date(text: str) -> float:
    """A day lasts to its end. Times are UTC, unless they say otherwise."""
    try:
        date = datetime.fromisoformat(text.upper())
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        seconds += DAY - 1 if len(text) <= len("2027-01-31") else 0
        format_date(seconds)
    except (OverflowError, ValueError):
        raise ValueError("the expiry is no date; write 2027-01-31, or 2027-01-31T12:00Z") from None
    return seconds


def parse_expiry(text: str) -> float:
    """A date, or a time from now."""
    if found := re.fullmatch(r"(\d{1,5}) *(s|min|h|d|w)", text.strip().lower()):
        return int(time.time()) + 1 + int(found[1]) * _UNITS[found[2]]
    if not text.strip()[:4].isdigit():
        raise ValueError(f"{text!r} is no expiry; write a date as 2027-01-31, or a time as 30d")
    if (seconds := _parse_date(text.strip())) <= time.time():
        raise ValueError(f"{text!r} has passed; choose a later date")
    return seconds


def _parse_line(line: str, path: str) -> Member | None:
    """Raises ValueError, which never quotes the line."""
    words = _WORD.findall(line.partition("#")[0])
    if not words:
        return None
    word = next((word for word in words if word.startswith("pacer-") and ":" in word), words[0])
    key, expires, names = keys.parse_word(word, keys.PUBLIC), None, []
    words.remove(word)
    for word in words:
        if found := _EXPIRY.match(word):
            expires = _parse_date(found[1])
        else:
            names.append(word)
    if names[1:] or (names and not _NAME.fullmatch(names[0])):
        raise ValueError(f"a key may be followed by one name and expires=DATE; {NAME_RULE}")
    if not names:
        stem, suffix = os.path.splitext(os.path.basename(path))
        stem = re.sub(r"^[^A-Za-z0-9]|[^A-Za-z0-9_.@-]", "x", stem)[:54]
        names = [stem if suffix.lower() == SUFFIX else f"{stem}-{key[:4].hex()}"]
    return Member(names[0], key, expires, path)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamp_of(path: Path | str) -> tuple[int, ...] | None:
    try:
        return _stamp(os.stat(path))
    except OSError:
        return None


def _refuse(message: str) -> None:
    raise InputError(message)


class Roster:
    """Reading again costs little, since what has not changed is not parsed."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self.sources = tuple(sources)
        self.members: dict[bytes, Member] = {}  # by key
        self._stamps: list[tuple[int, ...] | None] = []
        self._files: dict[str, tuple[tuple[int, ...], dict[str, Member]]] = {}
        self._empty: list[str] = []
        self._turns: Iterator[str] = iter(())
        self._settled = True

    def _look(self) -> list[tuple[int, ...] | None]:
        return [_stamp_of(source) for source in self.sources]

    def has_changed(self) -> bool:
        """A file that is written in place leaves its folder as it was, so files are looked at too.

        They take turns, but for the empty ones, which a shell's `>` may be about to fill.
        """
        if not self._settled or self._look() != self._stamps:
            return True
        some = [*self._empty, *islice(self._turns, min(FILES_A_LOOK, len(self._files)))]
        return any(_stamp_of(path) != self._files[path][0] for path in some)

    def _listing(self, complain: Callable[[str], None]) -> Iterator[tuple[str, tuple[int, ...]]]:
        for source in self.sources:
            names = [str(source)]
            try:
                if source.is_dir():
                    found = [each.path for each in os.scandir(source) if each.name[0] != "."]
                    names = sorted(name for name in found if name.lower().endswith(SUFFIX))
            except OSError as error:
                complain(f"{source}: {error.strerror}; check its permissions")
                continue
            for name in names:
                try:
                    yield name, _stamp(os.stat(name))
                except OSError as error:
                    complain(f"{name}: {error.strerror}; check the name and its permissions")

    def _read_file(self, path: str, complain: Callable[[str], None]) -> dict[str, Member]:
        """By line."""
        known = self._files[path][1] if path in self._files else {}
        members = {}
        try:
            lines = textfile.read_text(Path(path)).split("\n")
        except InputError as error:
            complain(str(error))
            return {}
        for number, line in enumerate(lines, 1):
            try:
                if member := known.get(line) or _parse_line(line, path):
                    members[line] = member
            except ValueError as error:
                complain(f"{path}:{number}: {error}")
            if len(members) > MAX_KEYS:
                break
        return members

    def read(self, complain: Callable[[str], None] = _refuse) -> "Roster":
        """If `complain` returns, a bad line is left out, and so can't hold up a revocation."""
        stamps, files, members = self._look(), {}, dict[bytes, Member]()
        settled = all(abs(time.time_ns() - each[-1]) > SETTLING_NS for each in stamps if each)
        for path, stamp in self._listing(complain):
            kept = self._files.get(path)
            # One that gave nothing may have been unreadable for a moment.
            files[path] = (
                kept
                if kept and kept[0] == stamp and kept[1]
                else (stamp, self._read_file(path, complain))
            )
            for member in files[path][1].values():
                if len(members) == MAX_KEYS and member.key not in members:
                    complain(f"{path}: past the limit of {MAX_KEYS:,} keys; revoke some")
                    break
                first = members.setdefault(member.key, member)
                if first is not member and first[:3] != member[:3]:
                    complain(
                        f"{path}: the key of {member.name} is also in {first.path}, as that of "
                        f"{first.name}; keep one of the two"
                    )
        self._stamps, self._files, self.members = stamps, files, members
        self._empty = [path for path, (_, found) in files.items() if not found][:FILES_A_LOOK]
        self._turns, self._settled = cycle(files), settled
        return self

    def names(self) -> Iterator[str]:
        return (each.name for _, members in self._files.values() for each in members.values())

    def remove(self, names: Iterable[str]) -> list[Member]:
        """Take these people's keys out of the files that were read, and return them."""
        doomed, removed = {name.lower() for name in names}, list[Member]()
        for path, (_, members) in self._files.items():
            lines = {line: each for line, each in members.items() if each.name.lower() in doomed}
            if not lines:
                continue
            if len(lines) == len(members) and Path(path) not in self.sources:
                try:
                    os.unlink(path)
                except OSError as error:
                    raise InputError(f"{path}: can't remove it: {error.strerror}") from None
            else:
                kept = [n for n in textfile.read_text(Path(path)).split("\n") if n not in lines]
                _rewrite(Path(path), "\n".join(kept))
            removed += lines.values()
        return removed


def _rewrite(path: Path, text: str) -> None:
    """A link stays a link, and the server's user can still read the file."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.new")
    try:
        textfile.write_text(draft, text)
        if target.exists():
            shutil.copymode(target, draft)
            if os.geteuid() == 0:
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
        draft.replace(target)
    except OSError as error:
        raise InputError(f"{path}: can't write there: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def add(source: Path, members: Sequence[Member]) -> None:
    """To a file, or as NAME.pub to a folder. A new one is a folder if it has no suffix."""
    if not source.exists() and not source.suffix:
        source.mkdir()
    added: dict[Path, list[str]] = {}
    is_folder = source.is_dir()
    for member in members:
        added.setdefault(source / (member.name + SUFFIX) if is_folder else source, []).append(
            member.line()
        )
    for path, lines in added.items():
        old = textfile.read_text(path).rstrip("\n") if path.exists() else ""
        _rewrite(path, (old and old + "\n") + "".join(lines))


@contextmanager
def locked(source: Path) -> Iterator[None]:
    """Two commands that edit at once would lose one's change, which may be a revocation."""
    try:
        fd = os.open(source.resolve().parent, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}; check the name of its folder") from None
    try:
        flock(fd, LOCK_EX)
        yield
    finally:
        os.close(fd)
