"""What a relay or a client remembers: the latest directory, and a client's first relays."""

import fcntl
import http.client
import os
import urllib.request
from contextlib import suppress
from pathlib import Path

import tomlkit

from ..base import textfile, tomlfile
from ..base.errors import InputError, PacerError, of_file
from ..base.log import say
from ..config import keys, roster
from . import directory
from .config import Common
from .directory import Directory

FORMAT = 1
FETCH_WITHIN = 20  # seconds


def _fetch(source: Path | str) -> str:
    if isinstance(source, Path):
        return textfile.read_text(source, directory.MAX_BYTES)
    try:
        with urllib.request.urlopen(source, timeout=FETCH_WITHIN) as answer:
            return textfile.decode(answer.read(directory.MAX_BYTES))
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise PacerError(f"{source}: can't fetch the directory: {error}") from None


class State:
    """It has the folder to itself, until the process ends."""

    directory: Directory

    def __init__(self, common: Common) -> None:
        self.folder = common.state
        self.trouble: str | None = None  # with the latest directory
        self.firsts: list[bytes] = []
        self._serial, self._text = 0, ""
        self._file, self._copy = self.folder / "state.toml", self.folder / "directory.toml"
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PacerError(f"{self.folder}: in use; give each process its own `state`") from None
        except OSError as error:
            raise of_file(error, f"{self.folder}: {error.strerror}; set `state`") from None
        if self._file.exists():
            top = tomlfile.read_toml(self._file)
            top.check_format(FORMAT)
            self._serial = top.integer("serial", 0, 0, 1 << 37)
            self.firsts = top.each("first", lambda text: keys.parse_word(text, keys.PUBLIC))
        try:
            self.refresh(common)
        except InputError:
            raise
        except PacerError as error:
            # A directory's web server may be away, and the copy will do until it expires.
            with suppress(InputError):
                self._accept(_fetch(self._copy), self._copy, common)
            if not self._text:
                raise
            self.trouble = str(error)

    def save(self) -> None:
        firsts = [keys.text_of(key, keys.PUBLIC) for key in self.firsts]
        values = {"format": FORMAT, "serial": self._serial, "first": firsts}
        textfile.write_text(self._file, tomlkit.dumps(values))

    def _accept(self, text: str, origin: object, common: Common) -> None:
        found = directory.verify(text, origin, common.signers, common.signatures, self._serial)
        self.directory, self._serial = found, found.serial
        if text != self._text:
            self.save()
            textfile.write_text(self._copy, text)
            self._text, until = text, roster.format_date(found.expires)
            say(f"directory {found.serial} lists {len(found.relays)} relays, until {until}")

    def refresh(self, common: Common) -> None:
        """If it raises, the directory in use stays."""
        try:
            self._accept(_fetch(common.directory), common.directory, common)
        except PacerError as error:
            self.trouble = str(error)
            raise
        self.trouble = None
